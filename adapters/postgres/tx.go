package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// A Tx is a guarded transaction. It is valid until the function that was given
// it returns, commits if that returns nil, and is not safe for concurrent use.
// Savepoints work. Whatever follows a COMMIT or ROLLBACK sent as SQL is refused.
//
// The fence check travels with BEGIN, so a Tx takes as many round trips as a
// pgx.Tx. [Tx.ExecCommit] and [Tx.CommitBatch] do everything in one.
type Tx struct {
	conn     *pgx.Conn          // nil once the call is over
	opening  []*pgx.QueuedQuery // BEGIN and the fence check, until they are sent
	refusal  error              // why the opening failed
	failure  error              // why the commit did, in case fn ignores it
	view     *guard.ReadAudit   // nil unless it reads across shards
	suspects guard.SuspectKeys
}

// Do implements [migrate.Guard]. fn may change the rows of the call's key and,
// in a layout with hash tags, those of keys with the same tag. The isolation
// level is the connection's default.
func (s *Store) Do(ctx context.Context, call migrate.Call, fn func(*Tx) error) error {
	suspects, err := s.screenKeys(ctx, call)
	if err != nil {
		return err
	}
	s.load.Count(call.Key)
	if report := s.load.Report(); report != nil {
		_, _ = s.db.Pool.Exec(ctx, report.SQL, report.Arguments...) // a lost sample is no reason to fail a call
	}
	return s.run(ctx, &Tx{opening: []*pgx.QueuedQuery{{SQL: `BEGIN`}, guard.Admit(call)}, suspects: suspects}, fn)
}

func (s *Store) screenKeys(ctx context.Context, calls ...migrate.Call) (guard.SuspectKeys, error) {
	if s.keyTypes.Load() == nil {
		if _, err := s.db.Check(ctx); err != nil {
			return nil, err
		}
		types, err := guard.ReadKeyTypes(ctx, s.db.Pool)
		if err != nil {
			return nil, err
		}
		s.keyTypes.Store(&types)
	}
	return s.keyTypes.Load().ScreenKeys(calls...)
}

// View implements [migrate.Guard] with a read-only snapshot. fn must keep to
// the slots, with "sharding_slot = ANY($1)". A count or a sum that does not fails while
// its table has other rows. A read that does fails while a table awaits [Store.Adopt].
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(*Tx) error) error {
	suspects, err := s.screenKeys(ctx, guard.CallsFor(scope.Keyspace, scope.Keys)...)
	if err != nil {
		return err
	}
	v := guard.NewReadAudit(scope.Slots, scope.Keys, true)
	opening := append([]*pgx.QueuedQuery{{SQL: pgdb.BeginSnapshot}, guard.AdmitSnapshot(scope.Keyspace, scope.Slots)}, v.Opening()...)
	return s.run(ctx, &Tx{opening: opening, view: v, suspects: suspects}, fn)
}

func (s *Store) run(ctx context.Context, tx *Tx, fn func(*Tx) error) error {
	conn, err := s.db.Pool.Acquire(ctx)
	if err != nil {
		return pgdb.Wrap(err)
	}
	tx.conn = conn.Conn()
	defer func() {
		if tx.open() {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, Release closes the connection
		}
		tx.conn = nil
		conn.Release()
	}()

	if err = fn(tx); err != nil {
		err = cmp.Or(tx.suspects.Check(ctx, tx.conn), err) // it may be why there was no row
	}
	if err = cmp.Or(err, tx.failure); err == nil && (tx.opening != nil || tx.open()) {
		err = tx.commit(ctx, nil)
	}
	switch {
	case tx.refusal != nil:
		return tx.refusal
	case errors.Is(err, migrate.ErrFenced):
		// A call nested in fn was refused. This one was not, and must not be run again.
		return fmt.Errorf("postgres: in a guarded call: %s", err.Error())
	case pgdb.SQLState(err) == pgdb.WrongSlot, tx.conn.IsClosed() && pgdb.Broken(err):
		return pgdb.Wrap(err)
	}
	return err
}

// Exec is pgx.Tx's Exec.
func (tx *Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := tx.begin(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args}); err != nil {
		return pgconn.CommandTag{}, err
	}
	return tx.conn.Exec(ctx, sql, args...)
}

// Query is pgx.Tx's Query.
func (tx *Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := tx.begin(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args}); err != nil {
		return failedRows{err: err}, err
	}
	return tx.conn.Query(ctx, sql, args...)
}

// QueryRow is pgx.Tx's QueryRow.
func (tx *Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := tx.begin(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args}); err != nil {
		return failedRows{err: err}
	}
	return tx.conn.QueryRow(ctx, sql, args...)
}

