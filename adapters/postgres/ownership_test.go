package postgres_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/ownertest"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/ownershiptest"
)

func openOwnership(t testing.TB, dsn, group string) ownership.Store {
	store, err := postgres.OpenOwnership(dsn, group)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func TestOwnership(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "fsync=off", "synchronous_commit=off", "wal_writer_delay=10s")
	dsn := server.PostgresURL("postgres")
	pool, err := pgxpool.New(t.Context(), dsn)
	require.NoError(t, err)
	defer pool.Close()
	db := stdlib.OpenDBFromPool(pool)

	t.Run("reading creates nothing, and first writes may race", func(t *testing.T) {
		ownertest.FirstUse(t, openOwnership, dsn, db, "SELECT count(*) FROM pg_namespace WHERE nspname = 'sharding_ownership'")
	})
	for _, level := range []string{"read%20committed", "serializable"} {
		t.Run(level, func(t *testing.T) {
			ownershiptest.Run(t, func(t *testing.T, group string) ownership.Store {
				return openOwnership(t, dsn+"&default_transaction_isolation="+level, group)
			})
		})
	}
	t.Run("tokens", func(t *testing.T) {
		ownertest.Tokens(t, db, "sharding_ownership.tokens", func(ctx context.Context) error { return postgres.SetupTokens(ctx, db.ExecContext) },
			func(ctx context.Context, tx *sql.Tx, group string, g ownership.Grant) error {
				return postgres.CheckToken(ctx, tx.QueryRowContext, group, g)
			})
	})
	t.Run("one owner's transactions overlap", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		grant := ownership.Grant{Slot: 1, Token: 1}
		require.NoError(t, postgres.SetupTokens(ctx, pool.Exec))
		require.NoError(t, postgres.CheckToken(ctx, pool.QueryRow, "shared", grant))
		tx, err := pool.Begin(ctx)
		require.NoError(t, err)
		require.NoError(t, postgres.CheckToken(ctx, tx.QueryRow, "shared", grant))
		assert.NoError(t, postgres.CheckToken(ctx, pool.QueryRow, "shared", grant))
		require.NoError(t, tx.Commit(ctx))
	})
	t.Run("a swap outlasts a crash, though commits are asynchronous", func(t *testing.T) {
		version, err := openOwnership(t, dsn, "crash").Swap(t.Context(), "table", 0, []byte("x"))
		require.NoError(t, err)
		server.Crash()
		server.Restart()
		record, err := openOwnership(t, dsn, "crash").Get(t.Context(), "table", 0)
		require.NoError(t, err)
		assert.Equal(t, version, record.Version)
	})
}

func TestOwnershipAmongProcesses(t *testing.T) {
	ownertest.Processes(t, openOwnership, func() string { return testserver.Postgres(t, "fsync=off").PostgresURL("postgres") })
}

func TestOpenOwnershipRefusesBadConfig(t *testing.T) {
	for _, args := range [][2]string{{"postgres://%", "jobs"}, {"postgres://db", ""}, {"postgres://db", "a\x00"}} {
		_, err := postgres.OpenOwnership(args[0], args[1])
		assert.ErrorIs(t, err, ownership.ErrInvalid)
	}
}

func BenchmarkOwnership(b *testing.B) {
	ownertest.Benchmark(b, openOwnership, testserver.Postgres(b).PostgresURL("postgres"))
}
