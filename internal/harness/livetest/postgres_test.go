package livetest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

func TestPostgresReshard(t *testing.T) { postgresKind(true).testReshard(t) }

func BenchmarkPostgres(b *testing.B) {
	b.Run("durable", postgresKind(true).benchmark)
	b.Run("volatile", postgresKind(false).benchmark)
}

func postgresKind(durable bool) kind[*postgres.Tx, *postgres.Store] {
	return kind[*postgres.Tx, *postgres.Store]{
		start: func(tb testing.TB) string {
			url := testserver.Postgres(tb, "max_connections=200", fmt.Sprint("fsync=", durable)).PostgresURL("postgres")
			pool := plainPostgres(tb, url)
			defer pool.Close()
			execSQL(tb, pool, `CREATE TABLE items (key text PRIMARY KEY, value text NOT NULL)`)
			require.NoError(tb, postgres.Setup(tb.Context(), pool, postgres.Table{Name: "items", Key: "key"}))
			return url
		},
		open: func(ctx context.Context, url string) (*postgres.Store, error) {
			pool, err := pgxpool.New(ctx, url+"&pool_max_conns=8")
			if err != nil {
				return nil, err
			}
			store, err := postgres.NewStore(ctx, pool, postgres.Config{SkipDurabilityCheck: !durable})
			if err != nil {
				pool.Close()
			}
			return store, err
		},
		close: (*postgres.Store).Close,
		put: func(ctx context.Context, tx *postgres.Tx, key, value string) error {
			_, err := tx.ExecCommit(ctx, upsertInto("items"), key, value)
			return err
		},
		get: func(ctx context.Context, tx *postgres.Tx, key string) (value string, ok bool, err error) {
			err = tx.QueryRow(ctx, `SELECT value FROM items WHERE key = $1`, key).Scan(&value)
			if errors.Is(err, pgx.ErrNoRows) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		// Unlike put, this leaves its transaction open for a round trip.
		remove: func(ctx context.Context, tx *postgres.Tx, key string) error {
			_, err := tx.Exec(ctx, `DELETE FROM items WHERE key = $1`, key)
			return err
		},
		list: func(ctx context.Context, tx *postgres.Tx, _ []int) ([]string, error) {
			rows, _ := tx.Query(ctx, `SELECT key FROM items`)
			return pgx.CollectRows(rows, pgx.RowTo[string])
		},
		load:      loadPostgres,
		plainCopy: copyPostgres,
		// The plain table has neither triggers nor policies.
		plainPut: func(tb testing.TB, url string) func(context.Context, string, string) error {
			pool := plainPostgres(tb, url)
			execSQL(tb, pool, `CREATE TABLE plain AS SELECT key, value FROM items`, `ALTER TABLE plain ADD PRIMARY KEY (key)`,
				`VACUUM ANALYZE plain`, `CHECKPOINT`)
			return func(ctx context.Context, key, value string) error {
				_, err := pool.Exec(ctx, upsertInto("plain"), key, value)
				return err
			}
		},
	}
}

func upsertInto(table string) string {
	return `INSERT INTO ` + table + ` (key, value) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = excluded.value`
}

func plainPostgres(tb testing.TB, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(tb.Context(), url)
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

func execSQL(tb testing.TB, pool *pgxpool.Pool, statements ...string) {
	for _, statement := range statements {
		_, err := pool.Exec(tb.Context(), statement)
		require.NoError(tb, err)
	}
}

func loadPostgres(tb testing.TB, url string, _ migrate.Keyspace, rows iter.Seq2[string, string]) {
	pool := plainPostgres(tb, url)
	next, stop := iter.Pull2(rows)
	defer stop()
	_, err := pool.CopyFrom(tb.Context(), pgx.Identifier{"items"}, []string{"key", "value"},
		pgx.CopyFromFunc(func() ([]any, error) {
			if key, value, ok := next(); ok {
				return []any{key, value}, nil
			}
			return nil, nil
		}))
	require.NoError(tb, err)
	execSQL(tb, pool, `VACUUM ANALYZE items`, `CHECKPOINT`) // not while something is measured
}

// copyPostgres pipes COPY TO into COPY FROM, between tables with the same
// indexes. The adapter's triggers are off, so that they do not slow it.
func copyPostgres(tb testing.TB, from, to string) int {
	ctx := tb.Context()
	source, err := pgx.Connect(ctx, from)
	require.NoError(tb, err)
	defer func() { require.NoError(tb, source.Close(ctx)) }()
	target, err := pgx.Connect(ctx, to)
	require.NoError(tb, err)
	defer func() { require.NoError(tb, target.Close(ctx)) }()
	_, err = target.Exec(ctx, `ALTER TABLE items DISABLE TRIGGER USER`)
	require.NoError(tb, err)

	r, w := io.Pipe()
	var reading errgroup.Group
	reading.Go(func() error {
		buffered := bufio.NewWriterSize(w, 1<<16) // COPY TO writes a row at a time
		_, err := source.PgConn().CopyTo(ctx, buffered, `COPY items TO STDOUT`)
		return w.CloseWithError(cmp.Or(err, buffered.Flush()))
	})
	tag, err := target.PgConn().CopyFrom(ctx, r, `COPY items FROM STDIN`)
	require.NoError(tb, errors.Join(err, r.Close(), reading.Wait()))
	return int(tag.RowsAffected())
}
