package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store]. It deletes children before their parents.
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	p := purge{store: s, scope: scope, epoch: epoch, limit: 10_000}
	if scope.Gentle {
		p.limit = 500
	}
	var tables []*table
	err := p.step(ctx, func(tx pgx.Tx, c *catalog) (_ int, err error) {
		tables, err = c.occupiedIn(ctx, tx, scope.Slots)
		return 0, err
	})
	for _, t := range tables {
		if err == nil && len(t.children()) > 0 { // before anything is deleted
			err = p.step(ctx, func(tx pgx.Tx, c *catalog) (int, error) {
				return 0, checkPurgeable(ctx, tx, c, t, selectSlots(scope.Slots))
			})
		}
	}
	for _, t := range slices.Backward(tables) {
		if err == nil {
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
func (p purge) step(ctx context.Context, fn func(pgx.Tx, *catalog) (int, error)) error {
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

// A stride is what one step of a purge found and did.
type stride struct {
	chosen, deleted int
	slot            int // of the last row chosen
	key             string
}

func (p purge) empty(ctx context.Context, t *table) error {
	var contested bool // a rival purge took chosen rows. Locking passes over those, but is slower.
	for at := (cursor{slots: p.scope.Slots}); len(at.slots) > 0; {
		var made stride
		err := p.step(ctx, func(tx pgx.Tx, c *catalog) (_ int, err error) {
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

func (p purge) deleteSome(ctx context.Context, tx pgx.Tx, c *catalog, t *table, at cursor, contested bool) (made stride, err error) {
	children := t.children()
	switch {
	case c.needsSilence():
		err = silenceTriggers(ctx, tx)
	case len(children) > 0: // they have gone, and looking for each row's may take a scan
		_, err = trySilencing(ctx, tx)
	}
	if err != nil {
		return made, err
	}
	from, args := at.query(t, p.limit)
	chosen := `WITH chosen AS (SELECT tableoid, ctid, sharding_slot AS slot, coalesce(` + t.key("") + `, '') AS key` + from
	const found = ` SELECT count(*), coalesce(max(slot), 0), coalesce(max(key) FILTER (WHERE slot = (SELECT max(slot) FROM chosen)), '')`
	if !contested && !slices.ContainsFunc(children, c.loose) {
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
		err = fmt.Errorf("%w: a trigger or a rule keeps rows of %s from being deleted", ErrSchema, t)
	}
	return made, err
}

// checkPurgeable allows a scan, since the referring columns may have no index.
func checkPurgeable(ctx context.Context, tx pgx.Tx, c *catalog, t *table, rows selection) error {
	if !slices.ContainsFunc(t.children(), c.loose) {
		return nil
	}
	_, err := tx.Exec(ctx, `SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on`)
	if err == nil {
		err = c.checkChildren(ctx, tx, t, rows)
	}
	if err == nil {
		_, err = tx.Exec(ctx, byIndex)
	}
	return err
}
