package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store]. It deletes children before their parents.
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	p := purge{store: s, scope: scope, epoch: epoch, limit: 10_000}
	if scope.Gentle {
		p.limit = 500
	}
	var tables []*table
	err := p.step(ctx, func(tx pgx.Tx, c *tableSet) (_ int, err error) {
		tables, err = c.occupiedIn(ctx, tx, scope.Slots)
		return 0, err
	})
	// Each step checks its own rows. A first look mostly finds a fault before anything is deleted.
	some := selectWhere(func(*table) string { return `sharding_slot = ANY ($1::integer[]) LIMIT $2` }, scope.Slots, p.limit)
	for _, t := range tables {
		if err == nil && len(t.children()) > 0 {
			err = p.step(ctx, func(tx pgx.Tx, c *tableSet) (int, error) {
				return 0, checkPurgeable(ctx, tx, c, t, some)
			})
		}
	}
	for _, t := range slices.Backward(tables) {
		var swept bool
		if err == nil {
			swept, err = p.sweep(ctx, t)
		}
		if err == nil && !swept {
			err = p.empty(ctx, t)
		}
	}
	return err
}

type purge struct {
	store *Store
	scope migrate.Scope
	epoch uint64
	limit int // of a step's rows
}

// step runs fn, which returns how many rows it deleted, under the fences.
func (p purge) step(ctx context.Context, fn func(pgx.Tx, *tableSet) (int, error)) error {
	var deleted int
	err := p.store.moveRows(ctx, p.scope, func(tx pgx.Tx) error {
		// This only keeps a late purge from locking rows in use. The last check is the one that counts.
		if err := checkFences(ctx, tx, p.scope.Slots[:1], p.epoch, migrate.Gone); err != nil {
			return err
		}
		c, err := p.store.movableCatalog(ctx, tx)
		if err != nil {
			return err
		}
		if deleted, err = fn(tx, c); err != nil {
			return err
		}
		// Fences never go back, so if they still stand, no row that fn saw was a later move's.
		return checkFences(ctx, tx, p.scope.Slots, p.epoch, migrate.Gone)
	})
	if err != nil || p.scope.Pace == nil {
		return err
	}
	return p.scope.Pace(ctx, deleted)
}

// sweep empties a table in the order of its pages, if a sample says that the slots
// have several rows on each. By the index, each step would visit most pages again.
// It relies on rows of slots that are gone never being updated, and it
// would not notice a trigger that kept a row.
func (p purge) sweep(ctx context.Context, t *table) (swept bool, err error) {
	span := max(p.limit/50, 1) // in pages
	var pages int
	var version string
	err = p.step(ctx, func(tx pgx.Tx, c *tableSet) (int, error) {
		if version = c.version; t.Partitioned || t.reactsTo(catalog.OnDelete) || slices.ContainsFunc(t.children(), c.loose) {
			return 0, nil
		}
		// Before PostgreSQL 14, each range of pages would cost a whole scan.
		return 0, tx.QueryRow(ctx, `SELECT CASE WHEN pages > 4 * $3 AND current_setting('server_version_num')::integer >= 140000
				AND (SELECT sum((sharding_slot = ANY ($1::integer[]))::integer) FROM `+t.String()+` TABLESAMPLE SYSTEM (least(100, 6400.0 / pages))) > 4 * least(pages, 64)
				THEN pages ELSE 0 END
			FROM div(pg_relation_size($2::oid), current_setting('block_size')::integer) pages`,
			pgx.QueryExecModeExec, p.scope.Slots, t.OID, span).Scan(&pages)
	})
	swept = pages > 0
	var ranges []string
	for _, run := range runs.Of(p.scope.Slots) {
		ranges = append(ranges, fmt.Sprintf("[%d,%d]", run.First, run.Last))
	}
	// One step beyond the end notices a rewrite during the last.
	for first := 0; err == nil && swept && first < pages+span; first += span {
		err = p.step(ctx, func(tx pgx.Tx, c *tableSet) (int, error) {
			if swept = c.version == version; !swept { // it may have been rewritten
				return 0, nil
			}
			if err := c.silenceDeletes(ctx, tx, t); err != nil {
				return 0, err
			}
			tag, err := tx.Exec(ctx, fmt.Sprintf(`DELETE FROM %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)' AND sharding_slot <@ '{%s}'::int4multirange`,
				t, first, first+span, strings.Join(ranges, ",")), pgx.QueryExecModeExec)
			return int(tag.RowsAffected()), err
		})
	}
	return swept, err
}

