package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/migrate"
)

// Advisory locks of the class "shrd" have a slot for their second key, or one of these.
const (
	lockClass     = 0x73687264
	installLock   = -1 // instances that start together take turns
	unguardedLock = -2 // see sharding.admit_unguarded
	markingLock   = -3
)

// states are the values that sharding.fences allows.
var states = map[string]migrate.State{
	"unfenced": migrate.Unfenced, "importing": migrate.Importing, "tracking": migrate.Tracking,
	"frozen": migrate.Frozen, "serving": migrate.Serving, "gone": migrate.Gone,
}

// Fences implements [migrate.Store].
func (s *Store) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	fences := make([]migrate.Fence, keyspace.Len())
	err := s.transact(ctx, reading, func(tx pgx.Tx) error {
		if _, err := checkScheme(ctx, tx, keyspace); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `SELECT slot, epoch, state FROM sharding.fences WHERE slot >= 0 AND slot < $1`, len(fences))
		var slot int
		var epoch uint64
		var state string
		_, err := pgx.ForEachRow(rows, []any{&slot, &epoch, &state}, func() error {
			fences[slot] = migrate.Fence{Epoch: epoch, State: states[state]}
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
	if to.State == migrate.Frozen {
		// A transaction that is already long should use up ctx while the slots still serve.
		if err := s.awaitAdmitted(ctx, scope.Slots); err != nil {
			return err
		}
	}
	err := s.transact(ctx, writing, func(tx pgx.Tx) error {
		if to.State == migrate.Importing || to.State == migrate.Tracking {
			if _, err := s.prepareToWrite(ctx, tx); err != nil { // what would stop the purge must stop the move now
				return err
			}
		}
		if err := recordScheme(ctx, tx, scope.Keyspace); err != nil {
			return err
		}
		return setFences(ctx, tx, scope.Slots, to)
	})
	if err != nil || to.State != migrate.Tracking && to.State != migrate.Frozen {
		return err
	}
	return s.awaitAdmitted(ctx, scope.Slots)
}

func setFences(ctx context.Context, tx pgx.Tx, slots []int, to migrate.Fence) error {
	var earlier []string
	for name, state := range states {
		if state.Rank() < to.State.Rank() {
			earlier = append(earlier, name)
		}
	}
	// Locked marks are skipped: a paused mover must not delay a thaw, and a mark too many does no harm.
	var advanced int
	err := tx.QueryRow(ctx, `
		WITH advanced AS (
			UPDATE sharding.fences SET epoch = $2, state = $3, batch = 0
			WHERE slot = ANY ($1) AND (epoch < $2 OR epoch = $2 AND state = ANY ($4)) RETURNING slot
		), unmarked AS (
			DELETE FROM sharding.marks WHERE $3 <> 'frozen' AND ctid = ANY (ARRAY(
				SELECT ctid FROM sharding.marks WHERE slot = ANY (ARRAY(TABLE advanced)) FOR UPDATE SKIP LOCKED))
		)
		SELECT count(*) FROM advanced`,
		slots, to.Epoch, to.State.String(), earlier).Scan(&advanced)
	if err != nil || advanced == len(slots) {
		return err
	}
	return checkFences(ctx, tx, slots, to.Epoch, to.State)
}

// awaitAdmitted returns when the guarded transactions now open on the slots
// have ended. One that it does not see will read the fence after this call began.
//
// pg_locks reads advisory locks all at one instant: only relations' locks take
// the fast path, which it reads piecemeal. A lock is released after its commit is
// visible, and outlives PREPARE TRANSACTION, which takes away its pid and, in
// some releases or after a restart, its virtual ID.
func (s *Store) awaitAdmitted(ctx context.Context, slots []int) error {
	const holders = `SELECT ARRAY(SELECT virtualtransaction FROM pg_locks
		WHERE locktype = 'advisory' AND classid::bigint = $1 AND objsubid = 2 AND objid::bigint = ANY ($2)
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND ($3::text[] IS NULL OR pid IS NULL OR virtualtransaction = ANY ($3)))`
	var open []string
	for pause := time.Millisecond; ; pause = min(pause*5/4, 50*time.Millisecond) {
		err := s.pool.QueryRow(ctx, holders, lockClass, slots, open).Scan(&open)
		if err == nil && len(open) == 0 {
			return nil
		}
		if err == nil {
			err = sleep(ctx, pause)
		}
		if err != nil {
			return fmt.Errorf("postgres: waiting for open transactions %v: %w", open, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// checkScheme reports whether the database has a scheme, and fails if it is another.
func checkScheme(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace) (bool, error) {
	var scheme *string
	if err := tx.QueryRow(ctx, `SELECT scheme FROM sharding.store`).Scan(&scheme); err != nil || scheme == nil {
		return false, err
	}
	if *scheme != keyspace.Scheme() {
		return true, fmt.Errorf("%w: the database has scheme %s, not %s", migrate.ErrScheme, *scheme, keyspace.Scheme())
	}
	return true, nil
}

// recordScheme also gives every slot a row, so that there is always one to lock.
func recordScheme(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace) error {
	if recorded, err := checkScheme(ctx, tx, keyspace); recorded || err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `
		WITH first AS (UPDATE sharding.store SET scheme = $1 WHERE scheme IS NULL RETURNING 1)
		INSERT INTO sharding.fences (slot) SELECT generate_series(0, $2::integer - 1) FROM first`,
		keyspace.Scheme(), keyspace.Len())
	if err != nil {
		return err
	}
	_, err = checkScheme(ctx, tx, keyspace) // a rival may have been first
	return err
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
