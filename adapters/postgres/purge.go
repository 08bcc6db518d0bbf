package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

const purgeRows = 10_000

// Purge implements [migrate.Store]. It deletes children before their parents.
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	step := func(fn func(pgx.Tx, *catalog) error) error {
		return s.transact(ctx, writing, func(tx pgx.Tx) error {
			if err := holdFences(ctx, tx, scope.Slots, migrate.Fence{Epoch: epoch, State: migrate.Gone}); err != nil {
				return err
			}
			c, err := s.prepareToWrite(ctx, tx)
			if err != nil {
				return err
			}
			return fn(tx, c)
		})
	}

	var tables []*table
	err := step(func(tx pgx.Tx, c *catalog) error {
		tables = c.tables
		return c.checkReferences(ctx, tx, selection{slots: scope.Slots})
	})
	for _, t := range slices.Backward(tables) {
		for rest := scope.Slots; err == nil && len(rest) > 0; {
			err = step(func(tx pgx.Tx, _ *catalog) (err error) {
				rest, err = t.deleteSome(ctx, tx, rest)
				return err
			})
		}
	}
	return err
}

// deleteSome returns the slots that may still have rows. Leaving out the others
// saves walking their dead index entries again.
func (t *table) deleteSome(ctx context.Context, tx pgx.Tx, slots []int) ([]int, error) {
	// Partitions share ctids, so the DELETE repeats the condition.
	query := fmt.Sprintf(`
		WITH chosen AS (SELECT ctid, sharding_slot FROM %[1]s WHERE sharding_slot = ANY ($1) ORDER BY sharding_slot LIMIT $2),
		deleted AS (DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(SELECT ctid FROM chosen)) AND sharding_slot + 0 = ANY ($1) RETURNING 1)
		SELECT (SELECT count(*) FROM deleted), coalesce(max(sharding_slot), 0) FROM chosen`, t)
	var deleted, last int
	if err := tx.QueryRow(ctx, query, slots, purgeRows).Scan(&deleted, &last); err != nil || deleted == 0 {
		return nil, err
	}
	return slotsFrom(slots, last), nil
}
