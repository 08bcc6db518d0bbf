package ormtest

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

const (
	// doomedMover, in the environment, makes a test the mover of another's databases.
	doomedMover = "ORMTEST_DOOMED_MOVER"
	orgsPerApp  = 8
)

// An engine is a kind of database, with the application as written for it.
type engine struct {
	// start makes databases that have the application's schema.
	start        func(t *testing.T, databases ...string) (dsns []string)
	driver       string // for sql.Open
	setup        func(t *testing.T, dsn string)
	openStore    func(t *testing.T, dsn string) (store, error)
	openTopology func(dsn string, cfg shardsql.TopologyConfig) (*shardsql.Topology, error)
	openDB       func(ctx context.Context, topo topology.Store, cfg dbConfig) (*sql.DB, error)
	apps         []func(*sql.DB) (app, error)
}

// A dbConfig is what the tests set of either adapter's DBConfig.
type dbConfig struct {
	DSN    func(sharding.Node) string
	OnCall func(context.Context, migrate.CallEvent)
}

type store interface {
	migrate.Store
	Adopt(context.Context, migrate.Keyspace) error
}

var nodes = sharding.Nodes("a", "b", "c")

func dsnOf(dsns []string, node sharding.Node) string { return dsns[node.ID[0]-'a'] }

// test takes the application from a plain database to three, while it runs. The
// topology is in the first.
func (e engine) test(t *testing.T) {
	if dsns := strings.Fields(os.Getenv(doomedMover)); len(dsns) > 0 {
		require.NoError(t, e.mover(t, dsns, dyingTopology{e.topology(t, dsns)}).Run(t.Context(), growth(t)))
		return
	}
	ctx, dsns := t.Context(), e.start(t, "a", "b", "c")
	tenants := newTenants(t, len(e.apps))
	plain, err := sql.Open(e.driver, dsns[0])
	require.NoError(t, err)
	for i, a := range e.open(t, plain) {
		for _, tenant := range tenants[i] {
			require.NoError(t, a.createOrg(ctx, tenant.org))
			require.NoError(t, tenant.visit(ctx, a))
		}
	}
	require.NoError(t, plain.Close())

	for _, dsn := range dsns {
		e.setup(t, dsn)
	}
	topo, plan := e.topology(t, dsns), growth(t)
	mover := e.mover(t, dsns, topo)
	require.NoError(t, mover.InitLayout(ctx, plan.From))

	var retried atomic.Int64
	watched := &countingTopology{Store: topo}
	db, err := e.openDB(ctx, watched, dbConfig{
		DSN:    func(node sharding.Node) string { return dsnOf(dsns, node) },
		OnCall: func(_ context.Context, call migrate.CallEvent) { retried.Add(int64(call.Retries)) },
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	apps := e.open(t, db)
	traffic := startTraffic(t, apps, tenants)

	first, err := e.openStore(t, dsns[0])
	require.NoError(t, err)
	require.NoError(t, first.Adopt(ctx, plan.From.(*sharding.Slots)))

	doomed := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	doomed.Env = append(os.Environ(), doomedMover+"="+strings.Join(dsns, " "))
	output, err := doomed.CombinedOutput()
	require.ErrorContains(t, err, "killed", "%s", output)
	fences, err := first.Fences(ctx, plan.From.(*sharding.Slots))
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(fences, func(f migrate.Fence) bool { return f.State == migrate.Frozen }))
	loads := watched.loads.Load()
	traffic.await(t, func() bool { return watched.loads.Load() > loads+10 }) // requests are being refused

	require.NoError(t, mover.Resume(ctx))
	visits := traffic.visits.Load()
	traffic.await(t, func() bool { return traffic.visits.Load() > visits+100 })
	require.NoError(t, traffic.stop())
	require.Positive(t, retried.Load())

	// Each version reads what the others wrote, and each node has its own tenants alone.
	held := map[string]int{}
	for _, tenant := range slices.Concat(tenants...) {
		held[plan.To.Locate(fmt.Sprint(tenant.org))] += len(tenant.notes)
		for _, a := range apps {
			require.NoError(t, tenant.check(tenant.key(ctx), a))
		}
	}
	for _, node := range nodes {
		require.Positive(t, held[node.ID])
		require.Equal(t, held[node.ID], countNotes(t, e.driver, dsnOf(dsns, node)), node.ID)
	}
}

func growth(t *testing.T) *sharding.Plan {
	layout, err := sharding.NewSlots(nodes[:1], sharding.WithSlotCount(12))
	require.NoError(t, err)
	plan, err := layout.Rebalance(nodes)
	require.NoError(t, err)
	return plan
}

func (e engine) open(t *testing.T, db *sql.DB) (apps []app) {
	for _, open := range e.apps {
		a, err := open(db)
		require.NoError(t, err)
		apps = append(apps, a)
	}
	return apps
}

func (e engine) topology(t *testing.T, dsns []string) *shardsql.Topology {
	topo, err := e.openTopology(dsns[0], shardsql.TopologyConfig{Timeout: time.Minute})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, topo.Close()) })
	return topo
}

func (e engine) mover(t *testing.T, dsns []string, topo topology.Store) *migrate.Mover {
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (store, error) { return e.openStore(t, dsnOf(dsns, node)) },
		migrate.Config{SlotsPerMove: 2, Concurrency: 1, FreezeTimeout: 20 * time.Second})
	require.NoError(t, err)
	return mover
}

type countingTopology struct {
	topology.Store
	loads atomic.Int64
}

func (c *countingTopology) Load(ctx context.Context) (topology.Document, error) {
	c.loads.Add(1)
	return c.Store.Load(ctx)
}

// A dyingTopology kills its process at the worst time: one move is done, and
// the next has frozen its slots and is about to commit.
type dyingTopology struct{ *shardsql.Topology }

func (d dyingTopology) CompareAndSwap(ctx context.Context, next topology.Document) error {
	if slices.ContainsFunc(next.Moves, func(m topology.Move) bool { return m.Phase == topology.Committed && m.To == "c" }) {
		self, err := os.FindProcess(os.Getpid())
		if err == nil {
			err = self.Kill()
		}
		if err != nil {
			return err
		}
		<-ctx.Done()
	}
	return d.Topology.CompareAndSwap(ctx, next)
}

func execute(t *testing.T, driver, dsn, statement string) {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), statement)
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func countNotes(t *testing.T, driver, dsn string) (count int) {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT count(*) FROM notes`).Scan(&count))
	require.NoError(t, db.Close())
	return count
}
