package postgres_test

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

const logDDL = itemsDDL + `; CREATE TABLE log (key text, op text)`

var logged = []postgres.Table{tagged, {Name: "log", Key: "key"}}

// fillLog writes more than one batch of items, which are copied before the log.
func (d *database) fillLog() {
	d.write("k", `INSERT INTO items SELECT '{k}' || i, repeat('x', 1000) FROM generate_series(1, 1200) i;
		INSERT INTO log SELECT 'k', i FROM generate_series(1, 1000) i`)
}

const logCounts = `SELECT concat_ws(' ', (SELECT count(*) FROM items), (SELECT count(*) FROM log))`

func (s *Suite) TestSchemaChangeAbortsAMove() {
	for name, c := range map[string]struct {
		when   moment
		target bool
		ddl    string
	}{
		"rewrite behind the copy":  {when: whileCopying, ddl: `ALTER TABLE log ALTER op TYPE varchar(200)`},
		"column on the source":     {when: beforeFreeze, ddl: `ALTER TABLE log ADD extra int DEFAULT 1`},
		"column off the target":    {when: beforeFreeze, target: true, ddl: `ALTER TABLE log DROP op`},
		"triggers off for a while": {when: beforeFreeze, ddl: `ALTER TABLE log DISABLE TRIGGER sharding_strict; UPDATE log SET op = ''; ALTER TABLE log ENABLE ALWAYS TRIGGER sharding_strict`},
	} {
		s.Run(name, func() {
			p := s.pair(logDDL, logged...)
			p.a.fillLog()
			// The copy stands still until the change is made, so it must give way.
			err := p.at(c.when, func() { map[bool]*database{false: p.a, true: p.b}[c.target].exec(c.ddl) }).move()
			s.ErrorIs(err, migrate.ErrSchemaChanged)
			s.Equal("1200 1000", p.a.text(logCounts))
			s.Equal("0 0", p.b.text(logCounts))
		})
	}
}

func (s *Suite) TestMaintenanceDoesNotAbortAMove() {
	p := s.pair(logDDL, logged...)
	p.a.fillLog()
	p.at(beforeFreeze, func() {
		for _, d := range []*database{p.a, p.b} {
			d.exec(`VACUUM (FREEZE, ANALYZE) items, log`)
			d.exec(`CREATE TABLE unrelated (n int)`)
			d.setup(logged...)
		}
	}).requireFaithfulMove("items", "log")
}

func (s *Suite) TestRewriteBeforeTheCopysLockIsNoticed() {
	ctx, d := s.T().Context(), s.serving(logDDL, logged...)
	d.fillLog()
	exported := make(chan error, 1)
	s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		must(tx.Exec(ctx, `ALTER TABLE log ALTER op TYPE varchar(200)`))
		go func() {
			var failure error
			for _, err := range d.store.Export(ctx, d.all()) {
				failure = err
			}
			exported <- failure
		}()
		d.awaitBlocked(exported)
		return nil
	}))
	s.ErrorIs(<-exported, migrate.ErrSchemaChanged)
}

// A silentConn swallows all that follows the start of a COPY's data.
type silentConn struct {
	net.Conn
	silent *atomic.Bool
}

func (c silentConn) Write(p []byte) (int, error) {
	const copyData = 'd'
	if p[0] == copyData {
		c.silent.Store(true)
	}
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (s *Suite) TestRecoveryEndsWhatAPausedMoverHolds() {
	ctx, p := s.T().Context(), s.pair(logDDL, logged...)
	p.a.write("k", `INSERT INTO items SELECT '{k}' || i, repeat('x', 10000) FROM generate_series(1, 600) i`)
	var silent atomic.Bool
	cfg := p.b.pool.Config()
	cfg.ConnConfig.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		return silentConn{conn, &silent}, nil
	}
	cutOff := *p.b
	cutOff.pool = must(pgxpool.NewWithConfig(ctx, cfg))
	defer cutOff.pool.Close()
	paused := &pair{t: s.T(), a: p.a, b: cutOff.with(""), topo: p.topo}

	running, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- paused.mover().Run(running, p.plan()) }()
	s.Require().Eventually(silent.Load, patience, tick)

	bystander := must(p.a.pool.Begin(ctx))
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.NoError(p.mover().Recover(limited))
	s.NoError(bystander.Commit(ctx))
	s.Eventually(func() bool {
		return p.a.text(`SELECT count(*)::text FROM pg_locks WHERE relation = 'items'::regclass`) == "0"
	}, patience, tick, "the snapshot is still held")

	stop()
	silent.Store(false)
	s.Error(<-ended)
	s.Equal("600 0", p.a.text(logCounts))
}

