package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/migrate/migratetest"
	"github.com/sharding/sharding/topology"
)

var servers testserver.Shared

func TestMain(m *testing.M) {
	_ = os.Setenv("TZ", "America/New_York") // gives the servers an hour that is repeated
	defer servers.Close()
	m.Run()
}

// A flavour is MariaDB or MySQL.
type flavour struct {
	name  string
	start func(testing.TB, ...string) *testserver.Server
}

var flavours = []flavour{{"MariaDB", testserver.MariaDB}, {"MySQL", testserver.MySQL}}

// volatile are the options of a server whose disk is not under test.
var volatile = []string{"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-flush-method=nosync", "--max-connections=500", "--max-allowed-packet=16M"}

var volatileStore = mysql.Config{SkipDurabilityCheck: true}

// A host is a test's view of a server.
type host struct {
	*testing.T
	flavour
	server *testserver.Server
}

// onBoth runs a test on the shared server of each flavour.
func onBoth(t *testing.T, test func(host)) {
	t.Parallel()
	for _, f := range flavours {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			test(host{t, f, servers.Server(t, f.name, func(t testing.TB) *testserver.Server { return f.start(t, volatile...) })})
		})
	}
}

func (h host) mariaDB() bool { return h.name == "MariaDB" }

func (h host) mySQL8() bool {
	return strings.HasPrefix((&database{host: h, db: h.connect(h.server.MySQLDSN(""))}).value(`SELECT version()`), "8.")
}

