package postgres_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
)

func TestOpenerServesMoreNodesThanAServerTakesConnections(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dsn := testserver.Postgres(t, "max_connections=20").PostgresURL("postgres")
	pool, err := pgxpool.New(ctx, dsn)
	require.NoError(t, err)
	_, err = pool.Exec(ctx, "CREATE TABLE items (id bigint PRIMARY KEY)")
	require.NoError(t, err)
	require.NoError(t, postgres.Setup(ctx, pool, postgres.Table{Name: "items", Key: "id"}))
	pool.Close()

	open := postgres.Opener(func(sharding.Node) string { return dsn }, postgres.Config{MaxServerConns: 4, SkipDurabilityCheck: true})
	var calls errgroup.Group
	for i := range 40 {
		store, err := open(sharding.Node{ID: fmt.Sprint(i)})
		require.NoError(t, err)
		t.Cleanup(store.Close)
		calls.Go(func() error {
			_, err := store.Features(ctx)
			return err
		})
	}
	require.NoError(t, calls.Wait())
}