func (s *Suite) TestFreezeNamesTheProcessAtFault() {
	p := s.pair(itemsDDL, items)
	p.cfg.FreezeTimeout = time.Second
	commit := p.a.with("application_name=report").hold("k", "v")
	defer commit()
	err := p.move()
	s.ErrorIs(err, migrate.ErrFreezeTimeout)
	pid := p.a.text(`SELECT pid::text FROM pg_stat_activity WHERE application_name = 'report' AND xact_start IS NOT NULL`)
	s.ErrorContains(err, fmt.Sprintf("process %s (role postgres, application 'report') in slot %d", pid, s.layout.Slot("k")))
}

func (s *Suite) TestRolesTimeLimitsDoNotEndACopy() {
	d := s.serving(logDDL, logged...)
	d.fillLog()
	limits := "statement_timeout=1s&idle_in_transaction_session_timeout=1s"
	if d.text(`SHOW server_version_num`) >= "170000" {
		limits += "&transaction_timeout=1s"
	}
	pause := 1.1
	for _, err := range d.with(limits).store.Export(s.T().Context(), d.all()) {
		s.Require().NoError(err)
		d.exec(`SELECT pg_sleep($1)`, pause)
		pause = 0
	}
}

// alone returns the database "postgres" of a server that the test may harm.
func (s *Suite) alone(server *testserver.Server) *database {
	d := &database{t: s.T(), url: server.PostgresURL("postgres"), layout: s.layout}
	d.pool = connect(s.T(), d.url)
	d.exec(itemsDDL)
	return d.setup(items)
}

func requireProblem(t *testing.T, p *pair, kind migrate.ProblemKind) {
	t.Helper()
	problems := must(p.mover().Check(t.Context(), nil))
	for _, problem := range problems {
		if problem.Kind == kind && problem.Cure != "" {
			return
		}
	}
	require.Failf(t, "Check missed it", "%s is not among %v", kind, problems)
}

func (s *Suite) TestNodeThatForgets() {
	server := testserver.Postgres(s.T(), "fsync=off")
	p := newPair(s.database(s.T(), itemsDDL).setup(items), s.alone(server), s.layout)
	p.a.write("k", upsert, "k", "v")
	var lost testserver.Backup
	err := p.at(beforeSeal, func() { lost = server.RestartEmpty() }).move()
	s.ErrorIs(err, migrate.ErrUnprepared)
	p.a.write("k", `UPDATE items SET value = 'w'`)
	s.Equal("w", p.a.text(`SELECT value FROM items`))

	server.Restore(lost)
	p.b.pool.Reset()
	s.Require().NoError(p.move())
	s.Equal("w", p.b.text(`SELECT value FROM items`))

	server.Restore(lost)
	p.b.pool.Reset()
	requireProblem(s.T(), p, migrate.KindRewound)
	s.ErrorIs(p.b.tryWrite("k", count), migrate.ErrFenced)
}

func (s *Suite) TestNodeThatIsDown() {
	ctx, server := s.T().Context(), testserver.Postgres(s.T(), "fsync=off")
	d := s.alone(server)
	d.advance(1, migrate.Serving)
	s.Equal(net.ErrClosed, d.do("k", func(*postgres.Tx) error { return net.ErrClosed }), "the caller's own")
	s.ErrorIs(d.do("k", func(tx *postgres.Tx) error {
		must(tx.Exec(ctx, upsert, "k", "v"))
		server.Stop()
		return second(tx.Exec(ctx, count))
	}), migrate.ErrUnreachable)

	s.ErrorIs(second(postgres.NewStore(ctx, d.pool, lax)), migrate.ErrUnreachable)
	d.store = must(postgres.NewStore(ctx, d.pool, postgres.Config{SkipDurabilityCheck: true, Lazy: true}))
	strict := must(postgres.NewStore(ctx, d.pool, postgres.Config{Lazy: true}))
	s.ErrorIs(d.tryWrite("k", count), migrate.ErrUnreachable)
	s.ErrorIs(second(d.store.Fences(ctx, s.layout)), migrate.ErrUnreachable)

	server.Restart()
	d.write("k", upsert, "k", "v")
	s.ErrorIs(second(strict.Fences(ctx, s.layout)), postgres.ErrSettings)

	d.exec(`DROP SCHEMA sharding CASCADE`)
	s.ErrorIs(d.tryWrite("k", count), migrate.ErrUnprepared)
	s.ErrorIs(second(d.store.Stamp(ctx, true)), migrate.ErrUnprepared)
	s.ErrorIs(second(postgres.NewStore(ctx, connect(s.T(), server.PostgresURL("missing")), lax)), migrate.ErrUnprepared)
}

