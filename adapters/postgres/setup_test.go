package postgres_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestSetupNamesTheProblemAndChangesNothing() {
	d := s.database(s.T(), partitionedDDL+`CREATE VIEW v AS TABLE items; CREATE TABLE days (day date, ids int[], sharding_slot int, id int)`)
	for want, table := range map[string]postgres.Table{
		`no table "Items"`:              {Name: "Items", Key: "key"},
		`set Table.Schema`:              {Name: "public.items", Key: "key"},
		`no table ""`:                   {},
		`is sharded by "key", not "id"`: {Name: "items", Key: "id"},
		`"v" is not a table`:            {Name: "v", Key: "key"},
		`is a partition`:                {Name: "items0", Key: "key"},
		`has type date`:                 {Name: "days", Key: "day"},
		`has type integer[]`:            {Name: "days", Key: "ids"},
		`"sharding_slot" of relation`:   {Name: "days", Key: "id"},
		`sharded by "key", not "value"`: {Name: "items", Key: "value"},
	} {
		s.ErrorContains(postgres.Setup(s.T().Context(), d.pool, items, table), want)
	}
	s.ErrorIs(postgres.Setup(s.T().Context(), d.pool), postgres.ErrSchema)
	s.Equal("0", d.text(`SELECT count(*)::text FROM pg_namespace WHERE nspname = 'sharding'`))
}

func (s *Suite) TestInstancesSetUpTogether() {
	d := s.database(s.T(), shopDDL)
	var group errgroup.Group
	for range 4 {
		group.Go(func() error { return postgres.Setup(s.T().Context(), d.pool, shop...) })
	}
	s.NoError(group.Wait())
	s.Equal("3", d.text(`SELECT count(*)::text FROM sharding.tables`))
}

func (s *Suite) TestSetupDoesNotStallQueries() {
	ctx, d := s.T().Context(), s.database(s.T(), itemsDDL)
	done := make(chan error, 1)
	s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(long pgx.Tx) error {
		must(long.Exec(ctx, count))
		go func() { done <- postgres.Setup(ctx, d.pool, items) }()
		d.awaitBlocked(done)
		limited, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return second(d.pool.Exec(limited, count))
	}))
	s.NoError(<-done)
}

func (s *Suite) TestAdopt() {
	const rows = 3000
	for name, ddl := range map[string]string{
		"with triggers": auditDDL + ";",
		"partitioned":   partitionedDDL + `CREATE TABLE audit (op text);`,
	} {
		s.Run(name, func() {
			ctx := s.T().Context()
			d := s.database(s.T(), ddl+fmt.Sprintf(`INSERT INTO items SELECT i, 'v' FROM generate_series(1, %d) i; TRUNCATE audit`, rows)).setup(items)
			s.ErrorContains(d.store.Adopt(ctx, s.layout), "yet to be given its slots")
			d.advance(1, migrate.Serving)
			s.ErrorContains(d.store.Advance(ctx, d.all(), migrate.Fence{Epoch: 2, State: migrate.Tracking}), "call Store.Adopt")

			commit := d.hold("7", "held")
			done := make(chan error, 1)
			go func() { done <- d.store.Adopt(ctx, s.layout) }()
			for d.text(count+` WHERE sharding_slot IS NULL`) != "1" {
				s.Require().Empty(done)
			}
			commit()
			s.Require().NoError(<-done)
			s.Require().NoError(d.store.Adopt(ctx, s.layout))
			s.LessOrEqual(d.text(`SELECT count(*)::text FROM audit`), "1", "only the held write is audited")

			s.Equal("2", d.text(`SELECT count(*)::text FROM pg_index WHERE indrelid = 'items'::regclass`))

			var key string
			var slot int
			found, _ := d.pool.Query(ctx, `SELECT key, sharding_slot FROM items`)
			must(pgx.ForEachRow(found, []any{&key, &slot}, func() error {
				s.Require().Equal(s.layout.Slot(key), slot, key)
				return nil
			}))
			target := s.database(s.T(), ddl).setup(items)
			s.Require().NoError(d.moveTo(target, nil))
			s.Equal(fmt.Sprint(rows), target.text(count))
			s.Equal("held", target.text(`SELECT value FROM items WHERE key = '7'`))
		})
	}
}

func (s *Suite) TestAdoptResumes() {
	ctx := s.T().Context()
	d := s.serving(`CREATE TABLE items (key text, value text); INSERT INTO items VALUES ('k', 'v'), (NULL, 'v')`, items)
	s.ErrorContains(d.store.Adopt(ctx, s.layout), `key is null`)

	d.exec(`DELETE FROM items WHERE key IS NULL; UPDATE pg_index SET indisvalid = false WHERE indrelid = 'items'::regclass`)
	s.Require().NoError(d.store.Adopt(ctx, s.layout))
	s.Equal("{t}", d.text(`SELECT array_agg(indisvalid)::text FROM pg_index WHERE indrelid = 'items'::regclass`))
	s.Equal("0", d.text(`SELECT count(*)::text FROM pg_constraint WHERE conname = 'sharding_adopted'`))
}

func (s *Suite) TestSetupLeavesAnEmptyTableOfAnOldDatabaseWritable() {
	d := s.serving(shopDDL+`INSERT INTO users VALUES (1)`, shop...)
	d.exec(`INSERT INTO orders VALUES (1, 1)`)
	s.Require().NoError(d.store.Adopt(s.T().Context(), s.layout))
	s.Equal(fmt.Sprint(s.layout.Slot("1")), d.text(`SELECT sharding_slot::text FROM orders`))

	d.exec(itemsDDL)
	s.NoError(d.setup(items).moveTo(s.database(s.T(), shopDDL+itemsDDL).setup(append(shop, items)...), nil), "a later table needs no Adopt")
}

func (s *Suite) TestRenamedKeyStopsAMoveBeforeItHurts() {
	d := s.serving(itemsDDL, items)
	d.exec(`ALTER TABLE items RENAME key TO name`)
	s.ErrorContains(d.store.Advance(s.T().Context(), d.all(), migrate.Fence{Epoch: 2, State: migrate.Tracking}), `no longer has its key column "key"`)
	d.write("k", `INSERT INTO items VALUES ('k', 'v')`)
}
