package admin

import (
	"context"
	_ "embed"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This is the only file that knows an older format.

var (
	//go:embed upgrade1.sql
	fromFormat1SQL string
	//go:embed upgrade1_grants.sql
	format1GrantsSQL string
)

// Upgrade raises a database to today's format, in one transaction.
func Upgrade(ctx context.Context, db *pgdb.DB) error {
	return pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error {
		objects, err := lockInstallation(ctx, tx)
		switch {
		case errors.Is(err, migrate.ErrNeedsUpgrade):
			err = fromFormat1(ctx, tx)
		case err == nil && !slices.Contains(objects, "store"):
			return sqlschema.ErrNotSetUp
		case err == nil && slices.Contains(objects, "declared"): // which a database may lack in format 2
			return nil
		}
		if err == nil {
			_, err = setUp(ctx, tx)
		}
		return err
	})
}

func fromFormat1(ctx context.Context, tx pgx.Tx) error {
	// A fence without the scheme would take the slower guard.
	const raise = `UPDATE sharding.store SET format = 2, upgraded = now();
		UPDATE sharding.fences SET scheme = (SELECT scheme FROM sharding.store) WHERE scheme IS NULL AND state = 'serving'`
	_, err := tx.Exec(ctx, fromFormat1SQL+schemaSQL+format1GrantsSQL+guard.FunctionsSQL+guard.TriggersSQL+raise)
	return err
}
