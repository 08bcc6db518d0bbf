package postgres_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

const tenantsDDL = `CREATE TABLE items (key bigint, n int, hits int NOT NULL DEFAULT 0, PRIMARY KEY (key, n))`

// underWrites loads twenty tenants, of which 7 is large, and runs job while they
// are updated. Afterwards each row must be in its slot, on its node, with all its updates.
func (s *Suite) underWrites(p *pair, key func(int64) string, job func()) {
	ctx, client := s.T().Context(), p.client()
	do := func(tenant int64, sql string) error {
		return client.Do(ctx, key(tenant), func(tx *postgres.Tx) error { return second(tx.ExecCommit(ctx, sql, tenant)) })
	}
	for tenant := range int64(20) {
		s.Require().NoError(do(tenant, `INSERT INTO items SELECT $1::bigint, generate_series(1, CASE $1 WHEN 7 THEN 2500 ELSE 10 END)`))
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var writer errgroup.Group
	var hits int64
	writer.Go(func() (err error) {
		for ; err == nil && running.Err() == nil; hits++ {
			err = do(max(7, hits%20), fmt.Sprintf(`UPDATE items SET hits = hits + 1 WHERE key = $1 AND n = %d`, hits%10+1))
			time.Sleep(time.Millisecond)
		}
		return err
	})
	job()
	stop()
	s.Require().NoError(writer.Wait())

	table := must(must(p.topo.Load(ctx)).Table())
	for tenant := range int64(20) {
		slot := table.Slot(key(tenant))
		for id, d := range map[string]*database{"a": p.a, "b": p.b} {
			want := map[bool]string{true: fmt.Sprintf("{%d}", slot)}[table.Owner(slot) == id]
			s.Equal(want, d.text(`SELECT concat(array_agg(DISTINCT sharding_slot)) FROM items WHERE key = $1`, tenant), "tenant %d on %s", tenant, id)
		}
	}
	total := func(sql string) int64 {
		return must(strconv.ParseInt(p.a.text(sql), 10, 64)) + must(strconv.ParseInt(p.b.text(sql), 10, 64))
	}
	s.EqualValues(2690, total(count))
	s.Equal(hits, total(`SELECT coalesce(sum(hits), 0)::text FROM items`))
}

func plainKey(tenant int64) string { return strconv.FormatInt(tenant, 10) }

func (s *Suite) change(p *pair, to sharding.Rebalancer) {
	s.Require().NoError(p.mover().Run(s.T().Context(), must(sharding.Diff(p.layout(), to))))
}

func (s *Suite) TestTenantGetsItsOwnNode() {
	p := s.pair(tenantsDDL, items)
	s.underWrites(p, plainKey, func() {
		s.change(p, must(sharding.NewPinned(s.layout).Dedicate("7", sharding.Node{ID: "b"})))
		s.Require().NoError(p.mover().Run(s.T().Context(), must(p.layout().Rebalance(p.layout().Nodes()))))
	})
	s.Equal("{7}", p.b.text(`SELECT array_agg(DISTINCT key)::text FROM items`))
}

func (s *Suite) TestSlotsAreMultiplied() {
	p := s.pair(tenantsDDL+`; CREATE TRIGGER never BEFORE UPDATE OF n ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`, items)
	s.underWrites(p, plainKey, func() {
		s.change(p, must(s.layout.Multiply(10)))
		s.Require().NoError(p.mover().Run(s.T().Context(), must(p.layout().Rebalance(sharding.Nodes("a", "b")))))
	})
	s.NotEqual("0", p.b.text(count))
	s.ErrorIs(p.a.tryWrite("7", count), migrate.ErrFenced, "a caller that has slept through the cut")
}

func (s *Suite) TestRangeOfIntegersIsSplit() {
	whole := must(sharding.NewKeyRange(sharding.Nodes("a"), nil))
	plain := &pair{t: s.T(), a: s.database(s.T(), tenantsDDL).setup(items)}
	err := plain.a.store.Advance(s.T().Context(), migrate.Scope{Keyspace: ranges{s.layout}, Slots: []int{0}}, migrate.Fence{Epoch: 1, State: migrate.Serving})
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, "Table.Ordered")

	ordered := postgres.Table{Name: "items", Key: "key", Ordered: true}
	p := newPair(s.database(s.T(), tenantsDDL).setup(ordered), s.database(s.T(), tenantsDDL).setup(ordered), whole)
	s.underWrites(p, keys.IntText, func() {
		split := must(must(whole.WithNodes(sharding.Nodes("a", "b"))).Split(keys.IntText(9)))
		s.change(p, must(split.Assign(1, "b")))
	})
	s.Equal("9 19", p.b.text(`SELECT min(key) || ' ' || max(key) FROM items`))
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
