package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// CopyFrom is pgx.Tx's CopyFrom. PostgreSQL refuses COPY under row security, so for a role
// that does not own the table, or a table with triggers of yours, the rows are sent as INSERT statements.
func (tx *Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := tx.begin(ctx); err != nil {
		return 0, err
	}
	var bound, asLogin bool // a trigger that ran as the login would see every key's rows
	err := tx.conn.QueryRow(ctx, `SELECT row_security_active($1::text), current_user = $2::text AND NOT EXISTS (
		SELECT FROM pg_trigger WHERE NOT tgisinternal AND NOT starts_with(tgname, 'sharding_')
			AND tgrelid IN (SELECT $1::text::regclass UNION SELECT relid FROM pg_partition_tree($1::text::regclass)))`,
		table.Sanitize(), tx.profile.StandIn()).Scan(&bound, &asLogin)
	switch {
	case err != nil:
		return 0, err
	case !bound:
		return tx.conn.CopyFrom(ctx, table, columns, rows)
	case !asLogin:
		return tx.insertAll(ctx, table, columns, rows)
	}
	// Our triggers check each row's key, whichever role writes it.
	const take = `SELECT set_config('role', $1, true)`
	if _, err := tx.conn.Exec(ctx, take, tx.profile.Login); err != nil {
		return 0, err
	}
	copied, err := tx.conn.CopyFrom(ctx, table, columns, rows)
	_, failure := tx.conn.Exec(ctx, take, tx.profile.StandIn())
	return copied, cmp.Or(err, failure)
}

// insertAll has two statements to prepare: one for many rows, and one for each that is left over.
func (tx *Tx) insertAll(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (inserted int64, err error) {
	const mostArguments = 2000
	width := max(len(columns), 1)
	many := max(mostArguments/width, 1)
	insert := func(count int) string {
		tuples := make([]string, count)
		for row := range tuples {
			tuples[row] = `(` + pgdb.CommaList(columns, func(i int, _ string) string { return fmt.Sprint("$", row*width+i+1) }) + `)`
		}
		return `INSERT INTO ` + table.Sanitize() + ` (` + pgdb.QuoteAll(columns) + `) OVERRIDING SYSTEM VALUE VALUES ` + strings.Join(tuples, ", ")
	}
	var pending []any
	for whole := insert(many); err == nil && rows.Next(); inserted++ {
		var values []any
		if values, err = rows.Values(); err == nil && len(values) != len(columns) {
			err = fmt.Errorf("expected %d values, got %d values", len(columns), len(values))
		}
		if pending = append(pending, values...); err == nil && len(pending) == many*width {
			_, err = tx.conn.Exec(ctx, whole, pending...)
			pending = pending[:0]
		}
	}
	var rest pgx.Batch
	for one := insert(1); len(pending) >= width; pending = pending[width:] {
		rest.Queue(one, pending[:width]...)
	}
	if err = cmp.Or(err, rows.Err()); err == nil {
		err = tx.conn.SendBatch(ctx, &rest).Close()
	}
	if err != nil {
		tx.failure = cmp.Or(tx.failure, err) // as after a COPY that failed, none of its rows may be committed
		return 0, err
	}
	return inserted, nil
}
