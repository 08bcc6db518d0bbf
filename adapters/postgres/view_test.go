package postgres_test

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
)

const countInSlots = count + ` WHERE sharding_slot = ANY ($1)`

func (d *database) view(scope migrate.Scope, sql string, args ...any) (result string, err error) {
	err = d.store.View(d.t.Context(), scope, func(tx *postgres.Tx) error {
		return tx.QueryRow(d.t.Context(), sql, args...).Scan(&result)
	})
	return result, err
}

func (s *Suite) TestAReadAcrossShardsFailsRatherThanMissRowsWithoutASlot() {
	d := s.serving(itemsDDL+`; INSERT INTO items VALUES ('old', 'v'); CREATE TABLE empty (key text); CREATE VIEW seen AS TABLE items`,
		items, postgres.Table{Name: "empty", Key: "key"})
	d.exec(`CREATE FUNCTION total(slots integer[]) RETURNS text LANGUAGE sql AS $$` + countInSlots + `$$`)
	d.write("new", upsert, "new", "v")
	ctx, all := s.T().Context(), d.all()
	for _, sql := range []string{countInSlots, `SELECT total($1)`} {
		_, err := d.view(all, sql, all.Slots)
		s.ErrorIs(err, postgres.ErrSchema)
		s.ErrorContains(err, "table items has rows that are yet to get their slots")
		s.ErrorContains(err, "call Store.Adopt")
	}
	s.ErrorIs(d.store.View(ctx, all, func(tx *postgres.Tx) error {
		var batch pgx.Batch
		batch.Queue(countInSlots, all.Slots)
		return tx.CommitBatch(ctx, &batch)
	}), postgres.ErrSchema)

	s.Equal("2", must(d.view(all, `SELECT count(*)::text FROM seen`)))
	s.Equal("2", must(d.view(all, countInSlots+` OR sharding_slot IS NULL`, all.Slots)))
	s.Equal("0", must(d.view(all, `SELECT count(*)::text FROM empty WHERE sharding_slot = ANY ($1)`, all.Slots)))

	s.Require().NoError(d.store.Adopt(ctx, d.layout))
	s.Equal("2", must(d.view(all, countInSlots, all.Slots)))

	d.exec(`CREATE TABLE notes AS SELECT 'old' AS key`)
	d.setup(postgres.Table{Name: "notes", Key: "key"})
	s.Equal("1", must(d.view(all, `SELECT count(*)::text FROM items i JOIN notes USING (key) WHERE i.sharding_slot = ANY ($1)`, all.Slots)))
	s.Equal("1", must(d.view(all, `SELECT count(*)::text FROM notes WHERE coalesce(sharding_slot, 0) = ANY ($1)`, all.Slots)))
	s.ErrorIs(d.store.View(ctx, all, func(tx *postgres.Tx) error {
		must(tx.Exec(ctx, countInSlots, all.Slots))
		return second(tx.Exec(ctx, `SELECT FROM notes WHERE sharding_slot = ANY ($1)`, all.Slots))
	}), postgres.ErrSchema)
}

func (s *Suite) TestAReadAcrossShardsFailsRatherThanSeeARowTwice() {
	p := s.pair(itemsDDL+`; CREATE VIEW seen AS TABLE items; CREATE TABLE plans AS SELECT 1 AS id`, items)
	p.a.write("k", upsert, "k", "v")
	scope := p.a.all()
	s.Equal("1", must(p.a.view(scope, count)))

	// "b" has the row, and a slot that is not the row's.
	p.relay().copy()
	for _, step := range []int{1, 2, p.a.layout.Len() - 1} {
		scope.Slots = []int{(p.a.layout.Slot("k") + step) % p.a.layout.Len()}
		s.Require().NoError(p.b.store.Advance(s.T().Context(), scope, migrate.Fence{Epoch: 3, State: migrate.Serving}))
		for _, sql := range []string{count, `SELECT count(*)::text FROM seen`} {
			_, err := p.b.view(scope, sql)
			s.ErrorIs(err, migrate.ErrInvalid)
			s.ErrorContains(err, "sharding_slot = ANY ($1)")
		}
	}
	s.Equal("0", must(p.b.view(scope, countInSlots, scope.Slots)))
	s.Equal("k", must(p.b.view(scope, `SELECT key FROM items`)), "its caller may filter it")
	p.b.exec(`CREATE FUNCTION total(slots integer[]) RETURNS text LANGUAGE sql AS $$` + countInSlots + `$$`)
	s.Equal("0", must(p.b.view(scope, `SELECT total(@slots)`, pgx.NamedArgs{"slots": []int32{int32(scope.Slots[0])}})))
	s.Equal("1", must(p.b.view(scope, `SELECT count(*)::text FROM plans`)))
	scope.Keys = []string{"other"}
	s.Equal("0", must(p.b.view(scope, count+` WHERE key = 'other'`)))
}

func (s *Suite) TestOpenDBFailsAReadAcrossShardsThatCouldBeWrong() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL+`; INSERT INTO items VALUES ('old', 'v')`, items)
	ctx, client := s.T().Context(), must(shardsql.Client(c.open(postgres.DBConfig{MaxConns: 1})))
	scatter := func(text string) ([]string, error) {
		return migrate.Scatter(ctx, client, func(ctx context.Context, tx *sql.Tx, slots []int) (string, error) {
			return scalar[string](ctx, tx, text, slots)
		})
	}
	s.ErrorContains(second(scatter(countInSlots)), "call Store.Adopt")
	s.Equal([]query.Result[string]{{Value: "v", Found: true}}, must(migrate.MultiGet(ctx, client, query.Config{}, []string{"old"},
		func(ctx context.Context, tx *sql.Tx, keys []string) (map[string]string, error) {
			value, err := scalar[string](ctx, tx, selectValue, keys[0])
			return map[string]string{keys[0]: value}, err
		})))

	s.Require().NoError(c.stores["a"].Adopt(ctx, c.layout()))
	s.Equal([]string{"1"}, must(scatter(countInSlots)))
	s.ErrorIs(second(scatter(`SELECT sharding_slot FROM items WHERE $1::integer[] IS NOT NULL`)), migrate.ErrInvalid)
}
