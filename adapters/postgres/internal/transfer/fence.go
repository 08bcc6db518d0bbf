package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/migrate"
)

// Fences implements [migrate.Store].
func (s *Store) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	fences := make([]migrate.Fence, keyspace.Len())
	err := s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		h, err := pgdb.ReadHeader(ctx, tx)
		if err == nil {
			err = h.CheckScheme(keyspace)
		}
		if err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `SELECT array_agg(slot), epoch, state FROM sharding.fences WHERE slot >= 0 AND slot < $1 GROUP BY 2, 3`, len(fences))
		var slots []int32
		var epoch uint64
		var state string
		_, err = pgx.ForEachRow(rows, []any{&slots, &epoch, &state}, func() error {
			fence := migrate.Fence{Epoch: epoch, State: pgdb.States[state]}
			for _, slot := range slots {
				fences[slot] = fence
			}
			return nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return fences, nil
}

// Advance implements [migrate.Store]. It sets the fence first and then waits
// for earlier transactions, holding no lock, so that nothing queues behind it.
// If ctx ends meanwhile the fence stays set.
func (s *Store) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	starting := to.State == migrate.Importing || to.State == migrate.Tracking
	// A target that is being sealed has admitted nobody.
	freezing := to.State == migrate.Frozen && !slices.Equal(scope.Expect.Fences, []migrate.Fence{{Epoch: to.Epoch, State: migrate.Importing}})
	var err error
	switch {
	case starting: // a setting may have changed since the store was opened
		_, err = s.db.Recheck(ctx)
	case freezing: // a transaction that is already long should use up ctx while the slots still serve
		err = s.awaitAdmitted(ctx, scope.Slots, pgdb.MarkingLock)
	}
	if err != nil {
		return err
	}

	err = s.db.Transact(ctx, evictable(pgdb.WritingByIndex, scope), func(tx pgx.Tx) error {
		if starting {
			if err := s.checkMovable(ctx, tx); err != nil {
				return err
			}
		}
		if err := s.holdScheme(ctx, tx, scope.Keyspace); err != nil {
			return err
		}
		return setFences(ctx, tx, scope, to)
	})
	switch {
	case err != nil:
		return err
	case to.State == migrate.Tracking:
		return s.awaitAdmitted(ctx, scope.Slots, pgdb.UnguardedLock)
	case freezing:
		return s.awaitAdmitted(ctx, scope.Slots, pgdb.MarkingLock)
	case to.State == migrate.Serving || to.State == migrate.Gone:
		return s.dropChanges(ctx, scope.Slots, to.Epoch)
	}
	return nil
}

// checkMovable stops a move at its start for what would stop its purge.
func (s *Store) checkMovable(ctx context.Context, tx pgx.Tx) error {
	c, err := s.movableCatalog(ctx, tx)
	if err != nil || !c.needsSilence() {
		return err
	}
	return pgdb.SilenceTriggers(ctx, tx)
}

// holdScheme records the scheme or checks it, and keeps a cut from changing it.
func (s *Store) holdScheme(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace) error {
	recorded, err := tx.Exec(ctx, `UPDATE sharding.store SET scheme = $1 WHERE scheme IS NULL`, keyspace.Scheme())
	if err == nil && recorded.RowsAffected() > 0 {
		var c *tableSet
		if c, err = s.currentCatalog(ctx, tx); err == nil {
			err = c.checkOrder(keyspace)
		}
	}
	if err != nil {
		return err
	}
	h, err := pgdb.LockHeader(ctx, tx, `FOR SHARE`)
	return cmp.Or(err, h.CheckScheme(keyspace))
}

