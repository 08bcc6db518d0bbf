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
// Savepoints work. After a deadlock, or a COMMIT, ROLLBACK or DDL sent as SQL, the
// call fails and whatever came later is undone.
type Tx struct {
	db       *sql.Conn
	admitted sqldriver.Admission
	refusal  error // of a query, which fails the call: a *sql.Row cannot be given an error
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
	if !guard.SetsLastID(query) {
		return tx.db.ExecContext(ctx, query, args...)
	}
	ask := func(query string) (answer string, err error) {
		err = tx.db.QueryRowContext(ctx, query).Scan(&answer)
		return answer, err
	}
	return guard.WithLastID(query, ask, func() (driver.Result, error) { return tx.db.ExecContext(ctx, query, args...) })
}

// QueryContext is sql.Tx's.
func (tx *Tx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := tx.requireIdle(); err != nil {
		return nil, err
	}
	tx.check(query)
	rows, err := tx.db.QueryContext(ctx, query, args...)
	if err == nil {
		tx.rows = rows
	}
	return rows, err
}

// QueryRowContext is sql.Tx's.
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	_ = tx.requireIdle() // the call fails in any case
	tx.check(query)
	row := tx.db.QueryRowContext(ctx, query, args...)
	if row.Err() == nil {
		tx.row = row
	}
	return row
}

// PrepareContext is sql.Tx's. Close the statement's rows before the call ends.
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if err := tx.requireIdle(); err != nil {
		return nil, err
	}
	tx.check(query)
	statement, err := tx.db.PrepareContext(ctx, query)
	if err == nil {
		tx.statements = append(tx.statements, statement)
	}
	return statement, err
}

func (tx *Tx) check(query string) { tx.refusal = cmp.Or(tx.refusal, tx.admitted.CheckQuery(query)) }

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

// Do implements [migrate.Guard]. fn may change the rows of the call's key and,
// in a layout with hash tags, those of keys with the same tag. The isolation
// level is the connection's default.
func (s *Store) Do(ctx context.Context, call migrate.Call, fn func(*Tx) error) error {
	forms, err := s.keyForms.Get(ctx, s.db)
	if err == nil {
		err = forms.Check(call.Key)
	}
	if err != nil {
		return err
	}
	return s.run(ctx, sqldriver.Admission{Call: call}, fn)
}

// View implements [migrate.Guard] with a read-only snapshot. fn must keep to
// the slots, with [SlotsIn]; a query that does not compare sharding_slot fails the call.
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(*Tx) error) error {
	forms, err := s.keyForms.Get(ctx, s.db)
	if err == nil {
		err = forms.Check(scope.Keys...)
	}
	if err != nil {
		return err
	}
	return s.run(ctx, sqldriver.Admission{Call: migrate.Call{Keyspace: scope.Keyspace}, Snapshot: true, Slots: scope.Slots, Keys: scope.Keys}, fn)
}

func (s *Store) run(ctx context.Context, a sqldriver.Admission, fn func(*Tx) error) error {
	conn, err := s.db.Pool.Conn(ctx)
	if err != nil {
		return mydb.Wrap(err)
	}
	clean := false
	defer func() { mydb.Release(conn, clean) }()
	if _, err := conn.ExecContext(ctx, guard.Admit(a, 0, false)); err != nil {
		clean = guard.Refused(err)
		return guard.AdmissionError(err, a.Keyspace)
	}
	var failure error
	if len(a.Slots) > 0 {
		var served string
		failure = mydb.Wrap(conn.QueryRowContext(ctx, guard.CountServed(a)).Scan(&served))
		failure = cmp.Or(failure, guard.CheckServed(served, a.Slots))
	}
	if failure == nil {
		failure = (&Tx{db: conn, admitted: a}).run(fn)
	}
	ending := guard.Rollback
	if failure == nil {
		ending = guard.Commit
	}
	_, err = conn.ExecContext(ctx, ending)
	switch clean = err == nil; {
	case failure == nil:
		return mydb.Wrap(err)
	case mydb.Disconnected(failure) && err != nil: // else it is about another connection
		return mydb.Wrap(failure)
	}
	return guard.StatementError(failure, a.Key)
}
