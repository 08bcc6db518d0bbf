package shardsql

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/sharding/sharding/internal/sqldriver"
)

// NextID returns a key for a new row of a table, such as a new tenant. It never repeats,
// whatever nodes join or leave, and is above the keys that the table had at first.
func NextID(ctx context.Context, db *sql.DB, table string) (int64, error) {
	return sqldriver.NextID(ctx, db, table)
}

// KeyOf returns the key of the row that has a value in an index that is declared
// [Table.Unique], such as "users.email". If there is none, it fails with [sql.ErrNoRows].
func KeyOf(ctx context.Context, db *sql.DB, column string, value any) (string, error) {
	found, err := sqldriver.Find(ctx, db, column, value)
	var rows *sql.Rows
	switch {
	case err != nil:
	case found.Partial:
		rows, err = QueryAll(ctx, db, found.Query, value)
	case found.Key == "":
		err = sql.ErrNoRows
	default: // a claim outlives its row
		rows, err = db.QueryContext(WithKey(ctx, found.Key), found.Query, value)
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = rows.Close() }()
	if !rows.Next() {
		return "", cmp.Or(rows.Err(), sql.ErrNoRows)
	}
	var key string
	err = rows.Scan(&key)
	return key, err
}