// SendBatch is pgx.Tx's SendBatch.
func (tx *Tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if err := tx.begin(ctx, batch.QueuedQueries...); err != nil {
		return failedBatch{err: err}
	}
	return tx.conn.SendBatch(ctx, batch)
}

// CopyFrom is pgx.Tx's CopyFrom.
func (tx *Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := tx.begin(ctx); err != nil {
		return 0, err
	}
	return tx.conn.CopyFrom(ctx, table, columns, rows)
}

// ExecCommit runs a last statement and commits, in one round trip. If it is the
// only statement, that is the whole call's only round trip.
func (tx *Tx) ExecCommit(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	var result pgconn.CommandTag
	statement := &pgx.QueuedQuery{SQL: sql, Arguments: args}
	statement.Exec(func(tag pgconn.CommandTag) error {
		result = tag
		return nil
	})
	if err := tx.commit(ctx, []*pgx.QueuedQuery{statement}); err != nil {
		return pgconn.CommandTag{}, err
	}
	return result, nil
}

// CommitBatch is [Tx.ExecCommit] for any number of statements and queries,
// whose results go to their callbacks. COMMIT is on its way by then: an error
// from a callback does not prevent it but hides its result, so the call fails
// with that error even if fn ignores it. Handle pgx.ErrNoRows in the callback.
func (tx *Tx) CommitBatch(ctx context.Context, batch *pgx.Batch) error {
	return tx.commit(ctx, batch.QueuedQueries)
}

// begin makes ready for statements that the caller is about to send.
func (tx *Tx) begin(ctx context.Context, statements ...*pgx.QueuedQuery) error {
	if err := tx.accept(statements); err != nil {
		return err
	}
	return tx.send(ctx, nil)
}

func (tx *Tx) accept(statements []*pgx.QueuedQuery) error {
	var e guard.EndDetector
	for _, statement := range statements {
		if err := e.Read(statement.SQL); err != nil {
			return err
		}
		tx.view.Note(statement.SQL, statement.Arguments)
	}
	return nil
}

func (tx *Tx) commit(ctx context.Context, last []*pgx.QueuedQuery) error {
	commit := &pgx.QueuedQuery{SQL: `COMMIT`}
	commit.Exec(func(tag pgconn.CommandTag) error {
		if tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	err := tx.accept(last)
	if err == nil && (tx.view != nil || tx.suspects != nil) {
		err, last = tx.send(ctx, last), nil
		if err = cmp.Or(tx.suspects.Check(ctx, tx.conn), err); err == nil && tx.view.Needed() {
			err = tx.view.Run(ctx, tx.conn)
		}
	}
	if err == nil {
		err = tx.send(ctx, append(slices.Clip(last), commit))
	}
	tx.failure = cmp.Or(tx.failure, err)
	return err
}

// send sends the statements, after the opening if that is still due. When the
// fence check fails the server skips the rest.
func (tx *Tx) send(ctx context.Context, statements []*pgx.QueuedQuery) error {
	switch {
	case tx.refusal != nil:
		return tx.refusal
	case tx.conn == nil, tx.opening == nil && !tx.open():
		return pgx.ErrTxClosed
	case tx.opening == nil && statements == nil:
		return nil
	}

	opening := tx.opening
	tx.opening = nil
	results := tx.conn.SendBatch(ctx, &pgx.Batch{QueuedQueries: append(opening, statements...)})
	for _, statement := range opening {
		var err error
		if statement.Fn != nil {
			err = statement.Fn(results)
		} else {
			_, err = results.Exec()
		}
		if err != nil {
			_ = results.Close() // repeats err
			tx.refusal = pgdb.Wrap(err)
			return tx.refusal
		}
	}
	return results.Close()
}

func (tx *Tx) open() bool {
	const idle = 'I'
	return tx.conn.PgConn().TxStatus() != idle
}

// failedRows and failedBatch report an error where pgx's callers look for it.
// The nil interfaces keep them compiling when a minor release of pgx adds a method.
type failedRows struct {
	pgx.Rows
	err error
}

func (f failedRows) Err() error { return f.err }

func (f failedRows) Scan(...any) error { return f.err }

func (f failedRows) Values() ([]any, error) { return nil, f.err }

func (failedRows) Close() {}

func (failedRows) Next() bool { return false }

func (failedRows) CommandTag() pgconn.CommandTag { return pgconn.CommandTag{} }

func (failedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }

func (failedRows) RawValues() [][]byte { return nil }

func (failedRows) Conn() *pgx.Conn { return nil }

type failedBatch struct {
	pgx.BatchResults
	err error
}

func (f failedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, f.err }

func (f failedBatch) Query() (pgx.Rows, error) { return failedRows{err: f.err}, f.err }

func (f failedBatch) QueryRow() pgx.Row { return failedRows{err: f.err} }

func (f failedBatch) Close() error { return f.err }
