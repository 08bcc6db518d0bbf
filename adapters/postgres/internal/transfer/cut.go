package transfer

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Recut implements [migrate.Cutter]. It rewrites each row whose slot changes.
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	if err := s.db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error { return s.switchScheme(ctx, tx, cut) }); err != nil {
		return err
	}
	if err := s.awaitAdmitted(ctx, cut.Old, pgdb.MarkingLock); err != nil || len(cut.Split) == 0 {
		return err
	}
	// A call may give a row another key of its tag behind the walk, so the last walk must find nothing.
	for again := true; again; {
		again = false
		err := s.walkKeys(ctx, cut.Split, func(t *table, slots []int, keys []string) error {
			var page relabelling
			for i, key := range keys {
				if slot := cut.To.Slot(key); slot != slots[i] {
					page.keys, page.from, page.to = append(page.keys, key), append(page.from, slots[i]), append(page.to, slot)
				}
			}
			again = again || len(page.keys) > 0
			return s.relabel(ctx, cut, t, page)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) switchScheme(ctx context.Context, tx pgx.Tx, cut migrate.Cut) error {
	h, err := pgdb.LockHeader(ctx, tx, `FOR UPDATE`) // which also makes a repeat wait for synchronous standbys
	scheme := cut.To.Scheme()
	if err != nil || h.Scheme == scheme {
		return err
	}
	if err := sqlschema.CheckCut(h.Scheme, cut); err != nil {
		return err
	}
	if len(cut.Split) > 0 {
		c, err := s.movableCatalog(ctx, tx)
		if err == nil && c.find(func(t *table) bool { return t.reactsTo(catalog.OnUpdate) }) != nil {
			err = pgdb.SilenceTriggers(ctx, tx) // what would stop the relabelling must stop the cut now
		}
		if err != nil {
			return err
		}
	}

	// The fences in use come last, because a call with a snapshot of its own waits for them.
	var batch pgx.Batch
	batch.Queue(`UPDATE sharding.store SET scheme = $1`, scheme)
	batch.Queue(`INSERT INTO sharding.fences AS f (slot, epoch, state, scheme)
		SELECT slot, $3, 'serving', $4 FROM (SELECT unnest($1::integer[]) EXCEPT SELECT unnest($2::integer[]) ORDER BY 1) added (slot)
		ON CONFLICT (slot) DO UPDATE SET epoch = $3, state = 'serving', batch = 0, scheme = $4 WHERE f.epoch < $3`,
		cut.New, cut.Old, cut.Epoch, scheme)
	batch.Queue(`UPDATE sharding.fences SET scheme = $1 WHERE state IN ('serving', 'tracking') AND scheme IS DISTINCT FROM $1`, scheme)
	var unserved int
	batch.Queue(`SELECT count(*) FROM (SELECT unnest($1::integer[]) EXCEPT SELECT slot FROM sharding.fences WHERE state = 'serving') unserved`,
		cut.Old).QueryRow(func(row pgx.Row) error { return row.Scan(&unserved) })
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil || unserved == 0 {
		return err
	}
	return fmt.Errorf("%w: %d of %d slots are not serving", migrate.ErrFenced, unserved, len(cut.Old))
}

// A relabelling is some keys of a table, with their old and new slots.
type relabelling struct {
	keys     []string
	from, to []int
}

// relabel skips rows that the application has locked, because waiting for one
// could deadlock with it, and returns when none is left.
func (s *Store) relabel(ctx context.Context, cut migrate.Cut, t *table, page relabelling) error {
	limit := 1000
	if cut.Gentle {
		limit = 100
	}
	return polling.Until(ctx, func() (done bool, err error) {
		for changed := limit; changed == limit && err == nil; {
			changed, done = 0, len(page.keys) == 0
			if !done {
				err = s.moveRows(ctx, migrate.Scope{}, func(tx pgx.Tx) (err error) {
					changed, done, err = page.step(ctx, tx, cut.To, t, limit)
					return err
				})
			}
			if err == nil && cut.Pace != nil {
				err = cut.Pace(ctx, changed)
			}
		}
		return done, err
	})
}

func (r relabelling) step(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace, t *table, limit int) (changed int, done bool, err error) {
	if t.reactsTo(catalog.OnUpdate) {
		if err := pgdb.SilenceTriggers(ctx, tx); err != nil {
			return 0, false, err
		}
	}
	stale := func(locking string, limit int) string {
		return fmt.Sprintf(`SELECT t.*, page.slot FROM unnest($1::text[], $2::integer[], $3::integer[]) page (key, label, slot), LATERAL (
			SELECT tableoid, ctid FROM %s t WHERE t.sharding_slot = page.label AND %s = page.key %s) t LIMIT %d`, t, t.key("t."), locking, limit)
	}
	tag, err := tx.Exec(ctx, `UPDATE `+t.String()+` t SET sharding_slot = chosen.slot FROM (`+stale(`FOR NO KEY UPDATE SKIP LOCKED`, limit)+`) chosen
		WHERE t.ctid = chosen.ctid AND t.tableoid = chosen.tableoid`, r.keys, r.from, r.to)
	if changed = int(tag.RowsAffected()); err == nil && changed < limit {
		err = tx.QueryRow(ctx, `SELECT NOT EXISTS (`+stale(`OFFSET 0`, 1)+`)`, r.keys, r.from, r.to).Scan(&done)
	}
	if err != nil {
		return 0, false, err
	}
	h, err := pgdb.ReadHeader(ctx, tx)
	if err != nil {
		return 0, false, err
	}
	return changed, done, h.CheckScheme(keyspace)
}
