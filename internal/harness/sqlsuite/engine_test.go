package sqlsuite

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

type dsnFunc = func(sharding.Node) string

// A store is what both adapters' Stores offer.
type store interface {
	migrate.Store
	migrate.Inspector
	Adopt(context.Context, migrate.Keyspace) error
	SetStrict(context.Context, bool) error
	Close()
}

// An engine is an adapter, and what the tests must know of its servers.
type engine struct {
	driver    string // of database/sql
	superuser string
	// dsn leads to a node's address, which is host:port/database.
	dsn func(user, addr string) string
	// textProtocol is added to a DSN to do without prepared statements.
	textProtocol string
	// dialect spells the words in braces, such as {serial}, that differ between engines.
	dialect *strings.Replacer
	// objects lists a database's columns, indexes, triggers and routines, and whatever else an adapter may add.
	objects []string
	// code returns the server's own name for an error, or "".
	code func(error) string
	// dump returns the engine's own tools for copying a database.
	dump func(h host, from, to *database) (dump, restore *exec.Cmd)

	errSchema error
	setup     func(ctx context.Context, dsn string, tables ...shardsql.Table) error
	inspect   func(ctx context.Context, dsn string, in migrate.Inspection, tables ...shardsql.Table) (migrate.Findings, error)
	suggest   func(ctx context.Context, dsn, root string) (shardsql.Draft, error)
	teardown  func(ctx context.Context, dsn string) error
	opener    func(dsn dsnFunc) func(sharding.Node) (store, error)
	// watched has each step of a move or cut pass through w.
	watched      func(s store, w *watcher) store
	openTopology func(dsn string, cfg shardsql.TopologyConfig) (*shardsql.Topology, error)
	openDB       func(ctx context.Context, topo topology.Store, dsn dsnFunc) (*sql.DB, error)
	setupTokens  func(ctx context.Context, db *sql.DB) error
	checkToken   func(ctx context.Context, tx *sql.Tx, group string, g ownership.Grant) error
	// ownTx is the route through the adapter's Tx.
	ownTx func(c *cluster) route

	migrate, backfill           func(ctx context.Context, mover *migrate.Mover, name, sql string) error
	writeReference              func(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error
	copyReference               func(ctx context.Context, from, to store) error
	interleaveIDs, claimUnique  func(ctx context.Context, mover *migrate.Mover) error
	checkNewNodes, prepareNodes func(ctx context.Context, mover *migrate.Mover, dsn dsnFunc, nodes ...sharding.Node) error
	runTool                     func(ctx context.Context, mover *migrate.Mover, dsn dsnFunc, tables []shardsql.Table, tool shardsql.Tool) error
	runPlan                     func(ctx context.Context, mover *migrate.Mover, dsn dsnFunc, plan *sharding.Plan) error
}

// A flavour is one kind of server.
type flavour struct {
	name string
	*engine
	start func(tb testing.TB, options ...string) *testserver.Server
	// volatile are the options of a server whose disk is not under test, and durable those of a benchmark's.
	volatile, durable []string
}

var servers testserver.Shared

func TestMain(m *testing.M) {
	defer servers.Close()
	defer firstRelease.remove()
	defer secondRelease.remove()
	_ = flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0)))) // tests wait much, as for a dead mover's lease
	m.Run()
}

// A host is a test's view of a server.
type host struct {
	testing.TB
	flavour
	server *testserver.Server
	user   string
}

// onBoth runs a test on one flavour of each engine.
func onBoth(t *testing.T, test func(host)) { on(t, test, postgreSQL, mariaDB) }

// onAll adds Oracle's MySQL, whose DDL is slow, where it may differ from MariaDB.
func onAll(t *testing.T, test func(host)) { on(t, test, postgreSQL, mariaDB, mySQL) }

func on(t *testing.T, test func(host), flavours ...flavour) {
	t.Parallel()
	for _, f := range flavours {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			server := servers.Server(t, f.name, func(tb testing.TB) *testserver.Server { return f.start(tb, f.volatile...) })
			test(host{t, f, server, f.superuser})
		})
	}
}

func (h host) run(name string, test func(host)) {
	h.TB.(*testing.T).Run(name, func(t *testing.T) {
		h.TB = t
		test(h)
	})
}

func (h host) isPostgres() bool { return h.driver == "pgx" }

// outcome names an error so that it can be compared between databases.
func (e *engine) outcome(err error) string {
	for _, known := range []error{sharding.ErrInvalidKey, migrate.ErrWrongSlot, shardsql.ErrConfined} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	if code := e.code(err); code != "" {
		return "error " + code
	}
	return fmt.Sprint(err)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }
