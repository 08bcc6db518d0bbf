package mydriver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// This file does for one of the driver's connections what database/sql would.

// A DriverConn is what the driver's connections offer.
type DriverConn interface {
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
	Close() error
}

func convert(conn DriverConn, args []driver.NamedValue) ([]driver.NamedValue, error) {
	args = slices.Clone(args) // a refused statement is sent again
	for i := range args {
		if err := conn.CheckNamedValue(&args[i]); err != nil {
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", args[i].Ordinal, err)
		}
	}
	return args, nil
}

// A sender is the two ways to get a result: as text, which the driver may decline
// with driver.ErrSkip, or through a prepared statement, which it then owns.
type sender[R any] struct {
	fetches  bool
	alone    bool // it cannot travel with its admission
	direct   func(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (R, error)
	prepared func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) (R, error)
}

func (s sender[R]) send(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (result R, err error) {
	if result, err = s.direct(ctx, conn, query, args); !errors.Is(err, driver.ErrSkip) {
		return result, err
	}
	statement, err := conn.PrepareContext(ctx, query)
	if err != nil {
		return result, err
	}
	if wanted := statement.NumInput(); wanted != len(args) {
		_ = statement.Close()
		return result, fmt.Errorf("sql: expected %d arguments, got %d", wanted, len(args))
	}
	return s.prepared(ctx, statement, args)
}

var execute = sender[driver.Result]{
	direct: func(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (driver.Result, error) {
		return conn.ExecContext(ctx, query, args)
	},
	prepared: func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
		defer func() { _ = statement.Close() }()
		return statement.(driver.StmtExecContext).ExecContext(ctx, args)
	},
}

// executor returns execute, or for a statement that sets the last ID, one that mends its result.
func executor(query string) sender[driver.Result] {
	if !guard.SetsLastID(query) {
		return execute
	}
	return sender[driver.Result]{alone: true, direct: func(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (driver.Result, error) {
		return guard.WithLastID(ctx, plain{conn}, query, func() (driver.Result, error) { return execute.send(ctx, conn, query, args) })
	}}
}

var fetch = sender[*resultRows]{
	fetches: true,
	direct: func(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (*resultRows, error) {
		rows, err := conn.QueryContext(ctx, query, args)
		if err != nil {
			return nil, err
		}
		return &resultRows{driverRows: rows.(driverRows)}, nil
	},
	prepared: func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) (*resultRows, error) {
		rows, err := statement.(driver.StmtQueryContext).QueryContext(ctx, args)
		if err != nil {
			_ = statement.Close()
			return nil, err
		}
		return &resultRows{driverRows: rows.(driverRows), statement: statement}, nil
	},
}

// plain is a connection as the guard takes it.
type plain struct{ DriverConn }

func (c plain) Run(ctx context.Context, statement string) error {
	_, err := c.ExecContext(ctx, statement, nil)
	return err
}

func (c plain) List(ctx context.Context, query string) (values []string, err error) {
	rows, err := c.QueryContext(ctx, query, nil)
	if err != nil {
		return nil, err
	}
	row := make([]driver.Value, 1)
	for err = rows.Next(row); err == nil; err = rows.Next(row) {
		value, _ := row[0].([]byte)
		values = append(values, string(value))
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return values, cmp.Or(err, rows.Close())
}

// Text returns the only value of a query, which must be a string.
func Text(ctx context.Context, conn DriverConn, query string) (string, error) {
	values, err := plain{conn}.List(ctx, query)
	return strings.Join(values, ""), err
}

type driverRows interface {
	driver.RowsNextResultSet
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeNullable
	driver.RowsColumnTypePrecisionScale
	driver.RowsColumnTypeScanType
}

// resultRows call finish once, as soon as they are over, and return its error.
type resultRows struct {
	driverRows
	statement driver.Stmt // may be nil
	single    bool        // all that follows the first result is the guard's
	finish    func(failure error) error
	peeked    []driver.Value // the first row, until it has been returned
	peekErr   error
}

// fetchAlone is fetch for a lone query. It reads the first row at once, since only that
// tells of a table which has changed since the snapshot, and the query can still be sent again.
var fetchAlone = sender[*resultRows]{
	fetches: true,
	direct: func(ctx context.Context, conn DriverConn, query string, args []driver.NamedValue) (*resultRows, error) {
		return peek(fetch.direct(ctx, conn, query, args))
	},
	prepared: func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) (*resultRows, error) {
		return peek(fetch.prepared(ctx, statement, args))
	},
}

func peek(r *resultRows, err error) (*resultRows, error) {
	if err != nil {
		return nil, err
	}
	r.peeked = make([]driver.Value, len(r.Columns()))
	if r.peekErr = r.driverRows.Next(r.peeked); r.peekErr != nil && mydb.HasNumber(r.peekErr, mydb.DefinitionChanged) {
		r.finish = func(failure error) error { return failure }
		return nil, r.close(r.peekErr)
	}
	return r, nil
}

func (r *resultRows) HasNextResultSet() bool { return !r.single && r.driverRows.HasNextResultSet() }

func (r *resultRows) Next(dest []driver.Value) error {
	err := r.peekErr
	if r.peeked == nil {
		err = r.driverRows.Next(dest)
	}
	copy(dest, r.peeked)
	r.peeked = nil
	if errors.Is(err, io.EOF) && r.HasNextResultSet() {
		return err
	}
	return r.over(err)
}

func (r *resultRows) NextResultSet() error {
	if err := r.unread(); err != nil {
		return r.over(err)
	}
	return r.over(r.driverRows.NextResultSet())
}

// unread drops a first row that nobody asked for, and returns any failure that came in its place.
func (r *resultRows) unread() error {
	unread := r.peeked != nil
	if r.peeked = nil; !unread || errors.Is(r.peekErr, io.EOF) {
		return nil
	}
	return r.peekErr
}

func (r *resultRows) over(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF):
		return cmp.Or(r.close(nil), err)
	}
	return cmp.Or(r.close(err), err)
}

func (r *resultRows) Close() error { return r.close(nil) }

func (r *resultRows) close(failure error) error {
	finish := r.finish
	if r.finish = nil; finish == nil {
		return nil
	}
	failure = cmp.Or(failure, r.unread(), r.driverRows.Close())
	if r.statement != nil {
		_ = r.statement.Close()
	}
	return finish(failure)
}
