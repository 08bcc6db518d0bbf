package postgres_test

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

func (d *database) advanceBriefly(epoch uint64, state migrate.State) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), 100*time.Millisecond)
	defer cancel()
	return d.store.Advance(ctx, d.all(), migrate.Fence{Epoch: epoch, State: state})
}

func (s *Suite) TestLongTransactionDelaysOnlyTheMover() {
	d := s.serving(itemsDDL, items)
	for i, isolation := range []string{"read%20committed", "repeatable%20read"} {
		epoch := uint64(i + 2)
		commit := d.with("default_transaction_isolation="+isolation).hold("{k}long", "v")
		for _, state := range []migrate.State{migrate.Tracking, migrate.Tracking, migrate.Frozen} {
			s.ErrorIs(d.advanceBriefly(epoch, state), context.DeadlineExceeded, state)
			d.write("{k}short", upsert, "{k}short", "v")
		}
		d.advance(epoch, migrate.Serving)
		commit()
	}
	s.Equal("2", d.text(count))
}

// The guard's statement takes its snapshot, and then is held up before its lock
// while the slot is frozen. It must not act on the fence in that snapshot.
func (s *Suite) TestGuardDoesNotTrustAnOldSnapshot() {
	ctx, d := s.T().Context(), s.serving(itemsDDL, items)
	for i, isolation := range []string{"read%20committed", "repeatable%20read", "serializable"} {
		d.advance(uint64(i+2), migrate.Tracking)
		writer := d.with("default_transaction_isolation=" + isolation)
		result := make(chan error, 1)
		s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
			must(tx.Exec(ctx, `SELECT pg_advisory_xact_lock(1936224868, $1)`, s.layout.Slot("k")))
			go func() { result <- writer.tryWrite("k", upsert, "k", "v") }()
			d.awaitBlocked(result)
			return second(tx.Exec(ctx, `UPDATE sharding.fences SET state = 'frozen', gate = NULL`))
		}))
		s.ErrorIs(<-result, migrate.ErrFenced, isolation)
	}
}

func (s *Suite) TestMarkThatCommitsLateSurvives() {
	d := s.serving(itemsDDL+`; ALTER TABLE items DROP CONSTRAINT items_pkey`, items)
	d.advance(2, migrate.Tracking)
	const insert = `INSERT INTO items VALUES ('k', 'v')`
	s.Require().NoError(d.do("k", func(early *postgres.Tx) error {
		must(early.Exec(s.T().Context(), insert))
		for range 20 {
			d.write("k", insert)
		}
		marks, _ := d.marks(2)
		s.Len(marks, 1)
		s.NoError(d.store.Unmark(s.T().Context(), d.all(), 2, marks))
		marks, _ = d.marks(2)
		s.Empty(marks, "one round clears a hot key")
		return nil
	}))
	_, keys := d.marks(2)
	s.Equal([]string{"k"}, keys)
}

func (s *Suite) TestOnlyChangesAreMarked() {
	d := s.serving(itemsDDL, items)
	d.advance(2, migrate.Tracking)
	d.write("read", count)
	d.write("undone", `SAVEPOINT s; INSERT INTO items VALUES ('undone', 'v'); ROLLBACK TO s`)
	d.write("redone", `SAVEPOINT s; INSERT INTO items VALUES ('redone', 'v'); ROLLBACK TO s; INSERT INTO items VALUES ('redone', 'v')`)
	_, keys := d.marks(2)
	s.Equal([]string{"redone"}, keys)
}

func (s *Suite) TestViewNeitherBlocksNorSeesAMove() {
	ctx, d := s.T().Context(), s.serving(itemsDDL, items)
	d.write("k", upsert, "k", "v")
	s.NoError(d.store.View(ctx, d.all(), func(tx *postgres.Tx) error {
		var before, after string
		s.NoError(tx.QueryRow(ctx, count).Scan(&before))
		s.NoError(d.moveTo(s.database(s.T(), itemsDDL).setup(items), nil))
		s.NoError(tx.QueryRow(ctx, count).Scan(&after))
		s.Equal([]string{"1", "1", "0"}, []string{before, after, d.text(count)})
		return nil
	}))
}

func (s *Suite) TestDurableServer() {
	t := s.T()
	server := testserver.Postgres(t)
	d := &database{t: t, url: server.PostgresURL("postgres"), layout: s.layout}
	d.pool = connect(t, d.url)
	d.exec(itemsDDL)
	d = d.setup(items)
	err := second(postgres.NewStore(t.Context(), connect(t, d.url+"&synchronous_commit=off"), postgres.Config{}))
	s.ErrorIs(err, postgres.ErrSettings)
	s.ErrorContains(err, "[synchronous_commit]")

	d.exec(`ALTER TABLE items SET UNLOGGED`)
	strict := must(postgres.NewStore(t.Context(), d.pool, postgres.Config{}))
	s.ErrorContains(strict.Advance(t.Context(), d.all(), migrate.Fence{Epoch: 2, State: migrate.Tracking}), "unlogged")
	d.exec(`ALTER TABLE items SET LOGGED`)

	d.advance(2, migrate.Tracking)
	d.write("k", upsert, "k", "v")
	d.advance(2, migrate.Frozen)
	server.Crash()
	server.Restart()
	d.pool.Reset()
	s.ErrorIs(d.tryWrite("k", upsert, "k", "w"), migrate.ErrFenced)
	_, keys := d.marks(2)
	s.Equal([]string{"k"}, keys)

	s.Require().NoError(os.WriteFile(filepath.Join(d.text(`SHOW data_directory`), "standby.signal"), nil, 0o644))
	server.Restart()
	d.pool.Reset()
	s.ErrorContains(second(postgres.NewStore(t.Context(), d.pool, lax)), "standby")
}

func (s *Suite) TestUnsafeServerIsRefused() {
	err := second(postgres.NewStore(s.T().Context(), s.serving(itemsDDL, items).pool, postgres.Config{}))
	s.ErrorIs(err, postgres.ErrSettings)
	s.ErrorContains(err, "[fsync]")

	latin := connect(s.T(), s.server.PostgresURL("postgres")+"&client_encoding=LATIN1")
	s.ErrorContains(second(postgres.NewStore(s.T().Context(), latin, lax)), "client_encoding is LATIN1")

	err = second(postgres.NewStore(s.T().Context(), s.admin, lax))
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, "call Setup")
}

func (s *Suite) TestAdvanceWaitsForAPreparedTransaction() {
	d := s.serving(itemsDDL, items)
	d.advance(2, migrate.Tracking)
	d.write("k", `INSERT INTO items VALUES ('k', 'v'); PREPARE TRANSACTION 'p'`)
	s.ErrorIs(d.advanceBriefly(2, migrate.Frozen), context.DeadlineExceeded)
	d.exec(`COMMIT PREPARED 'p'`)
	d.advance(2, migrate.Frozen)
	_, keys := d.marks(2)
	s.Equal([]string{"k"}, keys)
}

func (s *Suite) TestRollbackToASavepointKeepsTheGuard() {
	ctx, d := s.T().Context(), s.serving(itemsDDL, items)
	s.NoError(d.do("k", func(tx *postgres.Tx) error {
		s.Error(second(tx.Exec(ctx, `SAVEPOINT first; SELECT 1 / 0`)))
		s.NoError(second(tx.Exec(ctx, `ROLLBACK TO first`)))
		s.ErrorIs(d.advanceBriefly(2, migrate.Tracking), context.DeadlineExceeded)
		return second(tx.Exec(ctx, upsert, "k", "v"))
	}))
}
