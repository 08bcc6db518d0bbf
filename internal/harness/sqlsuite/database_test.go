package sqlsuite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/shardsql"
)

// A database is reached without the library, as by psql or an unconverted application.
type database struct {
	host
	database string
	db       *sql.DB
}

var databases atomic.Int64

// create makes a database, and runs the scripts in it.
func (h host) create(scripts ...string) *database {
	h.Helper()
	d := &database{host: h, database: fmt.Sprintf("db%04d", databases.Add(1))}
	d.make()
	d.db = must(sql.Open(h.driver, d.url()+h.textProtocol))
	h.Cleanup(func() { require.NoError(h, d.db.Close()) })
	return d.exec(scripts...)
}

func (d *database) make() {
	statement := `CREATE DATABASE ` + d.database
	if d.isPostgres() {
		statement += ` OWNER ` + d.user
	}
	d.administer(statement)
}

// empty loses all that the database has.
func (d *database) empty() {
	d.administer(`DROP DATABASE ` + d.database + ` {force}`)
	d.make()
	d.db.SetMaxIdleConns(0)
}

// administer runs a statement as the superuser, outside the tests' databases.
func (h host) administer(statement string) {
	h.Helper()
	db := must(sql.Open(h.driver, h.dsn(h.superuser, h.server.Addr+"/")+h.textProtocol))
	require.NoError(h, errors.Join(second(db.Exec(h.dialect.Replace(statement))), db.Close()), statement)
}

func (d *database) addr() string { return d.server.Addr + "/" + d.database }

func (d *database) url() string { return d.dsn(d.user, d.addr()) }

func (d *database) try(script string) error { return second(d.db.Exec(d.dialect.Replace(script))) }

func (d *database) exec(scripts ...string) *database {
	d.Helper()
	for _, script := range scripts {
		require.NoError(d, d.try(script), script)
	}
	return d
}

// byHand runs a statement as the manual says to make a fix, in a session of its own.
func (d *database) byHand(statement string) error {
	db := must(sql.Open(d.driver, d.url()))
	_, err := transact(d.Context(), db, d.dialect.Replace("{maintenance}"), statement)
	return errors.Join(err, db.Close())
}

func (d *database) rows(query string) []string {
	d.Helper()
	rows, err := send(d.Context(), d.db, d.dialect.Replace(query))
	require.NoError(d, err, query)
	return rows
}

func (d *database) value(query string) string {
	d.Helper()
	return strings.Join(d.rows(query), ", ")
}

// list returns the engine's objects, sorted.
func (d *database) list() (objects []string) {
	for _, query := range d.objects {
		objects = append(objects, d.rows(query)...)
	}
	slices.Sort(objects)
	return objects
}

// shape returns the columns and indexes of the tables.
func (d *database) shape(tables ...string) []string {
	return slices.DeleteFunc(slices.Concat(d.rows(d.objects[0]), d.rows(d.objects[1])), func(object string) bool {
		return !slices.ContainsFunc(tables, func(table string) bool { return strings.Contains(object, table+" ") })
	})
}

func (d *database) declare(tables ...shardsql.Table) *database {
	d.Helper()
	require.NoError(d, d.setup(d.Context(), d.url(), tables...))
	return d
}

// A handle is a database, a connection or a transaction.
type handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func isQuery(statement string) bool {
	return strings.HasPrefix(statement, "SELECT") || strings.HasPrefix(statement, "WITH")
}

// send returns a query's rows, each as a line, or the number of rows that another statement changed.
func send[H handle](ctx context.Context, h H, statement string) (lines []string, err error) {
	if !isQuery(statement) {
		result, err := h.ExecContext(ctx, statement)
		if err != nil {
			return nil, err
		}
		changed, err := result.RowsAffected()
		return []string{fmt.Sprint(changed)}, err
	}
	rows, err := h.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	columns, err := rows.Columns()
	values, targets := make([][]byte, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for err == nil && rows.Next() {
		err = rows.Scan(targets...)
		lines = append(lines, line(values))
	}
	return lines, errors.Join(err, rows.Err(), rows.Close())
}

func line(values [][]byte) string {
	words := make([]string, len(values))
	for i, value := range values {
		if words[i] = string(value); value == nil {
			words[i] = "null"
		}
	}
	return strings.Join(words, " ")
}

// transact sends statements in one transaction, and returns all their lines.
func transact(ctx context.Context, db *sql.DB, statements ...string) ([]string, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	lines, err := sendAll(ctx, tx, send, statements)
	if err != nil {
		_ = tx.Rollback() // the statement's error says more
		return nil, err
	}
	return lines, tx.Commit()
}

func sendAll[Tx any](ctx context.Context, tx Tx, send sender[Tx], statements []string) (all []string, _ error) {
	for _, statement := range statements {
		lines, err := send(ctx, tx, statement)
		if err != nil {
			return nil, err
		}
		all = append(all, lines...)
	}
	return all, nil
}
