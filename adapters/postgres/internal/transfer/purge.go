package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store]. It deletes children before their parents.
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	p := purge{store: s, scope: scope, epoch: epoch, limit: 20_000, inScope: slotsOf(scope)}
	if scope.Gentle {
		p.limit = 500
	}
	var tables []*table
	err := p.step(ctx, func(tx pgx.Tx, c *tableSet) (_ int, err error) {
		tables, err = c.occupied(ctx, tx)
		return 0, err
	})
	// Each step checks its own rows. A first look mostly finds a fault before anything is deleted.
	for _, t := range tables {
		if err == nil && len(t.children()) > 0 {
			err = p.step(ctx, func(tx pgx.Tx, c *tableSet) (int, error) { return 0, p.precheck(ctx, tx, c, t) })
		}
	}
	for _, t := range slices.Backward(tables) {
		if err == nil {
			err = p.empty(ctx, t)
		}
	}
	if err != nil {
		return err
	}
	err = s.db.Transact(ctx, evictable(pgdb.WritingByIndex, scope), func(tx pgx.Tx) error {
		h, groups, err := s.lockFences(ctx, tx, scope)
		if err != nil {
			return err
		}
		var batch pgx.Batch
		restand(&batch, h, scope.Keyspace, groups, func(was standing) standing {
			return standing{was.Fence, was.holds && was.Fence != migrate.Gone.At(epoch)}
		})
		return tx.SendBatch(ctx, &batch).Close()
	})
	if err != nil {
		return err
	}
	return s.tidy(ctx, scope.Slots, epoch)
}