func (h host) run(name string, test func(host)) {
	h.Run(name, func(t *testing.T) { test(host{t, h.flavour, h.server}) })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (h host) connect(dsn string) *sql.DB {
	db := must(sql.Open("mysql", dsn))
	db.SetMaxIdleConns(8)
	h.Cleanup(func() { require.NoError(h, db.Close()) })
	return db
}

// A database is one node.
type database struct {
	host
	name  string
	db    *sql.DB // takes several statements at once
	store *mysql.Store
}

var databases atomic.Int64

// create makes a database, whose store is lazy, and runs the statements in it.
func (h host) create(statements ...string) *database {
	h.Helper()
	name := fmt.Sprint("db", databases.Add(1))
	admin := h.connect(h.server.MySQLDSN(""))
	admin.SetMaxIdleConns(0)
	must(admin.Exec("CREATE DATABASE " + name))
	d := &database{host: h, name: name, db: h.connect(h.server.MySQLDSN(name) + "?multiStatements=true")}
	d.store = must(mysql.NewStore(h.Context(), h.connect(d.dsn()), mysql.Config{SkipDurabilityCheck: true, Lazy: true}))
	d.exec(statements...)
	return d
}

func (d *database) dsn() string { return d.server.MySQLDSN(d.name) }

func (d *database) exec(statements ...string) {
	d.Helper()
	for _, statement := range statements {
		require.NoError(d, d.try(statement), statement)
	}
}

// fix runs a statement as an operator's fix by hand.
func (d *database) fix(statement string) error {
	conn := must(d.db.Conn(d.Context()))
	defer func() { require.NoError(d, conn.Close()) }()
	_, err := conn.ExecContext(d.Context(), `SET @sharding_maintenance = 1;`+statement)
	must(conn.ExecContext(d.Context(), `SET @sharding_maintenance = NULL`))
	return err
}

func (d *database) try(statement string) error {
	_, err := d.db.ExecContext(d.Context(), statement)
	return err
}

func (d *database) setup(tables ...mysql.Table) *database {
	d.Helper()
	require.NoError(d, mysql.Setup(d.Context(), d.db, tables...))
	return d
}

// rows returns a query's rows as text, sorted.
func (d *database) rows(query string) (lines []string) {
	d.Helper()
	rows, err := d.db.QueryContext(d.Context(), query)
	require.NoError(d, err, query)
	defer func() { require.NoError(d, rows.Close()) }()
	values := make([]any, len(must(rows.Columns())))
	for i := range values {
		values[i] = new(sql.NullString)
	}
	for rows.Next() {
		require.NoError(d, rows.Scan(values...))
		fields := make([]string, len(values))
		for i, value := range values {
			if fields[i] = "NULL"; value.(*sql.NullString).Valid {
				fields[i] = value.(*sql.NullString).String
			}
		}
		lines = append(lines, strings.Join(fields, " "))
	}
	require.NoError(d, rows.Err())
	slices.Sort(lines)
	return lines
}

func (d *database) value(query string) string { return strings.Join(d.rows(query), "\n") }

// A cluster is databases of one schema, named a, b and so on, and their mover.
type cluster struct {
	host
	a, b   *database
	nodes  map[string]*database
	topo   topology.Store
	mover  *migrate.Mover
	client *migrate.Client[*mysql.Tx]
}

const slotCount = 16

// cluster sets up two databases, gives every slot to the first, and adopts both.
func (h host) cluster(ddl string, tables ...mysql.Table) *cluster {
	h.Helper()
	return h.join(h.create(ddl).setup(tables...), h.create(ddl).setup(tables...)).init(layoutOf("a")).adopt()
}

func (c *cluster) adopt() *cluster {
	c.Helper()
	for _, d := range c.nodes {
		require.NoError(c, d.store.Adopt(c.Context(), must(must(c.topo.Load(c.Context())).Table())))
	}
	return c
}

func layoutOf(ids ...string) *sharding.Slots {
	return must(sharding.NewSlots(sharding.Nodes(ids...), sharding.WithSlotCount(slotCount), sharding.WithHash(sharding.XXHash)))
}

func (h host) join(nodes ...*database) *cluster {
	c := &cluster{host: h, a: nodes[0], b: nodes[min(1, len(nodes)-1)], nodes: map[string]*database{}, topo: topology.NewMemory()}
	for i, d := range nodes {
		c.nodes[string(rune('a'+i))] = d
	}
	c.mover = c.moverWith(func(d *database) migrate.Store { return d.store })
	return c
}

func (c *cluster) moverWith(open func(*database) migrate.Store) *migrate.Mover {
	return must(migrate.NewMover(c.topo, func(node sharding.Node) (migrate.Store, error) { return open(c.nodes[node.ID]), nil },
		migrate.Config{SlotsPerMove: 1 << 20, FreezeTimeout: time.Minute, CallTimeout: time.Minute}))
}

func (c *cluster) init(layout sharding.Rebalancer) *cluster {
	c.Helper()
	require.NoError(c, c.mover.InitLayout(c.Context(), layout))
	follower := must(topology.NewFollower(c.Context(), c.topo, topology.FollowerConfig[*mysql.Store]{
		Open: func(node sharding.Node) (*mysql.Store, error) { return c.nodes[node.ID].store, nil },
	}))
	c.Cleanup(follower.Close)
	c.client = migrate.NewClient[*mysql.Tx](follower)
	return c
}

func (c *cluster) layout() sharding.Rebalancer { return must(c.topo.Load(c.Context())).Layout }

func (c *cluster) plan(ids ...string) *sharding.Plan {
	return must(c.layout().Rebalance(sharding.Nodes(ids...)))
}

func (c *cluster) moveTo(ids ...string) error { return c.mover.Run(c.Context(), c.plan(ids...)) }

// moveWhile moves everything to b, and calls meanwhile once the first copy has been read.
func (c *cluster) moveWhile(meanwhile func()) error {
	var once sync.Once
	return c.moverWith(func(d *database) migrate.Store {
		if d != c.a {
			return d.store
		}
		return afterExport{d.store, func() { once.Do(meanwhile) }}
	}).Run(c.Context(), c.plan("b"))
}

type afterExport struct {
	*mysql.Store
	then func()
}

func (s afterExport) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		for batch, err := range s.Store.Export(ctx, scope) {
			if !yield(batch, err) {
				return
			}
		}
		s.then()
	}
}

