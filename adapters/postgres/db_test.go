package postgres_test

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

const selectValue = `SELECT value FROM items WHERE key = $1`

// unwatched is a topology whose followers learn of a move only from a refusal.
type unwatched struct{ topology.Store }

func (unwatched) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(func(topology.Document, error) bool) { <-ctx.Done() }
}

// sqlCalls are the kinds of call that the driver guards, each returning the value of the key "k".
var sqlCalls = map[string]func(context.Context, *sql.DB) (string, error){
	"query": func(ctx context.Context, db *sql.DB) (string, error) {
		return scalar[string](ctx, db, selectValue, "k")
	},
	"read-only query": func(ctx context.Context, db *sql.DB) (string, error) {
		return scalar[string](shardsql.WithReadOnly(ctx), db, selectValue, "k")
	},
	"simple statement": func(ctx context.Context, db *sql.DB) (string, error) {
		_, err := db.ExecContext(ctx, `SELECT 1 / count(*) FROM items`)
		return "v", err
	},
	"transaction":              inTransaction(nil),
	"serializable transaction": inTransaction(&sql.TxOptions{Isolation: sql.LevelSerializable, ReadOnly: true}),
	"snapshot":                 inTransaction(&sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}),
}

func inTransaction(opts *sql.TxOptions) func(context.Context, *sql.DB) (string, error) {
	return func(ctx context.Context, db *sql.DB) (string, error) {
		tx, err := db.BeginTx(ctx, opts)
		if err != nil {
			return "", err
		}
		defer func() { _ = tx.Rollback() }()
		return scalar[string](ctx, tx, selectValue, "k")
	}
}

func (s *Suite) TestEveryKindOfCallIsGuarded() {
	c := newSQLCluster(s.T(), s.server, 2, itemsDDL, items)
	must(c.open(postgres.DBConfig{}).ExecContext(c.as("k"), upsert, "k", "v"))
	c.topo = unwatched{c.topo}
	stale := map[string]*sql.DB{}
	for name, read := range sqlCalls {
		stale[name] = c.open(postgres.DBConfig{})
		s.Equal("v", must(read(c.as("k"), stale[name])), name)
	}
	c.spread(c.nodes[1])
	for name, read := range sqlCalls {
		value, err := read(c.as("k"), stale[name])
		s.NoError(err, name)
		s.Equal("v", value, name)
	}

	c.fence("b", "k", 100, migrate.Frozen)
	for name, read := range sqlCalls {
		ctx, cancel := context.WithTimeout(c.as("k"), 30*time.Millisecond)
		_, err := read(ctx, stale[name])
		cancel()
		s.ErrorIs(err, context.DeadlineExceeded, name)
	}

	must(c.pools["b"].Exec(s.T().Context(), `DELETE FROM sharding.fences`))
	for name, read := range sqlCalls {
		ctx, cancel := context.WithTimeout(c.as("k"), 100*time.Millisecond)
		_, err := read(ctx, stale[name])
		cancel()
		s.ErrorIs(err, context.DeadlineExceeded, name)
	}
}

func (s *Suite) TestTheDriverKeepsWritesInsideTheGuard() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL, items)
	db, ctx := c.open(postgres.DBConfig{MaxConns: 1}), c.as("k")

	_, err := db.ExecContext(ctx, upsert, "other", "v")
	s.ErrorIs(err, migrate.ErrWrongSlot)
	_, err = scalar[string](ctx, db, upsert+` RETURNING key`, "other", "v")
	s.ErrorIs(err, migrate.ErrWrongSlot)
	for _, key := range []string{"a\x00", "\xff"} {
		_, err = db.ExecContext(c.as(key), `SELECT`)
		s.ErrorIs(err, migrate.ErrInvalid)
	}

	var failure *pgconn.PgError
	_, err = db.ExecContext(shardsql.WithReadOnly(ctx), upsert, "k", "v")
	s.Require().ErrorAs(err, &failure)
	s.Equal("25006", failure.Code)

	_, err = db.ExecContext(ctx, `BEGIN; INSERT INTO items VALUES ('k', 'v')`)
	s.ErrorContains(err, "use BeginTx")
	_, err = scalar[string](ctx, db, `BEGIN`)
	s.ErrorContains(err, "use BeginTx")
	tx := must(db.BeginTx(ctx, nil))
	must(tx.Exec(`ROLLBACK`))
	_, err = tx.Exec(upsert, "k", "v")
	s.ErrorContains(err, "ended as SQL")
	s.Error(tx.Commit())

	_, err = db.ExecContext(ctx, `DO $$ BEGIN RAISE SQLSTATE 'SH001'; END $$`)
	s.NotErrorIs(err, migrate.ErrFenced, "the statement had begun")
	s.ErrorAs(err, &failure)
	s.Equal("0", must(scalar[string](ctx, db, count)))

	const awkward = `'); DROP TABLE items; \' $2 é`
	must(db.ExecContext(c.as(awkward), `INSERT INTO items VALUES ($q$`+awkward+`$q$, 'v')`))
	s.Equal("v", must(scalar[string](c.as(awkward), db, selectValue, awkward)))
}

