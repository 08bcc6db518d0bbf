package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// A sqlCluster is databases of one server, to be reached through OpenDB. A
// node's address is its database's name, and the first owns every slot at first.
type sqlCluster struct {
	t      testing.TB
	server *testserver.Server
	topo   topology.Store
	nodes  []sharding.Node
	pools  map[string]*pgxpool.Pool
	stores map[string]*postgres.Store
	mover  *migrate.Mover
}

var sqlDatabases atomic.Int32

func newSQLDatabase(t testing.TB, server *testserver.Server, ddl string) (name string, pool *pgxpool.Pool) {
	name = fmt.Sprint("sql", sqlDatabases.Add(1))
	admin := connect(t, server.PostgresURL("postgres"))
	must(admin.Exec(t.Context(), `CREATE DATABASE `+name))
	admin.Close()
	pool = connect(t, server.PostgresURL(name))
	must(pool.Exec(t.Context(), ddl))
	return name, pool
}

func newSQLCluster(t testing.TB, server *testserver.Server, nodes int, ddl string, tables ...postgres.Table) *sqlCluster {
	c := prepareSQLCluster(t, server, nodes, ddl, tables...)
	require.NoError(t, c.mover.Init(t.Context(), must(sharding.NewSlots(c.nodes[:1], sharding.WithSlotCount(16)))))
	return c
}

func prepareSQLCluster(t testing.TB, server *testserver.Server, nodes int, ddl string, tables ...postgres.Table) *sqlCluster {
	c := &sqlCluster{t: t, server: server, pools: map[string]*pgxpool.Pool{}, stores: map[string]*postgres.Store{}}
	for i := range nodes {
		name, pool := newSQLDatabase(t, server, ddl)
		require.NoError(t, postgres.Setup(t.Context(), pool, tables...))
		node := sharding.Node{ID: string(rune('a' + i)), Addr: name}
		c.nodes, c.pools[node.ID], c.stores[node.ID] = append(c.nodes, node), pool, must(postgres.NewStore(t.Context(), pool, lax))
	}
	c.use(topology.NewMemory())
	return c
}

func (c *sqlCluster) use(topo topology.Store) {
	open := func(node sharding.Node) (*postgres.Store, error) { return c.stores[node.ID], nil }
	c.topo, c.mover = topo, must(migrate.NewMover(topo, open, migrate.Config{SlotsPerMove: 16, FreezeTimeout: time.Minute}))
}

func (c *sqlCluster) dsn(node sharding.Node) string { return c.server.PostgresURL(node.Addr) }

func (c *sqlCluster) open(cfg postgres.DBConfig) *sql.DB {
	if cfg.DSN == nil {
		cfg.DSN = c.dsn
	}
	db := must(postgres.OpenDB(c.t.Context(), c.topo, cfg))
	c.t.Cleanup(func() { require.NoError(c.t, db.Close()) })
	return db
}

func (c *sqlCluster) layout() *sharding.Slots {
	return must(c.topo.Load(c.t.Context())).Layout.(*sharding.Slots)
}

// spread moves the slots so that they are on these nodes alone.
func (c *sqlCluster) spread(nodes ...sharding.Node) {
	require.NoError(c.t, c.mover.Run(c.t.Context(), must(c.layout().Rebalance(nodes))))
}

func (c *sqlCluster) fence(node, key string, epoch uint64, state migrate.State) {
	scope := migrate.Scope{Keyspace: c.layout(), Slots: []int{c.layout().Slot(key)}}
	require.NoError(c.t, c.stores[node].Advance(c.t.Context(), scope, migrate.Fence{Epoch: epoch, State: state}))
}

func (c *sqlCluster) as(key string) context.Context { return shardsql.WithKey(c.t.Context(), key) }

func scalar[T any](ctx context.Context, db interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}, query string, args ...any,
) (value T, err error) {
	err = db.QueryRowContext(ctx, query, args...).Scan(&value)
	return value, err
}