func (c *tableSet) silenceDeletes(ctx context.Context, tx pgx.Tx, t *table) (err error) {
	switch {
	case c.needsSilence():
		err = pgdb.SilenceTriggers(ctx, tx)
	case len(t.children()) > 0: // they have gone, and looking for each row's may take a scan
		_, err = pgdb.TrySilencing(ctx, tx)
	}
	return err
}

// A purgeStep is what one step of a purge found and did.
type purgeStep struct {
	chosen, deleted int
	slot            int // of the last row chosen
	key             string
}

func (p purge) empty(ctx context.Context, t *table) error {
	var contested bool // a rival purge took chosen rows. Locking passes over those, but is slower.
	for at := (cursor{slots: p.scope.Slots}); len(at.slots) > 0; {
		var made purgeStep
		err := p.step(ctx, func(tx pgx.Tx, c *tableSet) (_ int, err error) {
			if t = c.byOID[t.OID]; t == nil {
				return 0, fmt.Errorf("%w: a table was dropped", migrate.ErrSchemaChanged)
			}
			made, err = p.deleteSome(ctx, tx, c, t, at, contested)
			return made.deleted, err
		})
		switch contested = made.deleted < made.chosen; {
		case err != nil:
			return err
		case contested:
		case made.chosen == p.limit:
			at = at.after(made.slot, made.key)
		case at.inside: // rows with no key come last
			at.inside = false
		default:
			at = at.past()
		}
	}
	return nil
}

func (p purge) deleteSome(ctx context.Context, tx pgx.Tx, c *tableSet, t *table, at cursor, contested bool) (made purgeStep, err error) {
	if err := c.silenceDeletes(ctx, tx, t); err != nil {
		return made, err
	}
	from, args := at.query(t, p.limit)
	chosen := `WITH chosen AS (SELECT tableoid, ctid, sharding_slot AS slot, coalesce(` + t.key("") + `, '') AS key` + from
	const found = ` SELECT count(*), coalesce(max(slot), 0), coalesce(max(key) FILTER (WHERE slot = (SELECT max(slot) FROM chosen)), '')`
	if !contested && !slices.ContainsFunc(t.children(), c.loose) {
		err := tx.QueryRow(ctx, chosen+`), deleted AS (`+deleteVersions(t, `chosen`)+` RETURNING 1)`+found+`, (SELECT count(*) FROM deleted) FROM chosen`,
			args...).Scan(&made.chosen, &made.slot, &made.key, &made.deleted)
		return made, err
	}

	// Once the rows are locked, no other key's row can start to refer to them.
	var parts, places []string
	err = tx.QueryRow(ctx, chosen+` FOR UPDATE)`+found+`, array_agg(tableoid::text), array_agg(ctid::text) FROM chosen`,
		args...).Scan(&made.chosen, &made.slot, &made.key, &parts, &places)
	if err != nil || made.chosen == 0 {
		return made, err
	}
	locked := selectVersions(parts, places)
	if err := checkPurgeable(ctx, tx, c, t, locked); err != nil {
		return made, err
	}
	tag, err := tx.Exec(ctx, deleteVersions(t, locked.from(t)), locked.args...)
	if made.deleted = int(tag.RowsAffected()); err == nil && made.deleted == 0 {
		err = fmt.Errorf("%w: a trigger or a rule keeps rows of %s from being deleted", sqlschema.ErrSchema, t)
	}
	return made, err
}

// checkPurgeable allows a scan, since the referring columns may have no index.
func checkPurgeable(ctx context.Context, tx pgx.Tx, c *tableSet, t *table, rows selection) error {
	if !slices.ContainsFunc(t.children(), c.loose) {
		return nil
	}
	_, err := tx.Exec(ctx, `SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on`)
	if err == nil {
		err = c.checkChildren(ctx, tx, t, rows)
	}
	if err == nil {
		_, err = tx.Exec(ctx, pgdb.ByIndex)
	}
	return err
}
