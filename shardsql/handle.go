package shardsql

import (
	"context"
	"database/sql"

	"github.com/sharding/sharding/internal/sqldriver"
)

// A Handle is a database with a key. It has the methods of [sql.DB] that run statements,
// so it suits code that passes no context, as well as sqlc's DBTX and GORM's ConnPool.
// It costs nothing to make, and needs no closing.
type Handle struct {
	db  *sql.DB
	key string
}

// For returns a handle whose statements and transactions are for key, whatever their contexts say.
func For(db *sql.DB, key string) Handle { return Handle{db, key} }

// ExecContext is [sql.DB.ExecContext].
func (h Handle) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return h.db.ExecContext(WithKey(ctx, h.key), query, args...)
}

// QueryContext is [sql.DB.QueryContext].
func (h Handle) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return h.db.QueryContext(WithKey(ctx, h.key), query, args...)
}

// QueryRowContext is [sql.DB.QueryRowContext].
func (h Handle) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return h.db.QueryRowContext(WithKey(ctx, h.key), query, args...)
}

// BeginTx is [sql.DB.BeginTx].
func (h Handle) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	return h.db.BeginTx(WithKey(ctx, h.key), opts)
}

// PrepareContext is [sql.DB.PrepareContext]. The statement keeps the handle's key.
func (h Handle) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return h.db.PrepareContext(ctx, sqldriver.Bind(h.key, query))
}

// PingContext checks the key's node.
func (h Handle) PingContext(ctx context.Context) error { return h.db.PingContext(WithKey(ctx, h.key)) }

// Exec is [sql.DB.Exec].
func (h Handle) Exec(query string, args ...any) (sql.Result, error) {
	return h.ExecContext(context.Background(), query, args...)
}

// Query is [sql.DB.Query].
func (h Handle) Query(query string, args ...any) (*sql.Rows, error) {
	return h.QueryContext(context.Background(), query, args...)
}

// QueryRow is [sql.DB.QueryRow].
func (h Handle) QueryRow(query string, args ...any) *sql.Row {
	return h.QueryRowContext(context.Background(), query, args...)
}

// Begin is [sql.DB.Begin].
func (h Handle) Begin() (*sql.Tx, error) { return h.BeginTx(context.Background(), nil) }

// Prepare is [sql.DB.Prepare]. The statement keeps the handle's key.
func (h Handle) Prepare(query string) (*sql.Stmt, error) {
	return h.PrepareContext(context.Background(), query)
}

// Ping checks the key's node.
func (h Handle) Ping() error { return h.PingContext(context.Background()) }