func setFences(ctx context.Context, tx pgx.Tx, scope migrate.Scope, to migrate.Fence) error {
	if scope.Expect.Batch > 0 {
		if _, err := lockBatch(ctx, tx, scope, to.Epoch); err != nil {
			return err
		}
	}
	advanced, err := advanceRows(ctx, tx, scope, to)
	if err != nil || advanced == len(scope.Slots) {
		return err
	}
	// A slot gets its row with its first fence.
	if _, err := tx.Exec(ctx, `INSERT INTO sharding.fences (slot) SELECT unnest($1::integer[]) ON CONFLICT DO NOTHING`, scope.Slots); err != nil {
		return err
	}
	if _, err := advanceRows(ctx, tx, scope, to); err != nil {
		return err
	}
	// Only a commit that has written waits for synchronous standbys, which the first attempt may not have.
	if _, err := tx.Exec(ctx, `UPDATE sharding.fences SET epoch = epoch WHERE slot = $1`, scope.Slots[0]); err != nil {
		return err
	}
	return checkFences(ctx, tx, scope.Slots, to.Epoch, to.State)
}

// advanceRows advances the slots that may be, and counts them.
func advanceRows(ctx context.Context, tx pgx.Tx, scope migrate.Scope, to migrate.Fence) (advanced int, err error) {
	var earlier, expected []string
	for name, state := range pgdb.States {
		if state.Rank() < to.State.Rank() {
			earlier = append(earlier, name)
		}
	}
	for _, fence := range scope.Expect.Fences {
		expected = append(expected, fence.String())
	}
	// Locked marks are skipped: a paused mover must not delay a thaw, and a mark too many does no harm.
	err = tx.QueryRow(ctx, `
		WITH advanced AS (
			UPDATE sharding.fences SET epoch = $2, state = $3, batch = 0, scheme = (SELECT scheme FROM sharding.store), copied = NULL,
				by_row = CASE $3 WHEN 'tracking' THEN $2 ELSE by_row END
			WHERE slot = ANY ($1) AND (epoch < $2 OR epoch = $2 AND state = ANY ($4))
				AND ($5::text[] IS NULL OR state || '@' || epoch = ANY ($5)) RETURNING slot
		), unmarked AS (
			DELETE FROM sharding.marks WHERE $3 <> 'frozen' AND ctid = ANY (ARRAY(
				SELECT ctid FROM sharding.marks WHERE slot = ANY (ARRAY(TABLE advanced)) FOR UPDATE SKIP LOCKED))
		)
		SELECT count(*) FROM advanced`,
		scope.Slots, to.Epoch, to.State.String(), earlier, expected).Scan(&advanced)
	return advanced, err
}

// dropChanges clears up after a move. There may be many, so the fence does not wait for it.
func (s *Store) dropChanges(ctx context.Context, slots []int, epoch uint64) error {
	return s.db.Transact(ctx, pgdb.WritingByIndex, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `DELETE FROM sharding.changes WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM sharding.changes WHERE slot = ANY ($1) AND epoch <= $2 FOR UPDATE SKIP LOCKED))`, slots, epoch)
		return err
	})
}

// checkFences fails unless every slot is at the epoch, in one of the wanted states.
func checkFences(ctx context.Context, tx pgx.Tx, slots []int, epoch uint64, wanted ...migrate.State) error {
	list := runs.Of(slots) // a run costs one descent of the index
	firsts, lasts := make([]int, len(list)), make([]int, len(list))
	for i, run := range list {
		firsts[i], lasts[i] = run.First, run.Last
	}
	names := make([]string, len(wanted))
	for i, state := range wanted {
		names[i] = state.String()
	}
	var found int
	err := tx.QueryRow(ctx, `SELECT count(*) FROM unnest($1::integer[], $2::integer[]) run (first, last)
		JOIN sharding.fences ON slot BETWEEN first AND last WHERE epoch = $3 AND state = ANY ($4)`,
		firsts, lasts, epoch, names).Scan(&found)
	if err == nil && found != len(slots) {
		return fmt.Errorf("%w: %d of %d slots are not %v at epoch %d", migrate.ErrFenced, len(slots)-found, len(slots), wanted, epoch)
	}
	return err
}
