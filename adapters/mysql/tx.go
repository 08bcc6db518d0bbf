package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

// A Tx is a guarded transaction. It is valid until the function that was given it
// returns, commits if that returns nil, and is not safe for concurrent use.
// Savepoints work. After a deadlock, or a COMMIT or ROLLBACK sent as SQL, the
// call fails and whatever came later is undone.
type Tx struct {
	db      *sql.Conn
	guard   *guard.Session
	refusal error // which fails the call
	// An open result would keep the connection, and so the transaction, for ever.
	rows       *sql.Rows
	row        *sql.Row
	statements []*sql.Stmt
}

var errOpenResult = errors.New("mysql: a statement was sent while an earlier result was open; close or scan that first")

// closeResult reports whether the last result had rows yet to be read.
func (tx *Tx) closeResult() (open bool) {
	if tx.rows != nil {
		_, closed := tx.rows.Columns()
		open, _ = closed == nil, tx.rows.Close()
	}
	if tx.row != nil {
		err := tx.row.Scan() // is how to close one, and misses its destinations only if it has a row
		open = err != nil && strings.HasPrefix(err.Error(), "sql: expected")
	}
	tx.rows, tx.row = nil, nil
	return open
}

// requireIdle fails the call if a result is open. The driver would report a bad
// connection, which database/sql would wait to close until the result was.
func (tx *Tx) requireIdle() error {
	if !tx.closeResult() {
		return nil
	}
	tx.refusal = cmp.Or(tx.refusal, errOpenResult)
	return errOpenResult
}

// ExecContext is sql.Tx's.
func (tx *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if err := tx.requireIdle(); err != nil {
		return nil, err
	}
	return guard.Send(ctx, tx.guard, query, func(query string) (sql.Result, error) {
		if !guard.SetsLastID(query) {
			return tx.db.ExecContext(ctx, query, args...)
		}
		return guard.WithLastID(ctx, tx.guard.Conn, query, func() (driver.Result, error) { return tx.db.ExecContext(ctx, query, args...) })
	})
}

// QueryContext is sql.Tx's.
func (tx *Tx) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	if err := tx.requireIdle(); err != nil {
		return nil, err
	}
	tx.rows, err = guard.Send(ctx, tx.guard, query, func(query string) (*sql.Rows, error) { return tx.db.QueryContext(ctx, query, args...) })
	return tx.rows, err
}

// QueryRowContext is sql.Tx's.
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	_ = tx.requireIdle() // the call fails in any case
	_, err := guard.Send(ctx, tx.guard, query, func(query string) (*sql.Row, error) {
		row = tx.db.QueryRowContext(ctx, query, args...)
		return row, row.Err()
	})
	if err != nil { // a Row gets an error only from its query, and this argument's is all that it gives
		return tx.db.QueryRowContext(ctx, "DO ?", failing{err})
	}
	tx.row = row
	return row
}

type failing struct{ err error }

func (f failing) Value() (driver.Value, error) { return nil, f.err }

// PrepareContext is sql.Tx's. Close the statement's rows before the call ends.
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if err := tx.requireIdle(); err != nil {
		return nil, err
	}
	statement, err := guard.Send(ctx, tx.guard, query, func(query string) (*sql.Stmt, error) { return tx.db.PrepareContext(ctx, query) })
	if err == nil {
		tx.statements = append(tx.statements, statement)
	}
	return statement, err
}

func (tx *Tx) run(fn func(*Tx) error) error {
	defer func() {
		tx.closeResult()
		for _, statement := range tx.statements {
			_ = statement.Close()
		}
	}()
	err := fn(tx)
	err = cmp.Or(tx.refusal, err)
	if errors.Is(err, migrate.ErrFenced) {
		// A call nested in fn was refused. This one was not, and must not be run again.
		return fmt.Errorf("mysql: in a guarded call: %s", err.Error())
	}
	return err
}

// Do implements [migrate.Guard]. fn sees and may change the rows of the call's
// key. The isolation level is the connection's default.
func (s *Store) Do(ctx context.Context, call migrate.Call, fn func(*Tx) error) error {
	return s.run(ctx, sqldriver.Admission{Call: call}, fn)
}

// View implements [migrate.Guard] with a read-only snapshot, which has the rows of the slots and no others.
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(*Tx) error) error {
	return s.run(ctx, sqldriver.Admission{
		Call: migrate.Call{Keyspace: scope.Keyspace}, Snapshot: true, Slots: scope.Slots, Keys: scope.Keys, Covered: scope.Covered,
	}, fn)
}

func (s *Store) run(ctx context.Context, a sqldriver.Admission, fn func(*Tx) error) error {
	if err := s.db.Check(ctx); err != nil {
		return err
	}
	conn, err := s.db.Pool.Conn(ctx)
	if err != nil {
		return mydb.Wrap(err)
	}
	session := &guard.Session{Conn: guard.Pooled{Conn: conn}, Node: s.node.Load(), AlwaysKeyed: true}
	// The pool is the user's, and its connections stay in the node's own database.
	defer func() { mydb.Release(conn, session.Node != nil && !session.Open && session.Use(ctx, "") == nil) }()
	if session.Node == nil {
		if session.Node, err = guard.ReadNode(ctx, session.Conn); err != nil {
			return err
		}
	}
	err = session.Begin(ctx, a, guard.Options{})
	if s.node.Store(session.Node); err != nil {
		return err
	}
	failure := (&Tx{db: conn, guard: session}).run(fn)
	if failure == nil {
		return mydb.Wrap(session.End(ctx, guard.Commit))
	}
	if session.End(ctx, guard.Rollback) != nil && mydb.Disconnected(failure) { // else it is about another connection
		return mydb.Wrap(failure)
	}
	return session.Explain(ctx, failure) // which a prepared statement's error has yet to be
}