func (s *Suite) TestStandbys() {
	ctx, primary := s.T().Context(), testserver.Postgres(s.T(), "fsync=off")
	p := newPair(s.alone(primary), s.database(s.T(), itemsDDL).setup(items), s.layout)
	p.cfg.StandbyTimeout = 300 * time.Millisecond
	p.a.write("k", upsert, "k", "v")
	standby := primary.PostgresStandby(s.T(), "fsync=off")
	connected := func(n string) func() bool {
		return func() bool {
			return p.a.text(`SELECT count(*)::text FROM pg_stat_replication WHERE state = 'streaming'`) == n
		}
	}
	s.Require().Eventually(connected("1"), patience, tick)
	s.NoError(p.a.store.AwaitStandbys(ctx))
	s.NoError(second(p.a.store.StandbyLag(ctx)))

	_, blind := p.a.roles("blind", "items")
	s.ErrorContains(p.a.with("user="+blind).store.AwaitStandbys(ctx), "pg_read_all_stats")

	standby.Pause()
	err := p.move()
	s.ErrorIs(err, migrate.ErrStandby)
	s.ErrorContains(err, "'standby' at 127.0.0.1")
	standby.Resume()
	s.NoError(p.a.store.AwaitStandbys(ctx))
	s.Require().NoError(p.mover().Recover(ctx))
	s.NoError(p.a.store.AwaitStandbys(ctx))

	standby.Stop()
	s.Require().Eventually(connected("0"), patience, tick)
	p.a.exec(`SELECT pg_create_physical_replication_slot('away', true)`)
	s.ErrorContains(p.move(), "slot away")
	p.a.exec(`SELECT pg_drop_replication_slot('away')`)
	s.Require().NoError(p.mover().Run(ctx, must(s.layout.Rebalance(sharding.Nodes("a", "b")))))

	primary.Stop()
	standby.Restart()
	standby.Promote()
	p.a.url = standby.PostgresURL("postgres")
	p.a = p.a.with("application_name=promoted")
	requireProblem(s.T(), p, migrate.KindTwoOwners)
	s.ErrorIs(p.move(), migrate.ErrUnprepared)
}

func (s *Suite) TestAnArchiverIsNoStandby() {
	server := testserver.Postgres(s.T(), "fsync=off")
	d := s.alone(server)
	d.advance(1, migrate.Serving)
	archiver := exec.Command("pg_receivewal", "--directory="+s.T().TempDir(), "--status-interval=1", "--dbname="+d.url+"&application_name=archive")
	s.Require().NoError(archiver.Start())
	defer func() { _, _ = archiver.Process.Kill(), archiver.Wait() }()
	s.Require().Eventually(func() bool { return d.text(`SELECT count(write_lsn)::text FROM pg_stat_replication`) == "1" }, patience, tick)
	d.write("k", upsert, "k", "v")
	ctx, cancel := context.WithTimeout(s.T().Context(), patience)
	defer cancel()
	s.NoError(d.store.AwaitStandbys(ctx))
}

func (s *Suite) TestRepeatedAdvanceWaitsForSynchronousStandby() {
	server := testserver.Postgres(s.T(), "fsync=off", "synchronous_standby_names=absent", "synchronous_commit=local")
	d := s.alone(server)
	d.advance(1, migrate.Serving)
	synchronous := d.with("synchronous_commit=on")
	for range 2 {
		ctx, cancel := context.WithCancel(s.T().Context())
		ended := make(chan error, 1)
		go func() { ended <- synchronous.store.Advance(ctx, d.all(), migrate.Fence{Epoch: 2, State: migrate.Gone}) }()
		const waiting = ` FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
		for d.text(`SELECT count(*)::text`+waiting) == "0" {
			s.Require().Empty(ended, "it did not wait")
		}
		cancel()
		s.Error(<-ended)
		s.Require().Eventually(func() bool { return d.text(`SELECT count(pg_terminate_backend(pid))::text`+waiting) == "0" }, patience, tick)
		s.Equal(migrate.Gone, must(d.store.Fences(s.T().Context(), s.layout))[0].State)
	}
}

func (s *Suite) TestMovedRowsHaveAnOriginOfTheirOwn() {
	server := testserver.Postgres(s.T(), "fsync=off", "wal_level=logical")
	a := s.alone(server)
	a.exec(`CREATE DATABASE b`)
	b := &database{t: s.T(), url: server.PostgresURL("b"), layout: s.layout, pool: connect(s.T(), server.PostgresURL("b"))}
	b.exec(itemsDDL)
	p := newPair(a, b.setup(items), s.layout)
	p.cfg.SlotsPerMove, p.cfg.Concurrency = 2, 8
	for _, d := range []*database{a, b} {
		d.exec(`SELECT pg_create_logical_replication_slot(current_database(), 'test_decoding')`)
	}
	for i := range 20 {
		a.write(fmt.Sprint(i), upsert, fmt.Sprint(i), "v")
	}
	s.Require().NoError(p.move())
	for range 8 { // on connections that the mover has used
		p.b.write("k", upsert, "k", "v")
	}
	const local = `SELECT string_agg(split_part(data, ' ', 3), '') FROM pg_logical_slot_get_changes(current_database(), NULL, NULL, 'only-local', '1')
		WHERE data LIKE 'table public.items:%'`
	s.Equal(strings.Repeat("INSERT:", 20), a.text(local))
	s.Equal("INSERT:"+strings.Repeat("UPDATE:", 7), b.text(local))
}
