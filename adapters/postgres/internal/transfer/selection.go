package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// A selection is some rows of each table. Its statements are not prepared, so
// they are planned for these values and their results are text.
type selection struct {
	from func(*table) string // a subquery with tableoid, ctid and the table's columns
	args []any
}

func selectWhere(condition func(*table) string, args ...any) selection {
	return selection{
		from: func(t *table) string {
			return `(SELECT tableoid, ctid, * FROM ` + t.String() + ` WHERE ` + condition(t) + `)`
		},
		args: append([]any{pgx.QueryExecModeExec}, args...),
	}
}

func selectScope(scope migrate.Scope) (selection, error) {
	if len(scope.Keys) == 0 {
		return selectWhere(func(*table) string { return `sharding_slot = ANY ($1::integer[])` }, scope.Slots), nil
	}
	slots := make([]int, len(scope.Keys))
	for i, key := range scope.Keys {
		slots[i] = scope.Keyspace.Slot(key)
		if _, ok := slices.BinarySearch(scope.Slots, slots[i]); !ok {
			return selection{}, fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, key)
		}
	}
	return selectWhere(func(t *table) string {
		return `(sharding_slot, ` + t.key("") + `) IN (SELECT * FROM unnest($1::integer[], $2::text[]))`
	}, slots, scope.Keys), nil
}

// selectVersions selects rows by their tableoid and ctid, which must be locked or new.
func selectVersions(parts, places []string) selection {
	return selectWhere(func(*table) string {
		return `ctid = ANY ($2::tid[]) AND (tableoid, ctid) IN (SELECT * FROM unnest($1::oid[], $2::tid[]) OFFSET 0)`
	}, parts, places)
}

// occupied returns the tables that have rows from slot first to last, parents
// first. It takes one statement, so that empty tables cost next to nothing, and
// that locks all of them against changes to their definitions.
func (c *tableSet) occupied(ctx context.Context, tx pgx.Tx, first, last int) ([]*table, error) {
	if len(c.tables) == 0 {
		return nil, nil
	}
	probes := make([]string, len(c.tables))
	for i, t := range c.tables {
		probes[i] = `(SELECT sharding_slot FROM ` + t.String() + ` WHERE sharding_slot >= $1 ORDER BY 1 LIMIT 1)`
	}
	var lowest []*int
	if err := tx.QueryRow(ctx, `SELECT ARRAY[`+strings.Join(probes, ", ")+`]`, first).Scan(&lowest); err != nil {
		return nil, err
	}
	var tables []*table
	for i, slot := range lowest {
		if slot != nil && *slot <= last {
			tables = append(tables, c.tables[i])
		}
	}
	return tables, nil
}

func (c *tableSet) occupiedIn(ctx context.Context, tx pgx.Tx, slots []int) ([]*table, error) {
	return c.occupied(ctx, tx, slots[0], slots[len(slots)-1])
}

// A cursor walks the index of slots and keys in steps, without passing again
// over much that it has left behind, however large a slot is.
type cursor struct {
	slots  []int
	inside bool // it is in the midst of slots[0], and goes on from key
	key    string
}

// window returns the slots that the next step covers.
func (c cursor) window() []int {
	if c.inside {
		return c.slots[:1]
	}
	return c.slots[:min(len(c.slots), 1024)]
}

// query returns the end of a statement that reads the next step's rows.
func (c cursor) query(t *table, limit int) (string, []any) {
	condition, args := `sharding_slot = ANY ($1::integer[])`, []any{pgx.QueryExecModeExec, c.window()}
	if c.inside {
		condition, args = `sharding_slot = ($1::integer[])[1] AND `+t.key("")+` >= $2`, append(args, c.key)
	}
	return fmt.Sprintf(` FROM %s WHERE %s ORDER BY sharding_slot, %s LIMIT %d`, t, condition, t.key(""), limit), args
}

// after returns the cursor that follows a step which was cut short at a row.
func (c cursor) after(slot int, key string) cursor {
	i, _ := slices.BinarySearch(c.slots, slot)
	return cursor{slots: c.slots[i:], inside: i == 0, key: key}
}

// past returns the cursor that follows a step which reached the end of its window.
func (c cursor) past() cursor { return cursor{slots: c.slots[len(c.window()):]} }
