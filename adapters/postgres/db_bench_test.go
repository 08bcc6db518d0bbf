package postgres_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/shardsql"
)

const (
	benchAccounts = 10_000
	benchClients  = 16
	benchTurn     = 480 // statements that one route runs before the next has its turn
)

// A benchRoute is one way to a table of accounts.
type benchRoute struct {
	name string
	db   *sql.DB
	mark func(ctx context.Context, key string) context.Context
}

// BenchmarkBesidePgBouncer runs one statement by every route in turn, b.N times,
// and compares the median turns. The plain and pooled routes lead to a table that
// is not guarded. In session mode PgBouncer lets pgx keep prepared statements; in
// transaction mode, which is what a sharding proxy needs, each is parsed again.
func BenchmarkBesidePgBouncer(b *testing.B) {
	const ddl = `CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL) WITH (fillfactor = 50)`
	server := testserver.Postgres(b, "fsync=off")
	c := prepareSQLCluster(b, server, 1, ddl, postgres.Table{Name: "accounts", Key: "id"})
	require.NoError(b, c.mover.Init(b.Context(), must(sharding.NewSlots(c.nodes))))
	sharded := c.open(postgres.DBConfig{MaxConns: benchClients})
	name, plain := newSQLDatabase(b, server, ddl)
	direct := func(label, url string) benchRoute {
		db := must(sql.Open("pgx", url))
		db.SetMaxIdleConns(benchClients)
		b.Cleanup(func() { require.NoError(b, db.Close()) })
		return benchRoute{label, db, func(ctx context.Context, _ string) context.Context { return ctx }}
	}
	routes := []benchRoute{
		direct("plain", server.PostgresURL(name)),
		direct("session", server.PgBouncer(b, "session", benchClients).PostgresURL(name)),
		direct("transaction", server.PgBouncer(b, "transaction", benchClients).PostgresURL(name)+"&default_query_exec_mode=cache_describe"),
		{"opendb", sharded, shardsql.WithKey},
		{"readonly", sharded, func(ctx context.Context, key string) context.Context {
			return shardsql.WithReadOnly(shardsql.WithKey(ctx, key))
		}},
	}
	for _, route := range []benchRoute{routes[0], routes[3]} {
		for id := range benchAccounts {
			must(route.db.ExecContext(route.mark(b.Context(), strconv.Itoa(id)), `INSERT INTO accounts VALUES ($1, 0)`, id))
		}
	}
	must(plain.Exec(b.Context(), `ANALYZE`))
	must(c.pools["a"].Exec(b.Context(), `ANALYZE`))

	read := func(ctx context.Context, db *sql.DB, id int) error {
		_, err := scalar[int64](ctx, db, `SELECT balance FROM accounts WHERE id = $1`, id)
		return err
	}
	write := func(ctx context.Context, db *sql.DB, id int) error {
		_, err := db.ExecContext(ctx, `UPDATE accounts SET balance = balance + 1 WHERE id = $1`, id)
		return err
	}
	for _, clients := range []int{1, benchClients} {
		b.Run("read/clients="+strconv.Itoa(clients), func(b *testing.B) { compareRoutes(b, routes, clients, read) })
		b.Run("write/clients="+strconv.Itoa(clients), func(b *testing.B) { compareRoutes(b, routes[:4], clients, write) })
	}
}

func compareRoutes(b *testing.B, routes []benchRoute, clients int, statement func(context.Context, *sql.DB, int) error) {
	turns := map[string][]time.Duration{}
	for b.Loop() {
		for _, route := range routes {
			var group errgroup.Group
			start := time.Now()
			for range clients {
				group.Go(func() (err error) {
					for i := 0; i < benchTurn/clients && err == nil; i++ {
						id := rand.IntN(benchAccounts)
						err = statement(route.mark(context.Background(), strconv.Itoa(id)), route.db, id)
					}
					return err
				})
			}
			require.NoError(b, group.Wait())
			turns[route.name] = append(turns[route.name], time.Since(start))
		}
	}
	cost := map[string]float64{}
	for name, times := range turns {
		slices.Sort(times)
		cost[name] = float64(times[len(times)/2]) / benchTurn
		b.ReportMetric(cost[name]/1000, name+"-µs")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(cost["session"]/cost["opendb"], "session/opendb")
	b.ReportMetric(cost["transaction"]/cost["opendb"], "transaction/opendb")
	if cost["readonly"] > 0 {
		b.ReportMetric(cost["readonly"]/cost["plain"], "readonly/plain")
	}
}
