package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/stretchr/testify/suite"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/migrate/migratetest"
	"github.com/sharding/sharding/topology"
)

// The tests share one server, with a database for each store.
type Suite struct {
	suite.Suite
	server         *testserver.Server
	admin          *pgxpool.Pool
	created, inUse int             // emptying a database is much quicker than making one
	layout         *sharding.Slots // every slot on node "a"
}

func TestPostgres(t *testing.T) { suite.Run(t, new(Suite)) }

func (s *Suite) SetupSuite() {
	s.server = testserver.Postgres(s.T(), "fsync=off", "max_prepared_transactions=1")
	s.admin = connect(s.T(), s.server.PostgresURL("postgres"))
	var err error
	s.layout, err = sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(16), sharding.WithHashTags())
	s.Require().NoError(err)
}

const itemsDDL = `CREATE TABLE items (key text PRIMARY KEY, value text NOT NULL)`

var (
	items  = postgres.Table{Name: "items", Key: "key"}
	tagged = postgres.Table{Name: "items", Key: "key", HashTags: true}
	lax    = postgres.Config{SkipDurabilityCheck: true}
)

const (
	upsert = `INSERT INTO items (key, value) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = excluded.value`
	count  = `SELECT count(*)::text FROM items`
)

func (s *Suite) TestConformance() {
	migratetest.Run(s.T(), migratetest.Config[*postgres.Store, *postgres.Tx]{
		Expect: []migratetest.Ability{
			migratetest.Versioned, migratetest.Stamper, migratetest.Replicated, migratetest.Evictor, migratetest.Patcher, migratetest.Cutter, migratetest.Inspector, migratetest.Measurer,
		},
		Open: func(t *testing.T) *postgres.Store { return s.database(t, itemsDDL).setup(items).store },
		Put: func(ctx context.Context, tx *postgres.Tx, key, value string) error {
			_, err := tx.Exec(ctx, upsert, key, value)
			return err
		},
		Get: func(ctx context.Context, tx *postgres.Tx, key string) (value string, ok bool, err error) {
			err = tx.QueryRow(ctx, `SELECT value FROM items WHERE key = $1`, key).Scan(&value)
			if errors.Is(err, pgx.ErrNoRows) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		Delete: func(ctx context.Context, tx *postgres.Tx, key string) error {
			_, err := tx.ExecCommit(ctx, `DELETE FROM items WHERE key = $1`, key)
			return err
		},
		List: func(ctx context.Context, tx *postgres.Tx, _ []int) ([]string, error) {
			rows, _ := tx.Query(ctx, `SELECT key FROM items`)
			return pgx.CollectRows(rows, pgx.RowTo[string])
		},
	})
}

func connect(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// A database fails the test on any error that its methods do not return.
type database struct {
	t      *testing.T
	url    string
	layout *sharding.Slots
	pool   *pgxpool.Pool
	store  *postgres.Store // nil before setup
}

func (s *Suite) database(t *testing.T, ddl string) *database {
	t.Helper()
	name := fmt.Sprint("db", s.inUse)
	if s.inUse == s.created {
		must(s.admin.Exec(t.Context(), `CREATE DATABASE `+name))
		s.created++
	}
	s.inUse++
	t.Cleanup(func() { s.inUse-- })
	d := &database{t: t, url: s.server.PostgresURL(name), layout: s.layout}
	d.pool = connect(t, d.url)
	d.exec(`DROP SCHEMA ` + d.text(`SELECT string_agg(oid::regnamespace::text, ', ') FROM pg_namespace
		WHERE nspname !~ '^(pg_|information_schema)'`) + ` CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC`)
	d.exec(d.text(`SELECT coalesce('DROP PUBLICATION ' || string_agg(pubname, ', '), '') FROM pg_publication`))
	d.exec(ddl)
	return d
}

// serving returns a database that is set up and serves every slot.
func (s *Suite) serving(ddl string, tables ...postgres.Table) *database {
	d := s.database(s.T(), ddl).setup(tables...)
	d.advance(1, migrate.Serving)
	return d
}

func (d *database) setup(tables ...postgres.Table) *database {
	d.t.Helper()
	require.NoError(d.t, postgres.Setup(d.t.Context(), d.pool, tables...))
	return d.with("")
}

// with returns the same database, reached with more connection parameters.
func (d *database) with(parameters string) *database {
	d.t.Helper()
	other := *d
	if parameters != "" {
		other.pool = connect(d.t, d.url+"&"+parameters)
	}
	var err error
	other.store, err = postgres.NewStore(d.t.Context(), other.pool, lax)
	require.NoError(d.t, err)
	return &other
}

func (d *database) exec(sql string, args ...any) {
	d.t.Helper()
	_, err := d.pool.Exec(d.t.Context(), sql, args...)
	require.NoError(d.t, err)
}

// fix makes a change as a person would by hand.
func (d *database) fix(sql string) {
	d.t.Helper()
	d.exec(`SET LOCAL sharding.maintenance = on; ` + sql)
}

// plant makes one as a mover would, which no trigger judges.
func (d *database) plant(sql string) {
	d.t.Helper()
	d.exec(`SET LOCAL sharding.call = 'm'; ` + sql)
}

func (d *database) text(sql string, args ...any) (result string) {
	d.t.Helper()
	require.NoError(d.t, d.pool.QueryRow(d.t.Context(), sql, args...).Scan(&result))
	return result
}

func (d *database) all() migrate.Scope {
	scope := migrate.Scope{Keyspace: d.layout}
	for slot := range d.layout.Len() {
		scope.Slots = append(scope.Slots, slot)
	}
	return scope
}

func (d *database) advance(epoch uint64, state migrate.State) {
	d.t.Helper()
	require.NoError(d.t, d.store.Advance(d.t.Context(), d.all(), migrate.Fence{Epoch: epoch, State: state}))
}

func (d *database) do(key string, fn func(*postgres.Tx) error) error {
	return d.store.Do(d.t.Context(), migrate.Call{Keyspace: d.layout, Slot: d.layout.Slot(key), Key: key}, fn)
}

func (d *database) tryWrite(key, sql string, args ...any) error {
	return d.do(key, func(tx *postgres.Tx) error {
		_, err := tx.Exec(d.t.Context(), sql, args...)
		return err
	})
}

func (d *database) write(key, sql string, args ...any) {
	d.t.Helper()
	require.NoError(d.t, d.tryWrite(key, sql, args...))
}

func (d *database) tryRead(key, sql string, args ...any) (result string, err error) {
	err = d.do(key, func(tx *postgres.Tx) error { return tx.QueryRow(d.t.Context(), sql, args...).Scan(&result) })
	return result, err
}

func (d *database) read(key, sql string, args ...any) string {
	d.t.Helper()
	result, err := d.tryRead(key, sql, args...)
	require.NoError(d.t, err)
	return result
}

// hold leaves a guarded write open, and returns the function that commits it.
func (d *database) hold(key, value string) (commit func()) {
	d.t.Helper()
	written, ended := make(chan error), make(chan error, 1)
	held, release := context.WithCancel(d.t.Context())
	go func() {
		ended <- d.do(key, func(tx *postgres.Tx) error {
			_, err := tx.Exec(held, upsert, key, value)
			written <- err
			<-held.Done()
			return err
		})
	}()
	require.NoError(d.t, <-written)
	return func() {
		release()
		require.NoError(d.t, <-ended)
	}
}

// awaitBlocked returns once a call waits for a lock, and fails if it ends instead.
func (d *database) awaitBlocked(ended chan error) {
	d.t.Helper()
	for d.text(`SELECT count(*)::text FROM pg_locks WHERE NOT granted`) == "0" {
		require.Empty(d.t, ended, "it waited for no lock")
	}
}

func (d *database) marks(epoch uint64) (marks []migrate.Mark, keys []string) {
	d.t.Helper()
	marks, err := d.store.Marks(d.t.Context(), d.all(), epoch, 100)
	require.NoError(d.t, err)
	for _, mark := range marks {
		keys = append(keys, mark.Key)
	}
	return marks, keys
}

// moveTo has a mover take every slot from d, which serves them, to the target.
// meanwhile, if not nil, runs once when the first rows have been copied.
func (d *database) moveTo(target *database, meanwhile func()) error {
	d.t.Helper()
	topo := topology.NewMemory()
	require.NoError(d.t, topo.CompareAndSwap(d.t.Context(), topology.Document{Version: 1, Layout: d.layout, Fencing: &topology.Fencing{}}))
	stores := map[string]*postgres.Store{"a": d.store, "b": target.store}
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (*postgres.Store, error) { return stores[node.ID], nil },
		migrate.Config{CompareKeys: true, Progress: func(p migrate.Progress) {
			if p.Rows > 0 && meanwhile != nil {
				meanwhile()
				meanwhile = nil
			}
		}})
	require.NoError(d.t, err)
	require.NoError(d.t, mover.Init(d.t.Context(), d.layout))
	plan, err := d.layout.Rebalance(sharding.Nodes("b"))
	require.NoError(d.t, err)
	return mover.Run(d.t.Context(), plan)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