type purge struct {
	store   *Store
	scope   migrate.Scope
	epoch   uint64
	limit   int // of a step's rows
	inScope func(key string) bool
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

func (p purge) precheck(ctx context.Context, tx pgx.Tx, c *tableSet, t *table) error {
	if !slices.ContainsFunc(t.children(), c.loose) {
		return nil
	}
	walk := t.walk()
	keys, err := walk.Next(ctx, tx)
	if keys = filter(keys, p.inScope); err != nil || len(keys) == 0 {
		return err
	}
	condition, args := walk.Among(keys)
	return checkPurgeable(ctx, tx, c, t, selectWhere(t, fmt.Sprint(condition, ` LIMIT `, p.limit), args...))
}

// chooseWalk goes in the order of the table's blocks if a sample says that the slots have several
// rows in each. By the index, each step would visit most blocks again. Rows of slots that are gone
// are never updated, so they stay where they are unless the table is rewritten.
func (p purge) chooseWalk(ctx context.Context, tx pgx.Tx, t *table) (*pgkey.Walk, error) {
	const rowsInBlock, sampled, several = 50, 64, 4
	span := max(p.limit/rowsInBlock, 1)
	walk, sweep := t.walk(), pgkey.NewSweep(t.String(), t.Column, span)
	if walk.ByBlocks() {
		return sweep, nil
	}
	var keys []string // before PostgreSQL 14, a sweep must name each place in each block
	err := tx.QueryRow(ctx, `SELECT CASE WHEN blocks > 4 * $2 AND current_setting('server_version_num')::integer >= 140000
			THEN ARRAY(SELECT coalesce(`+t.key("")+`, '') FROM `+t.String()+` TABLESAMPLE SYSTEM (least(100, 100.0 * $3 / blocks))) END
		FROM div(pg_relation_size($1::oid), current_setting('block_size')::integer) blocks`, pgx.QueryExecModeExec, t.OID, span, sampled).Scan(&keys)
	if len(filter(keys, p.inScope)) > several*sampled {
		return sweep, err
	}
	return walk, err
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

// An emptying is how far a purge has come through one table.
type emptying struct {
	*table
	walk      *pgkey.Walk
	version   string   // of the catalog when the walk began
	keys      []string // of the walk's last page, which may still have rows
	mixed     bool     // the table may have rows of other slots
	contested bool     // a rival purge took chosen rows. Locking passes over those, but is slower.
}

func (p purge) empty(ctx context.Context, t *table) (err error) {
	for e := (emptying{table: t}); err == nil && (e.walk == nil || !e.walk.Done || len(e.keys) > 0); {
		err = p.step(ctx, func(tx pgx.Tx, c *tableSet) (deleted int, err error) {
			if e.table = c.byOID[t.OID]; e.table == nil {
				return 0, fmt.Errorf("%w: a table was dropped", migrate.ErrSchemaChanged)
			}
			if e.walk == nil || e.version != c.version { // it may have been rewritten
				if e.walk, err = p.chooseWalk(ctx, tx, e.table); err != nil {
					return 0, err
				}
				e.version, e.keys = c.version, nil
			}
			deleted, err = p.deleteNext(ctx, tx, c, &e)
			if err == nil && e.walk.Done && e.walk.ByBlocks() { // a rewrite may have come just before this step's lock
				var version string
				if version, err = readCatalogVersion(ctx, tx); version != e.version {
					e.walk = nil
				}
			}
			return deleted, err
		})
		if errors.Is(err, errMixed) {
			e, err = emptying{table: t, mixed: true}, nil
		}
	}
	return err
}

// sweepable reports whether one statement may delete a page's rows. It would not notice a trigger that kept one.
func (e *emptying) sweepable(c *tableSet) bool {
	return e.walk.ByBlocks() && !slices.ContainsFunc(e.children(), c.loose) && !e.reactsTo(catalog.OnDelete)
}

func (p purge) deleteNext(ctx context.Context, tx pgx.Tx, c *tableSet, e *emptying) (deleted int, err error) {
	if !e.mixed {
		err := tx.QueryRow(ctx, `SELECT served <> 0 OR held <> $1 FROM sharding.store WHERE single`, len(p.scope.Slots)).Scan(&e.mixed)
		if err != nil {
			return 0, err
		}
	}
	if len(e.keys) == 0 {
		if !e.mixed && e.sweepable(c) {
			return p.deletePage(ctx, tx, c, e)
		}
		if e.keys, err = e.walk.Next(ctx, tx); err != nil {
			return 0, err
		}
		if e.keys = filter(e.keys, p.inScope); len(e.keys) == 0 {
			return 0, nil
		}
	}
	return p.deleteSome(ctx, tx, c, e)
}

var errMixed = errors.New("the table has rows of other slots")

// deletePage spares a node that has no other slots from listing the keys first. It checks
// them afterwards, and fails with errMixed, which rolls the step back, if a row was to stay.
func (p purge) deletePage(ctx context.Context, tx pgx.Tx, c *tableSet, e *emptying) (deleted int, err error) {
	page, err := e.walk.Skip(ctx, tx)
	if err == nil {
		err = c.silenceDeletes(ctx, tx, e.table)
	}
	if err != nil {
		return 0, err
	}
	rows, _ := tx.Query(ctx, `DELETE FROM `+e.String()+` WHERE `+page+` RETURNING `+e.key(""), pgx.QueryExecModeExec)
	defer rows.Close()
	for ; rows.Next(); deleted++ {
		if key := rows.RawValues()[0]; key == nil || !p.inScope(string(key)) {
			return 0, errMixed
		}
	}
	if pgdb.SQLState(rows.Err()) == foreignKeyViolation { // such a row has children
		return 0, errMixed
	}
	return deleted, rows.Err()
}

const foreignKeyViolation = "23503"

func (p purge) deleteSome(ctx context.Context, tx pgx.Tx, c *tableSet, e *emptying) (deleted int, err error) {
	t, loose := e.table, slices.ContainsFunc(e.children(), c.loose)
	if err := c.silenceDeletes(ctx, tx, t); err != nil {
		return 0, err
	}
	condition, args := e.walk.Among(e.keys)
	if e.sweepable(c) {
		tag, err := tx.Exec(ctx, `DELETE FROM `+t.String()+` WHERE `+condition, unprepared(args)...)
		e.keys = nil
		return int(tag.RowsAffected()), err
	}
	var order string
	if !e.walk.ByBlocks() {
		order = ` ORDER BY t.` + pgdb.Quote(t.Key)
	}
	columns := `tableoid, ctid`
	if !t.Column.IsGlobal() {
		columns += `, ` + pgdb.Quote(t.Key)
	}
	choose := fmt.Sprintf(`WITH chosen AS (SELECT %s FROM %s t WHERE %s%s LIMIT %d`, columns, t, condition, order, p.limit)
	found := fmt.Sprintf(` SELECT count(*), (SELECT %s FROM chosen last ORDER BY last.%s DESC LIMIT 1)`, t.key(""), pgdb.Quote(t.Column.Name))
	var chosen int
	var last *string
	if !e.contested && !loose {
		err = tx.QueryRow(ctx, choose+`), deleted AS (`+deleteVersions(t, `chosen`)+` RETURNING 1)`+found+`, (SELECT count(*) FROM deleted) FROM chosen`,
			unprepared(args)...).Scan(&chosen, &last, &deleted)
	} else { // once the rows are locked, no other key's row can start to refer to them
		var parts, places []string
		err = tx.QueryRow(ctx, choose+` FOR UPDATE)`+found+`, array_agg(tableoid::text), array_agg(ctid::text) FROM chosen`,
			unprepared(args)...).Scan(&chosen, &last, &parts, &places)
		if err == nil && chosen > 0 {
			deleted, err = deleteLocked(ctx, tx, c, t, selectVersions(t, parts, places))
		}
	}
	switch e.contested = deleted < chosen; {
	case err != nil, e.contested:
	case chosen < p.limit:
		e.keys = nil
	case !e.walk.ByBlocks():
		e.keys = e.keys[max(slices.Index(e.keys, *last), 0):]
	}
	return deleted, err
}

func deleteLocked(ctx context.Context, tx pgx.Tx, c *tableSet, t *table, locked selection) (int, error) {
	if err := checkPurgeable(ctx, tx, c, t, locked); err != nil {
		return 0, err
	}
	tag, err := tx.Exec(ctx, deleteVersions(t, locked.from), unprepared(locked.args)...)
	if err == nil && tag.RowsAffected() == 0 {
		err = fmt.Errorf("%w: a trigger or a rule keeps rows of %s from being deleted", sqlschema.ErrSchema, t)
	}
	return int(tag.RowsAffected()), err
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
