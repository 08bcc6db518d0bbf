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
	conn    *pgx.Conn          // nil once the call is over
	opening []*pgx.QueuedQuery // BEGIN and the fence check, until they are sent
	refusal error              // why the opening failed
	failure error              // why the commit did, in case fn ignores it
	profile *guard.Profile
	audit   guard.Audit
}

// Do implements [migrate.Guard]. Once the database is adopted, fn sees and changes only
// the rows of the call's key. The isolation level is the connection's default.
func (s *Store) Do(ctx context.Context, call migrate.Call, fn func(*Tx) error) error {
	if report := s.load.Report(); report != nil {
		_, _ = s.db.Pool.Exec(ctx, report.SQL, report.Arguments...) // a lost sample is no reason to fail a call
	}
	return s.run(ctx, fn, func(tx *Tx) (err error) {
		if tx.audit, err = tx.profile.Screen(call); err == nil {
			s.load.Count(call.Key)
			tx.opening = []*pgx.QueuedQuery{{SQL: `BEGIN`}, tx.profile.Admit(call, 0)}
		}
		return err
	})
}

// View implements [migrate.Guard] with a read-only snapshot, in which the sharded
// tables have the rows of the scope's slots and no others.
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(*Tx) error) error {
	return s.run(ctx, fn, func(tx *Tx) (err error) {
		tx.audit, err = tx.profile.BeginView(ctx, tx.conn, scope)
		return err
	})
}

// profileKey is where a connection of the pool keeps its [guard.Profile].
const profileKey = "sharding"

// run calls open and then fn. A connection that turns out to be older than the tables is
// replaced, since the statements that it has prepared may be stale too.
func (s *Store) run(ctx context.Context, fn, open func(*Tx) error) error {
	if _, err := s.db.Check(ctx); err != nil {
		return err
	}
	for {
		conn, err := s.db.Pool.Acquire(ctx)
		if err != nil {
			return pgdb.Wrap(err)
		}
		tx := &Tx{conn: conn.Conn()}
		if err := tx.run(ctx, fn, open, conn.Release); pgdb.SQLState(tx.refusal) != pgdb.Outdated {
			return err
		}
	}
}

func (tx *Tx) run(ctx context.Context, fn, open func(*Tx) error, release func()) error {
	defer func() {
		if pgdb.SQLState(tx.refusal) == pgdb.Outdated {
			_ = tx.conn.Close(ctx) // it fails only to say goodbye
		} else if tx.open() {
			_, _ = tx.conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool closes the connection
		}
		tx.conn = nil
		release()
	}()
	if tx.refusal = tx.prepare(ctx, open); tx.refusal != nil {
		return tx.refusal
	}
	err := tx.profile.Name(cmp.Or(fn(tx), tx.failure))
	if err != nil {
		err = tx.audit.Run(ctx, tx.conn, err)
	} else if tx.opening != nil || tx.open() {
		err = tx.profile.Name(tx.commit(ctx, nil))
	}
	switch {
	case tx.refusal != nil:
		return tx.refusal
	case errors.Is(err, migrate.ErrFenced):
		// A call nested in fn was refused. This one was not, and must not be run again.
		return fmt.Errorf("postgres: in a guarded call: %s", err.Error())
	case tx.conn.IsClosed() && pgdb.Broken(err):
		return pgdb.Wrap(err)
	}
	return err
}

// prepare calls open with the connection's profile. One that finds the key
// misspelt is read again, since a table of another key type may have been declared since.
func (tx *Tx) prepare(ctx context.Context, open func(*Tx) error) (err error) {
	remembered := tx.conn.PgConn().CustomData()
	if tx.profile, _ = remembered[profileKey].(*guard.Profile); tx.profile != nil {
		if err = open(tx); !errors.Is(err, migrate.ErrWrongSlot) {
			return err
		}
	}
	if tx.profile, err = guard.ReadProfile(ctx, tx.conn); err != nil {
		return err
	}
	remembered[profileKey] = tx.profile
	return open(tx)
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
		if err := cmp.Or(e.Read(statement.SQL), tx.profile.Refuse(statement.SQL)); err != nil {
			return err
		}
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
	if err == nil && tx.audit.Needed() {
		err, last = tx.audit.Run(ctx, tx.conn, tx.profile.Name(tx.send(ctx, last))), nil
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
