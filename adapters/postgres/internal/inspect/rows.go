package inspect

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

// Fences implements [sqladmin.Snapshot].
func (s *Snapshot) Fences(ctx context.Context) (map[int]migrate.State, error) {
	fences := map[int]migrate.State{}
	if !s.Found.Installed {
		return fences, nil
	}
	var slot int
	var state string
	rows, _ := s.Tx.Query(ctx, `SELECT slot, state FROM sharding.fences WHERE state <> 'unfenced'`)
	_, err := pgx.ForEachRow(rows, []any{&slot, &state}, func() error {
		fences[slot] = pgdb.States[state]
		return nil
	})
	return fences, err
}

// Filled implements [sqladmin.Snapshot].
func (s *Snapshot) Filled(ctx context.Context, tables []string) (names []string, err error) {
	filled, err := catalog.Filled(ctx, s.Tx, slices.DeleteFunc(slices.Clone(s.Found.Relations), func(r *catalog.Relation) bool {
		return r.Derived || !slices.Contains(tables, r.String())
	}))
	for _, r := range filled {
		names = append(names, r.String())
	}
	return names, err
}

// CountKeys implements [sqladmin.Snapshot].
func (s *Snapshot) CountKeys(ctx context.Context, yield func(sqladmin.KeyCount)) error {
	return CountKeys(ctx, s.Tx, readable(s.Found.Schema), yield)
}

// readable returns the sharded and global tables whose keys the role can read.
func readable(d *catalog.Schema) []*catalog.Relation {
	return slices.DeleteFunc(d.Carried(), func(r *catalog.Relation) bool { return !r.Readable() })
}

// CountKeys yields the number of rows that each key has in each of the tables.
func CountKeys(ctx context.Context, tx pgx.Tx, tables []*catalog.Relation, yield func(sqladmin.KeyCount)) error {
	if len(tables) == 0 {
		return nil
	}
	counts := make([]string, len(tables))
	for n, r := range tables {
		group := `2`
		if r.KeyColumn.Exact() { // then only one row of each key need be printed
			group = `t.` + pgdb.Quote(r.KeyColumn.Name)
		}
		counts[n] = fmt.Sprintf(`SELECT %d, %s, count(*) FROM %s t GROUP BY %s`, n, keyText(r, ""), r, group)
	}
	var n int
	var found sqladmin.KeyCount
	rows, _ := tx.Query(ctx, strings.Join(counts, ` UNION ALL `), pgx.QueryExecModeExec)
	_, err := pgx.ForEachRow(rows, []any{&n, &found.Key, &found.Rows}, func() error {
		r := tables[n]
		found.Table, found.Key.String, found.Misspelt = r.String(), routed(r, found.Key.String), ""
		if !r.KeyColumn.Exact() && r.KeyColumn.Respell(found.Key.String) != found.Key.String {
			found.Misspelt = map[bool]string{true: "is not in lower case", false: "has trailing zeros"}[r.KeyColumn.Base == "citext"]
		}
		found.Global = r.Kind == sqlschema.Global
		yield(found)
		return nil
	})
	return err
}

func (i *inspector) checkRows(ctx context.Context) error {
	if !i.Thorough {
		return nil
	}
	return slices.Concat(i.findCrossings(), i.findUnfit(), i.findDangling()).Run(ctx, i.tx)
}

// keyText returns a row's key in SQL. Before setup there is no function that orders a key, and routed finishes the work.
func keyText(r *catalog.Relation, alias string) string {
	key := r.KeyColumn
	if key.Ordered = key.Ordered && r.Listed; !key.Ordered && key.Temporal() {
		return `((to_json(` + alias + pgdb.Quote(r.Key) + `::timestamptz) #>> '{}') COLLATE "C")`
	}
	return key.Text(alias)
}

// routed does the work of sharding.ordered in a database that does not have it yet.
func routed(r *catalog.Relation, key string) string {
	if !r.Ordered || r.Listed {
		return key
	}
	if number, err := strconv.ParseInt(key, 10, 64); err == nil {
		return keys.IntText(number)
	}
	at, err := time.Parse(time.RFC3339, key)
	if err != nil && !strings.HasPrefix(key, "-") && !strings.HasSuffix(key, "BC") {
		at = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC) // TimeText takes it as the latest, and the zero time as the earliest
	}
	return keys.TimeText(at)
}

// findDangling looks for rows that break a foreign key, as writing like a replica allows.
func (i *inspector) findDangling() (probes pgdb.Search) {
	for _, r := range i.Relations {
		for f, parent := range i.Parents(r) {
			if !i.filled[r] && r.Kind != sqlschema.Reference || !f.Validated || f.Period || !r.Readable() || !parent.Readable() {
				continue
			}
			columns, settled := pgdb.List("c.", f.Columns), ""
			if r.Listed && r.Has(r.Key) || r.Kind == sqlschema.Global && r.Adopted { // a circle of rows is copied and purged piecemeal
				settled = ` AND NOT sharding.hidden(` + keyText(r, "c.") + `)`
			}
			query := fmt.Sprintf(`SELECT ARRAY[ROW(%[1]s)::text] COLLATE "default" FROM %[2]s c
				WHERE num_nulls(%[1]s) = 0 AND NOT EXISTS (SELECT FROM %[3]s p WHERE %[4]s)`, columns, f.From, parent, f.Join())
			probes = append(probes, pgdb.Probe{Query: query + settled, Found: func(row []string) {
				i.refuse(migrate.KindMisplaced, fmt.Sprintf("rows of %s break %s: %s is not in %s", r, f.Name, row[0], parent), "add the missing rows, or delete those that refer to them")
			}})
		}
	}
	return probes
}
