package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/migrate"
)

// A selection is some rows of a table. The server cannot compute a slot, so where
// the keys are too many to send it, it yields more rows, and keep chooses among them.
type selection struct {
	from   string // a subquery with tableoid, ctid and the table's columns
	args   []any
	keep   func(key string) bool // nil keeps all
	sparse bool                  // the rows are few enough to be found by the key's index
}

func (s selection) keeps(key string) bool { return s.keep == nil || s.keep(key) }

// unprepared has a statement planned for its arguments, and its results sent as text.
func unprepared(args ...[]any) []any {
	return append([]any{pgx.QueryExecModeExec}, slices.Concat(args...)...)
}

func selectWhere(t *table, condition string, args ...any) selection {
	return selection{from: `(SELECT tableoid, ctid, * FROM ` + t.String() + ` WHERE ` + condition + `)`, args: args}
}

func whole(t *table) selection { return selectWhere(t, `true`) }

func selectKeys(t *table, keys []string) selection {
	condition, args := t.Column.Among(keys)
	rows := selectWhere(t, condition, args...)
	rows.sparse = t.Column.Indexed
	return rows
}

// selectVersions selects rows by their tableoid and ctid, which must be locked, new, or of slots that admit no call.
func selectVersions(t *table, parts, places []string) selection {
	return selectWhere(t, `ctid = ANY ($2::tid[]) AND (tableoid, ctid) IN (SELECT * FROM unnest($1::oid[], $2::tid[]) OFFSET 0)`, parts, places)
}

// selectScope selects the scope's keys, or else the rows of its slots, and reports whether there may be any.
func selectScope(ctx context.Context, tx pgx.Tx, t *table, scope migrate.Scope) (rows selection, found bool, err error) {
	if len(scope.Keys) > 0 {
		return selectKeys(t, scope.Keys), true, requireInScope(scope, scope.Keys)
	}
	// Past the first number it is quicker to read every row, if a good share of them is wanted.
	const many, most, share = 10_000, 200_000, 4
	inScope, keys := slotsOf(scope), map[string]struct{}{}
	var seen, wanted int
	var tooMany bool
	err = t.walk().Each(ctx, tx, func(page []string) (bool, error) {
		seen += len(page)
		for _, key := range filter(page, inScope) {
			keys[key], wanted = struct{}{}, wanted+1
		}
		tooMany = len(keys) > most || len(keys) > many && wanted*share > seen
		return !tooMany, nil
	})
	if tooMany {
		rows = whole(t)
		rows.keep = inScope
		return rows, true, err
	}
	rows = selectKeys(t, slices.Collect(maps.Keys(keys)))
	rows.sparse = rows.sparse && wanted*share <= seen
	return rows, len(keys) > 0, err
}

func requireInScope(scope migrate.Scope, keys []string) error {
	for _, key := range keys {
		if _, ok := slices.BinarySearch(scope.Slots, scope.Keyspace.Slot(key)); !ok {
			return fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, key)
		}
	}
	return nil
}

// slotsOf returns a test of whether a key is in the scope's slots.
func slotsOf(scope migrate.Scope) func(key string) bool {
	first := scope.Slots[0]
	member := make([]bool, scope.Slots[len(scope.Slots)-1]-first+1)
	for _, slot := range scope.Slots {
		member[slot-first] = true
	}
	return func(key string) bool {
		i := scope.Keyspace.Slot(key) - first
		return i >= 0 && i < len(member) && member[i]
	}
}

// filter changes keys.
func filter(keys []string, keep func(string) bool) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !keep(key) })
}

func (t *table) walk() *pgkey.Walk { return pgkey.NewWalk(t.String(), t.Column) }

// occupied returns the tables that have rows, parents first. It takes one statement, so that empty
// tables cost next to nothing, and that locks all of them against changes to their definitions.
func (c *tableSet) occupied(ctx context.Context, tx pgx.Tx) (tables []*table, err error) {
	var filled []bool
	probes := pgdb.Joined(c.tables, ", ", func(t *table) string { return `EXISTS (SELECT FROM ` + t.String() + `)` })
	err = tx.QueryRow(ctx, `SELECT ARRAY[`+probes+`]::boolean[]`).Scan(&filled)
	for i, has := range filled {
		if has {
			tables = append(tables, c.tables[i])
		}
	}
	return tables, err
}
