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
			// This only keeps a late purge from locking rows in use. The last check is the one that counts.
			if err := checkFences(ctx, tx, scope.Slots[:1], epoch, migrate.Gone); err != nil {
				return err
			}
			c, err := s.prepareToWrite(ctx, tx)
			if err != nil {
				return err
			}
			if err := fn(tx, c); err != nil {
				return err
			}
			// Fences never go back, so if they still stand, no row that fn saw was a later move's.
			return checkFences(ctx, tx, scope.Slots, epoch, migrate.Gone)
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
	const query = `
		WITH chosen AS (
			SELECT tableoid AS part, ctid AS place, sharding_slot FROM %[1]s
			WHERE sharding_slot = ANY ($1) ORDER BY sharding_slot LIMIT $2 %[2]s
		), deleted AS (
			DELETE FROM %[1]s t USING chosen c WHERE t.ctid = c.place AND t.tableoid = c.part RETURNING c.sharding_slot
		)
		SELECT count(*), coalesce(max(sharding_slot), 0) FROM deleted`
	// A rival purge may take every chosen row. Locking passes over those, but is slower.
	for _, lock := range []string{"", "FOR UPDATE"} {
		var deleted, last int
		if err := tx.QueryRow(ctx, fmt.Sprintf(query, t, lock), slots, purgeRows).Scan(&deleted, &last); err != nil || deleted > 0 {
			return slotsFrom(slots, last), err
		}
	}
	return nil, nil
}
