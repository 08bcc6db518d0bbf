// Package sqldiff runs the same operations on a plain database and on a
// cluster, and demands equal results and errors.
package sqldiff

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/shardsql"
)

// Schema must be in the plain database and in every node, sharded by org.
const Schema = `CREATE TABLE items (
	org bigint NOT NULL, id bigint NOT NULL, name varchar(10) NOT NULL, amount decimal(10, 2), PRIMARY KEY (org, id))`

// Config says what to compare.
type Config struct {
	Plain, Sharded *sql.DB
	// Numbered turns each ? of a statement into $1, $2 and so on.
	Numbered bool
	// Cases are those of one dialect, by name. They run besides the common ones.
	Cases map[string]func(*Run)
}

// Compare runs each case on both databases, as a tenant of its own.
func Compare(t *testing.T, cfg Config) {
	var org int64
	for _, cases := range []map[string]func(*Run){common(t), cfg.Cases} {
		for name, operate := range cases {
			org++
			t.Run(name, func(t *testing.T) {
				var logs [2][]string
				for i, db := range []*sql.DB{cfg.Plain, cfg.Sharded} {
					r := &Run{Ctx: shardsql.WithKey(t.Context(), fmt.Sprint(org)), DB: db, Org: org, numbered: cfg.Numbered}
					operate(r)
					r.Query(db, `SELECT * FROM items WHERE org = ? ORDER BY id`, org)
					logs[i] = r.log
				}
				require.Equal(t, logs[0], logs[1])
				t.Log(strings.Join(logs[0], "\n"))
			})
		}
	}
}

// A Run is one case on one database. Its methods record all that they see.
type Run struct {
	Ctx context.Context
	DB  *sql.DB
	Org int64

	numbered bool
	log      []string
}

// A Handle is a database, a connection or a transaction.
type Handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// SQL returns a statement with the dialect's placeholders.
func (r *Run) SQL(query string) string {
	for n := 1; r.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprint("$", n), 1)
	}
	return query
}

// Note records values with their types.
func (r *Run) Note(values ...any) {
	var line string
	for _, value := range values {
		line += fmt.Sprintf("%T(%[1]v) ", value)
	}
	r.log = append(r.log, line)
}

// Exec records a statement's result.
func (r *Run) Exec(h Handle, query string, args ...any) {
	r.Result(h.ExecContext(r.Ctx, r.SQL(query), args...))
}

// Result records a result.
func (r *Run) Result(result sql.Result, err error) {
	if r.Note(err); err == nil {
		r.Note(result.RowsAffected())
		r.Note(result.LastInsertId())
	}
}

// QueryRow records the one value of a query's first row.
func (r *Run) QueryRow(h Handle, query string, args ...any) {
	var value any
	err := h.QueryRowContext(r.Ctx, r.SQL(query), args...).Scan(&value)
	r.Note(value, err)
}

// Query records a query's columns and rows.
func (r *Run) Query(h Handle, query string, args ...any) {
	r.Rows(h.QueryContext(r.Ctx, r.SQL(query), args...))
}

// Rows records every result set, and closes the rows.
func (r *Run) Rows(rows *sql.Rows, err error) {
	if r.Note(err); err != nil {
		return
	}
	for more := true; more; more = rows.NextResultSet() {
		columns, err := rows.ColumnTypes()
		r.Note(err)
		values, targets := make([]any, len(columns)), make([]any, len(columns))
		for i, column := range columns {
			r.Note(column.Name(), column.DatabaseTypeName(), column.ScanType())
			r.Note(column.Length())
			r.Note(column.DecimalSize())
			r.Note(column.Nullable())
			targets[i] = &values[i]
		}
		for rows.Next() {
			err := rows.Scan(targets...)
			r.Note(append(slices.Clip(values), err)...)
		}
	}
	r.Note(rows.Err(), rows.Close())
}

// Transact records a transaction's beginning, runs body, and records its commit.
func (r *Run) Transact(opts *sql.TxOptions, body func(*sql.Tx)) {
	tx, err := r.DB.BeginTx(r.Ctx, opts)
	if r.Note(err); err == nil {
		body(tx)
		r.Note(tx.Commit())
	}
}

// Insert adds a row of the tenant's.
func (r *Run) Insert(h Handle, id, name any) {
	r.Exec(h, `INSERT INTO items (org, id, name, amount) VALUES (?, ?, ?, 1.5)`, r.Org, id, name)
}
