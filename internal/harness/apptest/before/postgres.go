package before

import (
	"context"
	"database/sql"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver

	"github.com/sharding/sharding/internal/harness/apptest/migrations"
)

// OpenPostgres migrates the database, and opens it.
func OpenPostgres(ctx context.Context, dsn string) (*Store, error) {
	if err := migrations.Up(ctx, "pgx", dsn); err != nil {
		return nil, err
	}
	db, err := sql.Open("pgx", dsn)
	return &Store{db, true}, err
}
