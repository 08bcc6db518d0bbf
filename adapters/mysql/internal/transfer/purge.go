package transfer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store].
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	step := func(statement string) (rows int, err error) {
		err = s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
			return c.Write(func() error {
				// This only keeps a late purge from locking rows in use. The last check is the one that counts.
				if err := checkFences(c, scope.Slots[:1], epoch, migrate.Gone); err != nil {
					return err
				}
				if rows, err = c.Change(statement); err != nil {
					return err
				}
				// Fences never go back, so if they still stand, no row that it deleted was a later move's.
				return checkFences(c, scope.Slots, epoch, migrate.Gone)
			})
		})
		return rows, pace(ctx, scope.Pace, rows, err)
	}

	var tables []*catalog.Table
	checked := make(chan error, 1)
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		checked <- s.db.Session(checking, scope.Mover, func(c *mydb.Session) (err error) {
			if err = checkFences(c, scope.Slots, epoch, migrate.Gone); err == nil {
				tables, err = purgeable(c, scope.Slots)
			}
			return err
		})
	}()
	if err := paceUntil(ctx, scope.Pace, checked); err != nil {
		return err
	}
	const slotsPerStatement = 256
	limit := stepRows(scope.Gentle)
	for _, t := range tables {
		for page := range slices.Chunk(scope.Slots, slotsPerStatement) {
			statement := deleteSome(t, page, limit)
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

func deleteSome(t *catalog.Table, slots []int, limit int) string {
	id := t.Identity()
	if !id.Unique {
		return fmt.Sprintf("DELETE FROM %s WHERE %s ORDER BY %s LIMIT %d", t, mydb.Exactly(mydb.SlotColumn, slots), mydb.SlotColumn, limit)
	}
	return fmt.Sprintf(`DELETE %[1]s FROM (SELECT %[2]s FROM %[3]s s STRAIGHT_JOIN %[1]s r FORCE INDEX (%[4]s) ON r.%[4]s = s.slot LIMIT %[5]d) sharding_chosen
		STRAIGHT_JOIN %[1]s FORCE INDEX (%[6]s) ON %[7]s`,
		t, mydb.JoinEach(id.Columns, ", ", func(c *catalog.Column) string { return "r." + mydb.Quote(c.Name) }), mydb.Listed("0 AS slot", slots, strconv.Itoa), mydb.SlotColumn, limit, mydb.Quote(id.Index),
		mydb.JoinEach(id.Columns, " AND ", func(c *catalog.Column) string {
			return t.String() + "." + mydb.Quote(c.Name) + " = sharding_chosen." + mydb.Quote(c.Name)
		}))
}

// purgeable returns the tables that have rows in the slots, unless a row that is to
// stay refers to one of them, or a trigger would take the purge for the application.
func purgeable(c *mydb.Session, slots []int) (tables []*catalog.Table, err error) {
	found, err := catalog.Read(c)
	if err != nil {
		return nil, err
	}
	for _, t := range found.Of(sqlschema.Sharded) {
		if t.Column(mydb.SlotColumn) == nil {
			continue
		}
		filled, err := c.Exists(InSlots(slots).Of(t))
		if err != nil {
			return nil, err
		}
		if !filled {
			continue
		}
		if err := sqlschema.Refusal(t.TriggerProblems("DELETE")); err != nil {
			return nil, err
		}
		if r := mydb.First(t.Children, func(r *catalog.ForeignKey) bool { return !r.Child.Sharded() }); r != nil {
			return nil, fmt.Errorf("%w: table %s is referred to by %s, which is not sharded; drop %s", sqlschema.ErrSchema, t, r.Child, r.Name)
		}
		if err := checkReferences(c, t, InSlots(slots)); err != nil {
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

// paceUntil waits for a read that locks no row and may take long, and meanwhile shows that the purge is alive.
func paceUntil(ctx context.Context, fn func(context.Context, int) error, done <-chan error) error {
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
