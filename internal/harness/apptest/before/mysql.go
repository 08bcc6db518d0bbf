package before

import (
	"context"
	"database/sql"

	_ "github.com/go-sql-driver/mysql" // the driver

	"github.com/sharding/sharding/internal/harness/apptest/migrations"
)

// OpenMySQL migrates the database, and opens it.
func OpenMySQL(ctx context.Context, dsn string) (*Store, error) {
	if err := migrations.Up(ctx, "mysql", dsn); err != nil {
		return nil, err
	}
	db, err := sql.Open("mysql", dsn)
	return &Store{db, false}, err
}
