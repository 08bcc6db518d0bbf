package mysql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store].
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	step := func(statement string) (rows int, err error) {
		err = s.session(ctx, scope.Mover, func(c *session) error {
			return c.write(func() error {
				// This only keeps a late purge from locking rows in use. The last check is the one that counts.
				if err := c.checkFences(scope.Slots[:1], epoch, migrate.Gone); err != nil {
					return err
				}
				if rows, err = c.change(statement); err != nil {
					return err
				}
				// Fences never go back, so if they still stand, no row that it deleted was a later move's.
				return c.checkFences(scope.Slots, epoch, migrate.Gone)
			})
		})
		return rows, pace(ctx, scope.Pace, rows, err)
	}

	var tables []*table
	checked := make(chan error, 1)
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		checked <- s.session(checking, scope.Mover, func(c *session) (err error) {
			if err = c.checkFences(scope.Slots, epoch, migrate.Gone); err == nil {
				tables, err = c.purgeable(scope.Slots)
			}
			return err
		})
	}()
	if err := keepPace(ctx, scope.Pace, checked); err != nil {
		return err
	}
	const slotsPerStatement = 256
	limit := stepRows(scope.Gentle)
	for _, t := range tables {
		for page := range slices.Chunk(scope.Slots, slotsPerStatement) {
			statement := t.deleteSome(page, limit)
			for rows := limit; rows == limit; {
				var err error
				if rows, err = step(statement); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (t *table) deleteSome(slots []int, limit int) string {
	id := t.identity()
	if !id.unique {
		return fmt.Sprintf("DELETE FROM %s WHERE %s ORDER BY %s LIMIT %d", t, exactly(slotColumn, slots), slotColumn, limit)
	}
	return fmt.Sprintf(`DELETE %[1]s FROM (SELECT %[2]s FROM %[3]s s STRAIGHT_JOIN %[1]s r FORCE INDEX (%[4]s) ON r.%[4]s = s.slot LIMIT %[5]d) sharding_chosen
		STRAIGHT_JOIN %[1]s FORCE INDEX (%[6]s) ON %[7]s`,
		t, joinEach(id.columns, ", ", func(c *column) string { return "r." + quote(c.name) }), listed("0 AS slot", slots, strconv.Itoa), slotColumn, limit, quote(id.index),
		joinEach(id.columns, " AND ", func(c *column) string {
			return t.String() + "." + quote(c.name) + " = sharding_chosen." + quote(c.name)
		}))
}

// purgeable returns the tables that have rows in the slots, unless a row that is to
// stay refers to one of them, or a trigger would take the purge for the application.
func (c *session) purgeable(slots []int) (tables []*table, err error) {
	found, err := c.readCatalog()
	if err != nil {
		return nil, err
	}
	for _, t := range found.of(Sharded) {
		if t.column(slotColumn) == nil {
			continue
		}
		filled, err := c.exists(inSlots(slots).of(t))
		if err != nil {
			return nil, err
		}
		if !filled {
			continue
		}
		if err := refusal(t.triggerProblems("DELETE")); err != nil {
			return nil, err
		}
		if r := first(t.children, func(r *reference) bool { return !r.child.sharded() }); r != nil {
			return nil, fmt.Errorf("%w: table %s is referred to by %s, which is not sharded; drop %s", ErrSchema, t, r.child, r.Name)
		}
		if err := c.checkReferences(t, inSlots(slots)); err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// stepRows is how many rows a step of a purge or a relabelling changes.
func stepRows(gentle bool) int {
	if gentle {
		return 200
	}
	return 5000
}

// pace calls fn, if there is one, after a step that did not fail.
func pace(ctx context.Context, fn func(context.Context, int) error, rows int, err error) error {
	if err != nil || fn == nil {
		return err
	}
	return fn(ctx, rows)
}

// keepPace waits for a read that locks no row and may take long, and meanwhile shows that the purge is alive.
func keepPace(ctx context.Context, fn func(context.Context, int) error, done <-chan error) error {
	for {
		select {
		case err := <-done:
			return pace(ctx, fn, 0, err)
		case <-time.After(2 * time.Second):
			if err := pace(ctx, fn, 0, nil); err != nil {
				return err
			}
		}
	}
}
