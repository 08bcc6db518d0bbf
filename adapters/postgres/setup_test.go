package postgres_test

import (
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestSetupNamesTheProblemAndChangesNothing() {
	d := s.database(s.T(), partitionedDDL+`CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE VIEW v AS TABLE items; CREATE TABLE days (day date, ids int[], id int, name text COLLATE loose)`)
	for want, table := range map[string]postgres.Table{
		`no table "Items"`:              {Name: "Items", Key: "key"},
		`set Table.Schema`:              {Name: "public.items", Key: "key"},
		`no table ""`:                   {},
		`is sharded by "key", not "id"`: {Name: "items", Key: "id"},
		`"v" is not a table`:            {Name: "v", Key: "key"},
		`is a partition`:                {Name: "items0", Key: "key"},
		`has type date`:                 {Name: "days", Key: "day"},
		`has type integer[]`:            {Name: "days", Key: "ids"},
		`finds texts equal`:             {Name: "days", Key: "name"},
		`sharded by "key", not "value"`: {Name: "items", Key: "value"},
	} {
		s.ErrorContains(postgres.Setup(s.T().Context(), d.pool, items, table), want)
	}
	s.ErrorIs(postgres.Setup(s.T().Context(), d.pool), postgres.ErrSchema)
	s.Equal("0", d.text(`SELECT count(*)::text FROM pg_namespace WHERE nspname = 'sharding'`))
}

func (s *Suite) TestRenamedKeyStopsAMoveBeforeItHurts() {
	d := s.serving(itemsDDL, items)
	d.exec(`ALTER TABLE items RENAME key TO name`)
	s.ErrorContains(d.store.Advance(s.T().Context(), d.all(), migrate.Fence{Epoch: 2, State: migrate.Tracking}), `no longer has its key column "key"`)
	d.write("k", `INSERT INTO items VALUES ('k', 'v')`)
}
