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
func (s *Snapshot) Filled(ctx context.Context, tables []string) (filled []string, err error) {
	var probes []pgdb.Probe
	for _, name := range tables {
		probes = append(probes, pgdb.Probe{Query: `SELECT '{}'::text[] FROM ` + name, Found: func([]string) { filled = append(filled, name) }})
	}
	err = pgdb.Search{Probes: probes}.Run(ctx, s.Tx)
	return filled, err
}

// CountKeys implements [sqladmin.Snapshot].
func (s *Snapshot) CountKeys(ctx context.Context, yield func(sqladmin.KeyCount)) error {
	sharded := slices.DeleteFunc(s.Found.OfKind(sqlschema.Sharded), func(r *catalog.Relation) bool { return !r.Readable() || !r.Has(r.Key) })
	if len(sharded) == 0 {
		return nil
	}
	var n int
	var found sqladmin.KeyCount
	rows, _ := s.Tx.Query(ctx, countByKey(sharded), pgx.QueryExecModeExec)
	_, err := pgx.ForEachRow(rows, []any{&n, &found.Key, &found.Slot, &found.Rows}, func() error {
		found.Table, found.Key.String = sharded[n].String(), routed(sharded[n], found.Key.String)
		found.Relabel = `ALTER TABLE ` + found.Table + ` ALTER sharding_slot DROP NOT NULL;`
		yield(found)
		return nil
	})
	return err
}

func (i *inspector) checkRows(ctx context.Context) error {
	if !i.Thorough {
		return nil
	}
	return pgdb.Search{Probes: append(i.findCrossings(false), i.findDangling()...)}.Run(ctx, i.tx)
}

func countByKey(sharded []*catalog.Relation) string {
	counts := make([]string, len(sharded))
	for n, r := range sharded {
		key, label := r.KeyText(""), `NULL::integer`
		if r.Ordered && !r.Listed && !r.Column(r.Key).Integer() {
			key = `(to_json(` + pgdb.Quote(r.Key) + `::timestamptz) #>> '{}') COLLATE "C"`
		}
		if r.Listed && r.Has(pgdb.SlotColumn) {
			label = pgdb.SlotColumn
		}
		counts[n] = fmt.Sprintf(`SELECT %d, %s, %s, count(*) FROM %s GROUP BY 3, 2`, n, key, label, r)
	}
	return strings.Join(counts, ` UNION ALL `)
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
func (i *inspector) findDangling() (probes []pgdb.Probe) {
	for _, r := range i.Relations {
		for f, parent := range i.Parents(r) {
			if !r.Filled && r.Kind != sqlschema.Reference || !f.Validated || f.Period || !r.Readable() || !parent.Readable() {
				continue
			}
			columns, settled := pgdb.List("c.", f.Columns), ""
			if r.Movable() && i.Installed { // a circle of rows is copied and purged piecemeal
				settled = ` AND NOT EXISTS (SELECT FROM sharding.fences WHERE slot = c.sharding_slot AND state IN ('importing', 'gone'))`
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
