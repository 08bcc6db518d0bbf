package postgres_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/shardsql"
)

// A session that has looked for a schema remembers that there was none, also
// after it has waited for the rival who made it.
func (s *Suite) TestWarmSessionsCreateASchemaInTurn() {
	type create func(ctx context.Context, name string) error
	for _, test := range []struct {
		name, schema string
		open         func(t *testing.T, url string) create
	}{
		{"topology", "sharding_catalog", func(t *testing.T, url string) create {
			store := openTopology(t, url, shardsql.TopologyConfig{})
			return func(ctx context.Context, name string) error { return store.SwapNote(ctx, name, 0, nil) }
		}},
		{"ownership", "sharding_ownership", func(t *testing.T, url string) create {
			store := openOwnership(t, url, "group")
			return func(ctx context.Context, name string) error { return second(store.Swap(ctx, name, 0, nil)) }
		}},
		{"tokens", "sharding_ownership", func(t *testing.T, url string) create {
			pool := connect(t, url+"&pool_max_conns=1")
			return func(ctx context.Context, name string) error {
				if postgres.CheckToken(ctx, pool.QueryRow, name, ownership.Grant{Token: 1}) == nil {
					return nil
				}
				return postgres.SetupTokens(ctx, pool.Exec)
			}
		}},
	} {
		s.T().Run(test.name, func(t *testing.T) {
			ctx := t.Context()
			database, pool := newSQLDatabase(t, s.server, ``)
			url := s.server.PostgresURL(database)
			rivals := map[string]create{"one": test.open(t, url), "other": test.open(t, url)}
			for name, create := range rivals {
				require.NoError(t, create(ctx, name))
				must(pool.Exec(ctx, `DROP SCHEMA `+test.schema+` CASCADE`))
			}

			// This holds up the first rival in its turn, while the second waits for it.
			obstacle := must(pool.Begin(ctx))
			defer func() { _ = obstacle.Rollback(ctx) }()
			must(obstacle.Exec(ctx, `CREATE SCHEMA `+test.schema))
			var racing errgroup.Group
			for name, create := range rivals {
				racing.Go(func() error { return create(ctx, name) })
			}
			require.Eventually(t, func() (both bool) {
				const waiting = `SELECT count(*) = 2 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
				return pool.QueryRow(ctx, waiting).Scan(&both) == nil && both
			}, patience, tick)
			require.NoError(t, obstacle.Rollback(ctx))
			require.NoError(t, racing.Wait())
		})
	}
}

func (s *Suite) TestAWarmSessionFindsTheStandInsThatAnotherDatabaseCreates() {
	ctx, d := s.T().Context(), s.database(s.T(), `CREATE ROLE twin LOGIN SUPERUSER`)
	pool := connect(s.T(), d.url+"&user=twin&pool_max_conns=1")
	must(pool.Exec(ctx, itemsDDL))
	for range 3 {
		s.Require().NoError(postgres.Setup(ctx, pool, items))
		s.Require().NoError(postgres.Teardown(ctx, pool))
	}
	ended := make(chan error, 1)
	s.Require().NoError(pgx.BeginFunc(ctx, s.admin, func(tx pgx.Tx) error {
		must(tx.Exec(ctx, `CREATE ROLE sharding_call_twin; CREATE ROLE sharding_read_twin`))
		go func() { ended <- postgres.Setup(ctx, pool, items) }()
		d.awaitBlocked(ended)
		return nil
	}))
	s.NoError(<-ended)
}