// try runs statements as one guarded call.
func (c *cluster) try(key string, statements ...string) error {
	return c.client.Do(c.Context(), key, func(tx *mysql.Tx) error {
		for _, statement := range statements {
			if _, err := tx.ExecContext(c.Context(), statement); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *cluster) do(key string, statements ...string) {
	c.Helper()
	require.NoError(c, c.try(key, statements...))
}

// await waits for something that another connection is to do.
func (h host) await(what string, done func() bool) {
	h.Helper()
	for deadline := time.Now().Add(40 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(h, time.Now().Before(deadline), "waiting for %s", what)
	}
}

// running reports whether a statement that starts so is under way in the database.
func (d *database) running(start string) func() bool {
	return func() bool {
		return d.value(`SELECT count(*) FROM information_schema.PROCESSLIST WHERE DB IN (database(), concat(database(), '_sharding_key')) AND INFO LIKE '`+start+`%'`) != "0"
	}
}

func background(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func (c *cluster) everySlot() migrate.Scope {
	layout := c.layout().(*sharding.Slots)
	scope := migrate.Scope{Keyspace: layout}
	for slot := range layout.Len() {
		scope.Slots = append(scope.Slots, slot)
	}
	return scope
}

func (c *cluster) advance(d *database, epoch uint64, state migrate.State) {
	c.Helper()
	require.NoError(c, d.store.Advance(c.Context(), c.everySlot(), migrate.Fence{Epoch: epoch, State: state}))
}

// details returns the problems that stop a move, as text.
func details(problems []migrate.Problem) string {
	var lines []string
	for _, p := range problems {
		if !p.Warning {
			lines = append(lines, p.String())
		}
	}
	return strings.Join(lines, "\n")
}

const notes = `CREATE TABLE notes (org bigint, id int, body varchar(100), PRIMARY KEY (org, id))`

var notesByOrg = mysql.Table{Name: "notes", Key: "org"}

func byOrg(names ...string) (tables []mysql.Table) {
	for _, name := range names {
		tables = append(tables, mysql.Table{Name: name, Key: "org"})
	}
	return tables
}

// byOrgWithOwnIDs is for tables whose tests keep the column id distinct.
func byOrgWithOwnIDs(names ...string) []mysql.Table {
	tables := byOrg(names...)
	for i := range tables {
		tables[i].Distinct = []string{"id"}
	}
	return tables
}

func TestConformance(t *testing.T) {
	onBoth(t, func(h host) {
		migratetest.Run(h.T, migratetest.Config[*mysql.Store, *mysql.Tx]{
			Expect: []migratetest.Ability{
				migratetest.Versioned, migratetest.Stamper, migratetest.Replicated, migratetest.Evictor, migratetest.Patcher, migratetest.Cutter, migratetest.Inspector, migratetest.Measurer,
			},
			Open: func(t *testing.T) *mysql.Store {
				return host{t, h.flavour, h.server}.create(`CREATE TABLE items (k varchar(200) COLLATE utf8mb4_bin PRIMARY KEY, v text NOT NULL)`).
					setup(mysql.Table{Name: "items", Key: "k"}).store
			},
			Put: func(ctx context.Context, tx *mysql.Tx, key, value string) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO items VALUES (?, ?) ON DUPLICATE KEY UPDATE v = VALUES(v)`, key, value)
				return err
			},
			Get: func(ctx context.Context, tx *mysql.Tx, key string) (value string, ok bool, err error) {
				err = tx.QueryRowContext(ctx, `SELECT v FROM items WHERE k = ?`, key).Scan(&value)
				if errors.Is(err, sql.ErrNoRows) {
					return "", false, nil
				}
				return value, err == nil, err
			},
			Delete: func(ctx context.Context, tx *mysql.Tx, key string) error {
				_, err := tx.ExecContext(ctx, `DELETE FROM items WHERE k = ?`, key)
				return err
			},
			List: func(ctx context.Context, tx *mysql.Tx, _ []int) (keys []string, err error) {
				rows, err := tx.QueryContext(ctx, `SELECT k FROM items`)
				for err == nil && rows.Next() {
					keys = append(keys, "")
					err = rows.Scan(&keys[len(keys)-1])
				}
				return keys, err
			},
		})
	})
}
