package postgres_test

import (
	"math"
	"time"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

const tenantsDDL = `CREATE TABLE items (key bigint, n int, hits int NOT NULL DEFAULT 0, PRIMARY KEY (key, n))`

func (s *Suite) TestRangesOfNumbersMustBeOrdered() {
	plain := &pair{t: s.T(), a: s.database(s.T(), tenantsDDL).setup(items)}
	err := plain.a.store.Advance(s.T().Context(), migrate.Scope{Keyspace: ranges{s.layout}, Slots: []int{0}}, migrate.Fence{Epoch: 1, State: migrate.Serving})
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, "Table.Ordered")
}

type ranges struct{ migrate.Keyspace }

func (ranges) Scheme() string { return "ranges" }

func (s *Suite) TestOrderedKeysAreThoseOfPackageKeys() {
	d := s.database(s.T(), itemsDDL).setup(items).with("timezone=Asia/Kolkata&datestyle=SQL,DMY")
	for _, n := range []int64{math.MinInt64, -10, -1, 0, 9, math.MaxInt64} {
		s.Equal(keys.IntText(n), d.text(`SELECT sharding.ordered($1::bigint)`, n))
	}
	at := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Time{
		`timestamptz '2026-03-01 09:00:00.000007+09'`: at.Add(7 * time.Microsecond),
		`timestamp '2026-03-01 00:00:01'`:             at.Add(time.Second),
		`date '2026-03-01'`:                           at,
		`date '0044-03-15 BC'`:                        {},
		`timestamptz '-infinity'`:                     {},
		`timestamp 'infinity'`:                        at.AddDate(9000, 0, 0),
	} {
		s.Equal(keys.TimeText(want), d.text(`SELECT sharding.ordered(`+value+`)`), value)
	}
}

func (s *Suite) TestMeasure() {
	ctx, d := s.T().Context(), s.pair(tenantsDDL+`; ALTER TABLE items ADD body text, ALTER body SET STORAGE PLAIN`, items).a
	d.write("7", `INSERT INTO items (key, n, body) SELECT 7, generate_series(1, 4000), repeat('x', 3000)`)
	d.write("8", `INSERT INTO items (key, n, body) SELECT 8, generate_series(1, 10), 'x'`)
	for i := range 200 {
		d.write(map[bool]string{true: "8", false: "9"}[i%4 > 0], `SELECT`)
	}
	usage := must(d.store.Measure(ctx, d.all(), 2))
	s.Equal([]any{"7", int64(4000), "8", int64(10)}, []any{usage.Largest[0].Key, usage.Largest[0].Rows, usage.Largest[1].Key, usage.Largest[1].Rows})
	s.InEpsilon(4000*3000, usage.Largest[0].Bytes, 0.1)
	s.Equal([]string{"8", "9"}, []string{usage.Busiest[0].Key, usage.Busiest[1].Key})
	s.InEpsilon(150.0/60, usage.Busiest[0].Load, 0.5)

	// The table has 2,000 pages, of which a quick look reads about a quarter.
	quick := must(d.store.Measure(ctx, migrate.Scope{Keyspace: s.layout, Slots: []int{s.layout.Slot("7")}}, 0))
	s.Empty(quick.Largest)
	s.Require().Len(quick.Slots, 1)
	s.InEpsilon(4000, quick.Slots[0].Rows, 0.3)
}
