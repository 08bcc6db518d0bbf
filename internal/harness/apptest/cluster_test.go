package apptest

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/apptest/after"
	"github.com/sharding/sharding/internal/harness/apptest/before"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

type (
	dsnFunc = func(sharding.Node) string
	store   interface {
		migrate.Store
		Adopt(context.Context, migrate.Keyspace) error
		Close()
	}
)

// An engine is an adapter, with the application's two ways of opening its databases.
type engine struct {
	driver, system string
	start          func(testing.TB) *testserver.Server
	dsn            dsnFunc
	client         func(addr string) *exec.Cmd
	before         func(context.Context, string) (*before.Store, error)
	after          func(context.Context, string) (*after.Store, error)
	suggest        func(ctx context.Context, dsn string) (shardsql.Draft, error)
	setup          func(ctx context.Context, dsn string, tables []shardsql.Table) error
	topology       func(string, shardsql.TopologyConfig) (*shardsql.Topology, error)
	open           func(dsnFunc, sharding.Node) (store, error)
	openDB         func(context.Context, topology.Store, dsnFunc) (*sql.DB, error)
	run            func(context.Context, *migrate.Mover, dsnFunc, *sharding.Plan) error
	each           func(context.Context, *migrate.Mover, dsnFunc, []shardsql.Table, shardsql.Tool) error
}

var engines = map[string]engine{
	"PostgreSQL": {
		driver: "pgx", system: "postgres", start: func(tb testing.TB) *testserver.Server {
			return testserver.Postgres(tb, "fsync=off", "max_connections=300")
		},
		dsn: func(node sharding.Node) string { return "postgres://postgres@" + node.Addr },
		client: func(addr string) *exec.Cmd {
			return exec.Command("psql", "-X", "-v", "ON_ERROR_STOP=1", "postgres://postgres@"+addr)
		},
		before: before.OpenPostgres, after: after.OpenPostgres, topology: postgres.OpenTopology, run: postgres.Run, each: postgres.Each,
		suggest: func(ctx context.Context, dsn string) (shardsql.Draft, error) {
			pool := must(pgxpool.New(ctx, dsn))
			defer pool.Close()
			return postgres.Suggest(ctx, pool, "users")
		},
		setup: func(ctx context.Context, dsn string, tables []shardsql.Table) error {
			pool := must(pgxpool.New(ctx, dsn))
			defer pool.Close()
			return postgres.Setup(ctx, pool, tables...)
		},
		open: func(dsn dsnFunc, node sharding.Node) (store, error) {
			return postgres.Opener(dsn, postgres.Config{SkipDurabilityCheck: true})(node)
		},
		openDB: func(ctx context.Context, topo topology.Store, dsn dsnFunc) (*sql.DB, error) {
			return postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: dsn})
		},
	},
	"MariaDB": {
		driver: "mysql", system: "mysql", start: func(tb testing.TB) *testserver.Server {
			return testserver.MariaDB(tb, "--innodb-flush-log-at-trx-commit=0")
		},
		dsn: func(node sharding.Node) string { return "root@tcp(" + strings.Replace(node.Addr, "/", ")/", 1) },
		client: func(addr string) *exec.Cmd {
			parts := strings.FieldsFunc(addr, func(r rune) bool { return r == ':' || r == '/' })
			return exec.Command("mariadb", "--no-defaults", "-uroot", "-h"+parts[0], "-P"+parts[1], parts[2])
		},
		before: before.OpenMySQL, after: after.OpenMySQL, topology: mysql.OpenTopology, run: mysql.Run, each: mysql.Each,
		suggest: func(ctx context.Context, dsn string) (shardsql.Draft, error) {
			db := must(sql.Open("mysql", dsn))
			defer func() { _ = db.Close() }()
			return mysql.Suggest(ctx, db, "users")
		},
		setup: func(ctx context.Context, dsn string, tables []shardsql.Table) error {
			db := must(sql.Open("mysql", dsn))
			defer func() { _ = db.Close() }()
			return mysql.Setup(ctx, db, tables...)
		},
		open: func(dsn dsnFunc, node sharding.Node) (store, error) {
			return mysql.Opener(dsn, mysql.Config{SkipDurabilityCheck: true})(node)
		},
		openDB: func(ctx context.Context, topo topology.Store, dsn dsnFunc) (*sql.DB, error) {
			return mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: dsn})
		},
	},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	servers   testserver.Shared
	databases atomic.Int64
)

func TestMain(m *testing.M) {
	defer servers.Close()
	m.Run()
}

type cluster struct {
	*testing.T
	engine
	server  string
	nodes   map[string]sharding.Node
	catalog string // the DSN of the topology's database
	topo    topology.Store
	mover   *migrate.Mover
}

func onEachEngine(t *testing.T, test func(*cluster)) {
	t.Parallel()
	for name, e := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&cluster{T: t, engine: e, server: servers.Server(t, name, e.start).Addr, nodes: map[string]sharding.Node{}})
		})
	}
}

// node makes an empty database the first time that it is named.
func (c *cluster) node(id string) sharding.Node {
	if _, made := c.nodes[id]; !made {
		name := fmt.Sprint("db", databases.Add(1))
		c.script(sharding.Node{Addr: c.server + "/" + c.system}, "CREATE DATABASE "+name)
		c.nodes[id] = sharding.Node{ID: id, Addr: c.server + "/" + name}
	}
	return c.nodes[id]
}

func (c *cluster) script(node sharding.Node, sql string) {
	client := c.client(node.Addr)
	client.Stdin = strings.NewReader(sql)
	output, err := client.CombinedOutput()
	require.NoError(c, err, "%s", output)
}

// init is shardctl init, for node a.
func (c *cluster) init(tables []shardsql.Table) {
	require.NoError(c, c.setup(c.Context(), c.dsn(c.node("a")), tables))
	c.catalog = c.dsn(c.node("catalog"))
	topo := must(c.topology(c.catalog, shardsql.TopologyConfig{}))
	c.Cleanup(func() { _ = topo.Close() })
	c.topo, c.mover = topo, c.newMover(migrate.Config{}, topo)
	require.NoError(c, c.mover.Init(c.Context(), must(sharding.NewSlots([]sharding.Node{c.node("a")}, sharding.WithSlotCount(16)))))
}

func (c *cluster) newMover(cfg migrate.Config, topo topology.Store) *migrate.Mover {
	cfg.FreezeTimeout = 20 * time.Second // the machine may be busy
	return must(migrate.NewMover(topo, c.store, cfg))
}

func (c *cluster) store(node sharding.Node) (store, error) {
	s, err := c.open(c.dsn, node)
	if err == nil {
		c.Cleanup(s.Close)
	}
	return s, err
}

func (c *cluster) adopt() {
	require.NoError(c, must(c.store(c.node("a"))).Adopt(c.Context(), must(must(c.topo.Load(c.Context())).Table())))
}

func (c *cluster) plan(ids ...string) *sharding.Plan {
	var nodes []sharding.Node
	for _, id := range ids {
		nodes = append(nodes, c.node(id))
	}
	return must(must(c.topo.Load(c.Context())).Layout.Rebalance(nodes))
}

func (c *cluster) spread(ids ...string) {
	require.NoError(c, c.run(c.Context(), c.mover, c.dsn, c.plan(ids...)))
}

func (c *cluster) requireSound() {
	require.Empty(c, must(c.mover.Verify(c.Context())))
}
