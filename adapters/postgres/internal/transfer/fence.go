package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/internal/sqlschema"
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
		groups, err := readGroups(ctx, tx, `slot >= 0 AND slot < $1`, len(fences))
		for _, g := range groups {
			for _, slot := range g.slots {
				fences[slot] = g.Fence
			}
		}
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
		err = s.awaitAdmitted(ctx, scope.Slots)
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
		return s.setFences(ctx, tx, scope, to, starting)
	})
	switch {
	case err != nil:
		return err
	case starting:
		return s.awaitAdmitted(ctx, scope.Slots, pgdb.UnguardedLock)
	case freezing:
		return s.awaitAdmitted(ctx, scope.Slots)
	case to.State == migrate.Serving || to.State == migrate.Gone:
		return s.tidy(ctx, scope.Slots, to.Epoch)
	}
	return nil
}

// checkMovable stops a move at its start for what would stop it later.
func (s *Store) checkMovable(ctx context.Context, tx pgx.Tx) error {
	c, err := s.movableCatalog(ctx, tx)
	if err != nil {
		return err
	}
	if t := c.find(func(t *table) bool { return !t.Adopted }); t != nil {
		return migrate.RemedyAdopt.Errorf("%w: table %s has not been adopted", sqlschema.ErrSchema, t)
	}
	if c.needsSilence() {
		return pgdb.SilenceTriggers(ctx, tx)
	}
	return nil
}

// lockFences records the scheme or checks it, and returns how the slots stand. No other fence changes until the transaction ends.
func (s *Store) lockFences(ctx context.Context, tx pgx.Tx, scope migrate.Scope) (h pgdb.Header, groups []group, err error) {
	if h, err = pgdb.LockHeader(ctx, tx, `FOR UPDATE`); err == nil && h.Scheme == "" {
		h.Scheme = scope.Keyspace.Scheme()
		err = s.recordScheme(ctx, tx, scope.Keyspace)
	}
	if err = cmp.Or(err, h.CheckScheme(scope.Keyspace)); err != nil {
		return h, nil, err
	}
	among, slots := amongSlots(scope.Slots)
	if groups, err = readGroups(ctx, tx, among+` AND state <> 'unfenced'`, slots); err != nil {
		return h, nil, err
	}
	var fenced []int
	for _, g := range groups {
		fenced = append(fenced, g.slots...)
	}
	if len(fenced) < len(scope.Slots) {
		slices.Sort(fenced)
		groups = append(groups, group{slots: slices.DeleteFunc(slices.Clone(scope.Slots), func(slot int) bool {
			_, found := slices.BinarySearch(fenced, slot)
			return found
		})})
	}
	return h, groups, nil
}

func (s *Store) recordScheme(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace) error {
	c, err := s.currentCatalog(ctx, tx)
	if err == nil {
		err = c.checkKeyspace(keyspace)
	}
	if err == nil {
		_, err = tx.Exec(ctx, `UPDATE sharding.store SET scheme = $1`, keyspace.Scheme())
	}
	return err
}

func (s *Store) setFences(ctx context.Context, tx pgx.Tx, scope migrate.Scope, to migrate.Fence, starting bool) error {
	if _, err := lockBatch(ctx, tx, scope, to.Epoch); err != nil { // first, so that no other move waits while an import ends
		return err
	}
	h, groups, err := s.lockFences(ctx, tx, scope)
	if err != nil {
		return err
	}
	var advancing []int
	for _, g := range groups {
		switch {
		case g.Fence == to:
		case !g.Before(to) || len(scope.Expect.Fences) > 0 && !slices.Contains(scope.Expect.Fences, g.Fence):
			return fmt.Errorf("%w: %d of %d slots are %v, and cannot become %v", migrate.ErrFenced, len(g.slots), len(scope.Slots), g.Fence, to)
		default:
			advancing = append(advancing, g.slots...)
		}
	}
	var batch pgx.Batch
	restand(&batch, h, scope.Keyspace, groups, func(was standing) standing { return standing{to, was.holds || to.State != migrate.Gone} })
	if to.State != migrate.Frozen && len(advancing) > 0 {
		// Locked marks are skipped: a paused mover must not delay a thaw, and a mark too many does no harm.
		among, slots := amongSlots(advancing)
		batch.Queue(`DELETE FROM sharding.marks WHERE ctid = ANY (ARRAY(SELECT ctid FROM sharding.marks WHERE `+among+` FOR UPDATE SKIP LOCKED))`, slots)
	}
	if starting && h.Strict == nil { // a database that had no rows to adopt is strict from its first move
		batch.Queue(`UPDATE sharding.store SET strict_mode = true`)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// tidy clears up after a move. There may be much to delete, so the fence does not wait for it.
func (s *Store) tidy(ctx context.Context, slots []int, epoch uint64) error {
	among, slots := amongSlots(slots)
	return s.db.Transact(ctx, pgdb.WritingByIndex, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `WITH changes AS (DELETE FROM sharding.changes WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM sharding.changes WHERE `+among+` AND epoch <= $2 FOR UPDATE SKIP LOCKED)))
			DELETE FROM sharding.moving WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM sharding.moving WHERE epoch <= $2 AND epoch NOT IN (SELECT epoch FROM sharding.moves) FOR UPDATE SKIP LOCKED))`, slots, epoch)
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
