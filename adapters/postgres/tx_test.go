package postgres_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

// ways are all the ways to insert the item "k".
func ways(ctx context.Context) map[string]func(*postgres.Tx) error {
	const insert = `INSERT INTO items VALUES ($1, 'v') RETURNING key`
	batch := func() *pgx.Batch {
		var batch pgx.Batch
		batch.Queue(insert, "k")
		return &batch
	}
	return map[string]func(*postgres.Tx) error{
		"Exec":        func(tx *postgres.Tx) error { return second(tx.Exec(ctx, insert, "k")) },
		"ExecCommit":  func(tx *postgres.Tx) error { return second(tx.ExecCommit(ctx, insert, "k")) },
		"QueryRow":    func(tx *postgres.Tx) error { return tx.QueryRow(ctx, insert, "k").Scan(new(string)) },
		"SendBatch":   func(tx *postgres.Tx) error { return tx.SendBatch(ctx, batch()).Close() },
		"CommitBatch": func(tx *postgres.Tx) error { return tx.CommitBatch(ctx, batch()) },
		"Query": func(tx *postgres.Tx) error {
			rows, _ := tx.Query(ctx, insert, "k")
			return second(pgx.CollectRows(rows, pgx.RowTo[string]))
		},
		"CopyFrom": func(tx *postgres.Tx) error {
			return second(tx.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"key", "value"}, pgx.CopyFromRows([][]any{{"k", "v"}})))
		},
	}
}

func second[T any](_ T, err error) error { return err }

func (s *Suite) TestEveryWayToWriteIsGuarded() {
	d := s.serving(itemsDDL, items)
	epoch := uint64(1)
	for _, parameters := range []string{
		"", "default_transaction_isolation=serializable", "session_replication_role=replica",
		"default_query_exec_mode=exec", "default_query_exec_mode=simple_protocol",
	} {
		d := d.with(parameters)
		for name, write := range ways(s.T().Context()) {
			epoch++
			d.advance(epoch, migrate.Tracking)
			s.Require().NoError(d.do("k", write), name, parameters)
			_, keys := d.marks(epoch)
			s.Equal([]string{"k"}, keys, name, parameters)
			s.Equal("k", d.read("k", `DELETE FROM items RETURNING key`))

			d.advance(epoch, migrate.Frozen)
			err := d.do("k", func(tx *postgres.Tx) error {
				s.ErrorIs(write(tx), migrate.ErrFenced, name, parameters)
				_ = write(tx)
				return nil
			})
			s.ErrorIs(err, migrate.ErrFenced, "%s ignored the refusal", name)
			s.Equal("0", d.text(count), name, parameters)
		}
	}
}

// countingConn counts round trips: the reads that follow a write.
type countingConn struct {
	net.Conn
	wrote atomic.Bool
	trips *atomic.Int64
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.wrote.Store(true)
	return c.Conn.Write(p)
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.wrote.Swap(false) {
		c.trips.Add(1)
	}
	return n, err
}

func (s *Suite) TestGuardAddsNoRoundTrip() {
	ctx, d := s.T().Context(), s.serving(itemsDDL, items)
	var trips atomic.Int64
	cfg := d.pool.Config()
	cfg.MaxConns = 1
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	cfg.ConnConfig.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		return &countingConn{Conn: conn, trips: &trips}, nil
	}
	var err error
	d.pool, err = pgxpool.NewWithConfig(ctx, cfg)
	s.Require().NoError(err)
	d = d.with("")
	defer d.store.Close()

	measure := func(call func() error) int64 {
		s.Require().NoError(call()) // prepares its statements
		trips.Store(0)
		s.Require().NoError(call())
		return trips.Load()
	}
	const update = `UPDATE items SET value = value || '.' WHERE key = $1`
	const plain = `SELECT FROM items WHERE key = $1`
	d.write("k", upsert, "k", "v")
	for epoch, state := range []migrate.State{migrate.Serving, migrate.Tracking} {
		d.advance(uint64(epoch+1), state)
		s.EqualValues(1, measure(func() error { return second(d.pool.Exec(ctx, plain, "k")) }))
		s.EqualValues(1, measure(func() error {
			return d.do("k", func(tx *postgres.Tx) error { return second(tx.ExecCommit(ctx, update, "k")) })
		}))
		s.EqualValues(3, measure(func() error {
			return pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error { return second(tx.Exec(ctx, plain, "k")) })
		}))
		s.EqualValues(3, measure(func() error { return d.tryWrite("k", update, "k") }))
	}
}

