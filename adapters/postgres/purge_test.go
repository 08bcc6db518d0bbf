package postgres_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestGentlePurgeTakesSmallSteps() {
	for way, c := range map[string]struct{ index, filler string }{
		"by the index": {`; CREATE INDEX ON items (key)`, `repeat('x', 1900)`},
		"by blocks":    {``, `repeat('x', 150)`},
	} {
		d := s.serving(`CREATE TABLE items (key text, value text)`+c.index, items)
		d.exec(`INSERT INTO items SELECT CASE WHEN i % 3 = 0 THEN 7 ELSE nullif(i % 700, 0) END, ` + c.filler + ` FROM generate_series(1, 3000) i`)
		var deleted, doomed int
		scope := migrate.Scope{Keyspace: s.layout, Slots: slices.Compact(slices.Sorted(slices.Values([]int{0, 1, 3, s.layout.Slot("7")}))), Gentle: true}
		scope.Pace = func(_ context.Context, rows int) error {
			s.LessOrEqual(rows, 500, way)
			s.Zero(d.pool.Stat().AcquiredConns(), way)
			if deleted += rows; deleted > 600 && deleted-rows <= 600 {
				d.exec(`VACUUM FULL items`) // moves the remaining rows to blocks that are done
			}
			return nil
		}
		for key := range strings.FieldsSeq(d.text(`SELECT string_agg(key, ' ') FROM items`)) {
			if slices.Contains(scope.Slots, s.layout.Slot(key)) {
				doomed++
			}
		}
		s.Require().NoError(d.store.Advance(s.T().Context(), scope, migrate.Fence{Epoch: 2, State: migrate.Gone}))
		s.Require().NoError(d.store.Purge(s.T().Context(), scope, 2))
		s.Equal(doomed, deleted, way)
		s.Equal(fmt.Sprint(3000-doomed), d.text(count), way)
	}
}

// statements counts those that contain a text.
type statements struct {
	text  string
	count atomic.Int64
}

func (c *statements) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if strings.Contains(data.SQL, c.text) {
		c.count.Add(1)
	}
	return ctx
}

func (*statements) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (s *Suite) TestEmptyTablesCostNoStatements() {
	move := func(empty int, counted string) int64 {
		ddl, tables := itemsDDL, []postgres.Table{items}
		for i := range empty {
			ddl += fmt.Sprintf(`; CREATE TABLE t%d (key text, item text REFERENCES items)`, i)
			tables = append(tables, postgres.Table{Name: fmt.Sprint("t", i), Key: "key"})
		}
		p, tracer := s.pair(ddl, tables...), &statements{text: counted}
		p.cfg.SlotsPerMove = 8
		p.a.write("k", upsert, "k", "v")
		for _, d := range []*database{p.a, p.b} {
			cfg := d.pool.Config()
			cfg.ConnConfig.Tracer = tracer
			d.store = must(postgres.NewStore(s.T().Context(), must(pgxpool.NewWithConfig(s.T().Context(), cfg)), lax))
			defer d.store.Close()
		}
		s.Require().NoError(p.move())
		return tracer.count.Load()
	}
	s.Equal(move(1, `"public"."t`), move(12, `"public"."t`))
	s.EqualValues(2, move(1, `'Serials'`), "each catalog is read once")
}

func (s *Suite) TestPurgeOfANodesLastSlotsKeepsRowsOfOthers() {
	for _, stray := range []string{`NULL`, `'7'`, ``} {
		d := s.serving(`CREATE TABLE items (key text, value text)`, items)
		ctx, first := s.T().Context(), migrate.Scope{Keyspace: s.layout, Slots: []int{s.layout.Slot("7")}}
		last := d.all()
		last.Slots = slices.DeleteFunc(last.Slots, func(slot int) bool { return slot == first.Slots[0] })
		d.plant(`INSERT INTO items SELECT i, repeat('x', 150) FROM generate_series(1, 3000) i`)
		s.Require().NoError(d.store.Advance(ctx, first, migrate.Gone.At(2)))
		s.Require().NoError(d.store.Purge(ctx, first, 2))
		kept := "0"
		if stray != `` {
			d.plant(`INSERT INTO items SELECT ` + stray + `, repeat('x', 150) FROM generate_series(1, 1000)`)
			kept = "1000"
		}
		last.Gentle = true
		s.Require().NoError(d.store.Advance(ctx, last, migrate.Gone.At(3)))
		s.Require().NoError(d.store.Purge(ctx, last, 3))
		s.Equal(kept, d.text(count), stray)
	}
}