func (s *Suite) TestAStatementNeverRunsTwice() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL+`; CREATE SEQUENCE runs`, items)
	db, ctx := c.open(postgres.DBConfig{}), c.as("k")
	const fatal = `SELECT nextval('runs'), set_config('role', 'none', true), pg_terminate_backend(pg_backend_pid()), pg_sleep($1)`
	_, err := db.ExecContext(ctx, fatal, 60)
	s.ErrorIs(err, migrate.ErrUnreachable)
	_, err = scalar[int](ctx, db, fatal, 60)
	s.ErrorIs(err, migrate.ErrUnreachable)
	s.Equal(3, must(scalar[int](ctx, db, `SELECT nextval('runs')`)))

	// A transaction on a connection that died while idle has lost nothing.
	must(c.pools["a"].Exec(ctx, `SELECT pg_terminate_backend($1, 60000)`, must(scalar[int](ctx, db, `SELECT pg_backend_pid()`))))
	s.NoError(must(db.BeginTx(ctx, nil)).Commit())
}

func (s *Suite) TestAStatementHoldsUpAFreezeUnlessItOnlyReads() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL, items)
	db := c.open(postgres.DBConfig{})
	const endless = `SELECT generate_series(1, 1e15::bigint)`
	scope := migrate.Scope{Keyspace: c.layout(), Slots: []int{c.layout().Slot("k")}}

	ctx, cancel := context.WithCancel(c.as("k"))
	must(db.QueryContext(ctx, endless))
	brief, stop := context.WithTimeout(ctx, 100*time.Millisecond)
	defer stop()
	s.ErrorIs(c.stores["a"].Advance(brief, scope, migrate.Fence{Epoch: 5, State: migrate.Tracking}), context.DeadlineExceeded)
	cancel()

	ctx, cancel = context.WithCancel(shardsql.WithReadOnly(c.as("k")))
	defer cancel()
	must(db.QueryContext(ctx, endless))
	c.fence("a", "k", 5, migrate.Frozen)
}

func (s *Suite) TestReadOnlyStatementsAreSnapshotsAndLeaveOthersAlone() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL, items)
	const show = `SELECT current_setting('transaction_isolation') || ' ' || current_setting('transaction_read_only')`
	bouncer := s.server.PgBouncer(s.T(), "transaction", 1)
	for _, url := range []string{c.dsn(c.nodes[0]), bouncer.PostgresURL(c.nodes[0].Addr) + "&default_query_exec_mode=exec"} {
		db, reading := c.open(postgres.DBConfig{DSN: func(sharding.Node) string { return url }}), shardsql.WithReadOnly(c.as("k"))
		for range 2 {
			s.Equal("repeatable read on", must(scalar[string](reading, db, show)))
			s.Equal("read committed off", must(scalar[string](c.as("k"), db, show)))
			must(db.ExecContext(reading, `RESET ALL`))
		}
	}
}

func (s *Suite) TestMeasureFindsTheDriversBusiestKey() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL, items)
	db := c.open(postgres.DBConfig{})
	must(db.ExecContext(c.as("busy"), upsert, "busy", "v"))
	for range 70 {
		must(scalar[string](shardsql.WithReadOnly(c.as("busy")), db, count))
	}
	usage := must(c.stores["a"].Measure(s.T().Context(), migrate.Scope{Keyspace: c.layout(), Slots: []int{c.layout().Slot("busy")}}, 1))
	s.Require().Len(usage.Busiest, 1)
	s.Equal("busy", usage.Busiest[0].Key)
}

func (s *Suite) TestAConnKeepsItsSession() {
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL, items)
	conn, ctx := must(c.open(postgres.DBConfig{}).Conn(s.T().Context())), c.as("k")
	must(conn.ExecContext(ctx, `SET application_name = 'mine'`))
	s.Equal("mine", must(scalar[string](ctx, conn, `SHOW application_name`)))
	must(conn.ExecContext(ctx, `DEALLOCATE ALL`))
	_, err := conn.ExecContext(ctx, upsert, "k", "v")
	s.Error(err, "as with pgx's own statements, it fails once")
	must(conn.ExecContext(ctx, upsert, "k", "v"))
	s.NoError(conn.Close())
}