func (s *Suite) TestEndOfATransaction() {
	ctx := s.T().Context()
	d := s.serving(itemsDDL+`; ALTER TABLE items ADD UNIQUE (value) DEFERRABLE INITIALLY DEFERRED`, tagged)
	failure := errors.New("failure")
	put := ways(ctx)["Exec"]

	s.Equal(failure, d.do("k", func(tx *postgres.Tx) error { return cmp.Or(put(tx), failure) }))
	s.Panics(func() { _ = d.do("k", func(tx *postgres.Tx) error { panic(put(tx)) }) })
	s.ErrorIs(d.do("k", func(tx *postgres.Tx) error {
		s.NoError(put(tx))
		s.Error(put(tx))
		return nil
	}), pgx.ErrTxCommitRollback)
	s.ErrorContains(d.do("k", func(tx *postgres.Tx) error {
		s.Error(second(tx.ExecCommit(ctx, `INSERT INTO items VALUES ('{k}1', 'v'), ('{k}2', 'v')`)))
		return nil
	}), "duplicate key", "raised by COMMIT")
	s.Equal("0", d.text(count))

	var kept *postgres.Tx
	err := d.do("k", func(tx *postgres.Tx) error {
		kept = tx
		tag, err := tx.ExecCommit(ctx, upsert, "k", "v")
		s.NoError(err)
		s.EqualValues(1, tag.RowsAffected())
		s.ErrorIs(put(tx), pgx.ErrTxClosed)
		return migrate.ErrFenced
	})
	s.Error(err)
	s.NotErrorIs(err, migrate.ErrFenced, "the client would repeat a committed write")
	s.ErrorIs(put(kept), pgx.ErrTxClosed)
	s.Equal("1", d.text(count))
	s.Zero(d.pool.Stat().AcquiredConns())

	s.ErrorContains(d.store.View(ctx, d.all(), put), "read-only")
	s.ErrorContains(d.tryWrite("nul\x00", `SELECT`), "without NULs")
}

// pgx stops reading a batch at a callback's error, and so never sees COMMIT's.
func (s *Suite) TestCallbackErrorDoesNotHideAFailedCommit() {
	d := s.serving(itemsDDL+`; ALTER TABLE items ADD UNIQUE (value) DEFERRABLE INITIALLY DEFERRED`, items)
	d.write("first", upsert, "first", "v")
	err := d.do("k", func(tx *postgres.Tx) error {
		var batch pgx.Batch
		batch.Queue(`SELECT WHERE false`).QueryRow(func(row pgx.Row) error { return row.Scan() })
		batch.Queue(upsert, "k", "v")
		s.ErrorIs(tx.CommitBatch(s.T().Context(), &batch), pgx.ErrNoRows)
		return nil
	})
	s.Error(err, "a write that was rolled back is acknowledged")
	s.Equal("1", d.text(count))
}

func (s *Suite) TestCancelledCallIsNotAcknowledged() {
	d := s.serving(itemsDDL, items)
	ctx, cancel := context.WithCancel(s.T().Context())
	defer cancel()
	err := d.store.Do(ctx, migrate.Call{Keyspace: s.layout, Slot: s.layout.Slot("k"), Key: "k"}, func(tx *postgres.Tx) error {
		defer cancel()
		return second(tx.Exec(ctx, upsert, "k", "v"))
	})
	s.ErrorIs(err, context.Canceled)
	d.advance(2, migrate.Frozen) // its lock is gone
	s.Equal("0", d.text(count))
}

func (s *Suite) TestATriggerSeesOnlyItsKeyDuringCopyFrom() {
	d := s.serving(itemsDDL+`; CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN NEW.value := (SELECT count(*) FROM items); RETURN NEW; END';
		CREATE TRIGGER tally BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION tally()`, items)
	d.write("other", upsert, "other", "")
	s.Require().NoError(d.do("own", func(tx *postgres.Tx) error {
		_, err := tx.CopyFrom(s.T().Context(), pgx.Identifier{"items"}, []string{"key", "value"}, pgx.CopyFromRows([][]any{{"own", ""}}))
		return err
	}))
	s.Equal("0", d.read("own", `SELECT value FROM items WHERE key = $1`, "own"))
}
