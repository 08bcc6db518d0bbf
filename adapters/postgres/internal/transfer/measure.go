package transfer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// The pages of a database that Measure reads, without and with its keys.
const quickPages, thoroughPages = 512, 8192

// Measure implements [migrate.Measurer]. It reads about 64 MB, in pages chosen at
// random, so the rows of a smaller database are counted exactly. Bytes are those of
// live rows with their share of the indexes. Load is guarded calls a second
// over the last minute.
func (s *Store) Measure(ctx context.Context, scope migrate.Scope, top int) (migrate.Usage, error) {
	m := measurement{scope: scope, top: max(top, 0), slots: map[int]*amounts{}, keys: map[string]*amounts{}}
	err := s.readSnapshot(ctx, scope, func(tx pgx.Tx) error {
		c, err := s.currentCatalog(ctx, tx)
		if err == nil {
			err = m.sampleTables(ctx, tx, c)
		}
		if err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `SELECT key, sum(calls::float8) / 60 FROM sharding.calls WHERE reported > now() - interval '1 minute' GROUP BY key`)
		var key string
		var load float64
		_, err = pgx.ForEachRow(rows, []any{&key, &load}, func() error {
			m.add(scope.Keyspace.Slot(key), key, amounts{load: load})
			return nil
		})
		return err
	})
	if err != nil {
		return migrate.Usage{}, err
	}
	return m.usage(), nil
}

type amounts struct{ rows, bytes, load float64 }

type measurement struct {
	scope migrate.Scope
	top   int
	slots map[int]*amounts
	keys  map[string]*amounts
}

func (m measurement) add(slot int, key string, more amounts) {
	if _, ok := slices.BinarySearch(m.scope.Slots, slot); !ok {
		return
	}
	accumulate(m.slots, slot, more)
	if m.top > 0 {
		accumulate(m.keys, key, more)
	}
}

func accumulate[K comparable](totals map[K]*amounts, key K, more amounts) {
	total := totals[key]
	if total == nil {
		total = &amounts{}
		totals[key] = total
	}
	total.rows, total.bytes, total.load = total.rows+more.rows, total.bytes+more.bytes, total.load+more.load
}

func (m measurement) sampleTables(ctx context.Context, tx pgx.Tx, c *tableSet) error {
	rows, _ := tx.Query(ctx, `
		SELECT t.oid, (sum(pg_relation_size(part)) / current_setting('block_size')::integer)::float8 AS pages,
			(sum(pg_total_relation_size(part)) / sum(pg_table_size(part)))::float8
		FROM unnest($1::oid[]) t (oid), LATERAL (SELECT t.oid UNION SELECT relid FROM pg_partition_tree(t.oid)) parts (part)
		GROUP BY t.oid HAVING sum(pg_relation_size(part)) > 0`, slices.Collect(maps.Keys(c.byOID)))
	sizes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		OID            uint32
		Pages, Indexed float64
	}])
	var pages float64
	for _, size := range sizes {
		pages += size.Pages
	}
	budget := float64(thoroughPages)
	if m.top == 0 {
		budget = quickPages
	}
	for i := 0; err == nil && i < len(sizes); i++ {
		const fewest = 16 // pages of a table, however small its share
		share := min(1, max(budget/pages, fewest/sizes[i].Pages))
		err = m.sample(ctx, tx, c.byOID[sizes[i].OID], share, sizes[i].Indexed)
	}
	return err
}

// sample uses pg_column_size, which does not fetch a value that is stored apart.
func (m measurement) sample(ctx context.Context, tx pgx.Tx, t *table, share, indexed float64) error {
	width := `28` // a row's header and its pointer
	for _, column := range t.Columns {
		width += ` + coalesce(pg_column_size(` + pgdb.Quote(column) + `), 0)::bigint`
	}
	rows, _ := tx.Query(ctx, fmt.Sprintf(`SELECT %[1]s, count(*), sum(%[2]s)::float8 FROM %[3]s TABLESAMPLE SYSTEM ($1)
		WHERE %[1]s IS NOT NULL GROUP BY 1`, t.key(""), width, t), 100*share)
	var key string
	var count int64
	var bytes float64
	_, err := pgx.ForEachRow(rows, []any{&key, &count, &bytes}, func() error {
		m.add(m.scope.Keyspace.Slot(key), key, amounts{rows: float64(count) / share, bytes: bytes * indexed / share})
		return nil
	})
	return err
}

func (m measurement) usage() (usage migrate.Usage) {
	whole := func(estimate float64) int64 { return int64(math.Round(estimate)) }
	for _, slot := range slices.Sorted(maps.Keys(m.slots)) {
		a := m.slots[slot]
		usage.Slots = append(usage.Slots, migrate.SlotUsage{Slot: slot, Rows: whole(a.rows), Bytes: whole(a.bytes), Load: a.load})
	}
	topBy := func(amount func(migrate.KeyUsage) float64) (keys []migrate.KeyUsage) {
		for key, a := range m.keys {
			if u := (migrate.KeyUsage{Key: key, Rows: whole(a.rows), Bytes: whole(a.bytes), Load: a.load}); amount(u) > 0 {
				keys = append(keys, u)
			}
		}
		slices.SortFunc(keys, func(a, b migrate.KeyUsage) int {
			return cmp.Or(cmp.Compare(amount(b), amount(a)), cmp.Compare(a.Key, b.Key))
		})
		return slices.Clone(keys[:min(len(keys), m.top)])
	}
	usage.Largest = topBy(func(u migrate.KeyUsage) float64 { return float64(u.Bytes) })
	usage.Busiest = topBy(func(u migrate.KeyUsage) float64 { return u.Load })
	return usage
}
