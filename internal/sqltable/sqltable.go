// Package sqltable keeps versioned records in a table of an SQL database: the
// conditional write that the topology and ownership stores share, and the topology store.
package sqltable

import (
	"context"
	"database/sql"
	"fmt"
)

// A Table is one that its first write creates.
type Table struct {
	// Create makes the table unless it exists, even if rivals run it at once.
	Create string
	// Missing reports whether an error means that there is no table yet.
	Missing func(error) bool
	// Conflict reports whether a write lost to a rival, and so changed nothing.
	Conflict func(error) bool
}

// Write runs a statement that changes a row only if it has the expected version, and
// reports whether it did. The statement is sent at most once: a [sql.DB] would send it
// again after a broken connection, and it could then seem to lose to itself.
func (t Table) Write(ctx context.Context, db *sql.DB, statement string, args ...any) (won bool, err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	result, err := conn.ExecContext(ctx, statement, args...)
	if err != nil && t.Missing(err) {
		if _, err := conn.ExecContext(ctx, t.Create); err != nil {
			return false, fmt.Errorf("creating the table: %w", err)
		}
		result, err = conn.ExecContext(ctx, statement, args...)
	}
	if err != nil {
		if t.Conflict(err) {
			err = nil
		}
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}
