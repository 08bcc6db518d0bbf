package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// A Tx is a guarded transaction. It is valid until the function that was given it
// returns, commits if that returns nil, and is not safe for concurrent use.
// Savepoints work. After a deadlock, or a COMMIT, ROLLBACK or DDL sent as SQL, the
// call fails and whatever came later is undone.
type Tx struct {
	db querier
	// An open result would keep the connection, and so the transaction, for ever.
	rows       *sql.Rows
	row        *sql.Row
	statements []*sql.Stmt
}

// ExecContext is sql.Tx's.
func (tx *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return tx.db.ExecContext(ctx, query, args...)
}

// QueryContext is sql.Tx's.
func (tx *Tx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := tx.db.QueryContext(ctx, query, args...)
	if err == nil {
		tx.rows = rows
	}
	return rows, err
}

// QueryRowContext is sql.Tx's.
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row := tx.db.QueryRowContext(ctx, query, args...)
	if row.Err() == nil {
		tx.row = row
	}
	return row
}

// PrepareContext is sql.Tx's. Close the statement's rows before the call ends.
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	statement, err := tx.db.PrepareContext(ctx, query)
	if err == nil {
		tx.statements = append(tx.statements, statement)
	}
	return statement, err
}

func (tx *Tx) run(fn func(*Tx) error) error {
	defer func() {
		if tx.rows != nil {
			_ = tx.rows.Close()
		}
		if tx.row != nil {
			_ = tx.row.Scan() // is how to close one
		}
		for _, statement := range tx.statements {
			_ = statement.Close()
		}
	}()
	err := fn(tx)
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
	forms, err := s.ready(ctx)
	if err == nil {
		err = forms.check(call.Key)
	}
	if err != nil {
		return err
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return wrap(err)
	}
	clean := false
	defer func() { release(conn, clean) }()
	if _, err := conn.ExecContext(ctx, admit(call, 0, false)); err != nil {
		err, clean = admissionError(err, call.Keyspace), refused(err)
		return err
	}

	failure := (&Tx{db: conn}).run(fn)
	_, err = conn.ExecContext(ctx, end(failure == nil))
	clean = err == nil
	switch {
	case failure == nil:
		return wrap(err)
	case disconnected(failure) && err != nil: // else it is about another connection
		return wrap(failure)
	}
	return statementError(failure, call)
}

// View implements [migrate.Guard] with a read-only snapshot. fn must keep to
// the slots, with [SlotsIn].
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(*Tx) error) error {
	if _, err := s.ready(ctx); err != nil {
		return err
	}
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return wrap(err)
	}
	defer func() { _ = tx.Rollback() }() // it has only read
	var scheme string
	var served int
	if err := tx.QueryRowContext(ctx, admitView(scope.Slots)).Scan(&scheme, &served); err != nil {
		return wrap(err)
	}
	if err := checkView(scope.Keyspace, scheme, served, len(scope.Slots)); err != nil {
		return err
	}
	return (&Tx{db: tx}).run(fn)
}

// admit returns the statement that begins a guarded transaction. The level is as
// in sharding_admit.
func admit(call migrate.Call, level int, readOnly bool) string {
	scheme, tag := call.Keyspace.Scheme(), "NULL"
	if strings.Contains(scheme, "+tags/") {
		_, rest, _ := strings.Cut(call.Key, "{")
		inside, _, closed := strings.Cut(rest, "}")
		if !closed || inside == "" {
			inside = call.Key
		}
		tag = hexLiteral(inside)
	}
	return fmt.Sprintf("CALL sharding_admit(X'%x', %d, X'%x', %s, %d, %t)", scheme, call.Slot, call.Key, tag, level, readOnly)
}

func end(commit bool) string { return fmt.Sprintf("CALL sharding_end(%t)", commit) }

// admitView returns the query that fixes a snapshot, and reads the slots' fences in it.
func admitView(slots []int) string {
	return "SELECT coalesce(scheme, ''), (SELECT count(*) FROM sharding_fences WHERE state IN (2, 4) AND " + among("slot", slots) + ") FROM sharding_store"
}

func checkView(keyspace migrate.Keyspace, scheme string, served, wanted int) error {
	switch {
	case scheme != "" && scheme != keyspace.Scheme():
		return otherScheme(scheme, keyspace.Scheme())
	case served < wanted:
		return fmt.Errorf("%w: %d of %d slots are not served here", migrate.ErrFenced, wanted-served, wanted)
	}
	return nil
}

// refused reports whether sharding_admit failed by its own choice, and began nothing.
func refused(err error) bool { return sqlState(err) == fenced || sqlState(err) == wrongScheme }

func admissionError(err error, keyspace migrate.Keyspace) error {
	switch sqlState(err) {
	case fenced:
		return fmt.Errorf("%w: %s", migrate.ErrFenced, serverError(err).Message)
	case wrongScheme:
		return otherScheme(strings.TrimPrefix(serverError(err).Message, "the database has scheme "), keyspace.Scheme())
	}
	return wrap(err)
}

// statementError never returns ErrFenced: a trigger refuses after earlier
// statements have had their effects on the application.
func statementError(err error, call migrate.Call) error {
	if sqlState(err) == wrongSlot && !errors.Is(err, migrate.ErrWrongSlot) {
		return fmt.Errorf("%w: with key %q: %w", migrate.ErrWrongSlot, call.Key, err)
	}
	return err
}
