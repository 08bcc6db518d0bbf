package admin

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file and its SQL alone know formats 1 and 2, in which each row had its slot in a column.

var (
	//go:embed upgrade.sql
	upgradeSQL string
	//go:embed upgrade_records.sql
	upgradeRecordsSQL string
	//go:embed upgrade_end.sql
	upgradeEndSQL string
)

// Upgrade installs today's format beside an older one, in one transaction. Instances
// that know only that go on working, until the database is adopted.
func Upgrade(ctx context.Context, db *pgdb.DB) error {
	return pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error {
		objects, err := lockInstallation(ctx, tx)
		switch {
		case err == nil && !slices.Contains(objects, "store"):
			return sqlschema.ErrNotSetUp
		case !errors.Is(err, migrate.ErrNeedsUpgrade):
			return err
		}
		if _, err = tx.Exec(ctx, upgradeSQL+strings.Join(scripts, "")+upgradeRecordsSQL); err == nil {
			_, err = setUp(ctx, tx, adoptEmpty)
		}
		return err
	})
}

// dropOlderFormat ends an upgrade, if one is under way.
func dropOlderFormat(ctx context.Context, tx pgx.Tx) error {
	if _, err := lockInstallation(ctx, tx); err != nil {
		return err
	}
	h, err := pgdb.ReadHeader(ctx, tx)
	if err == nil && h.Shared() {
		_, err = tx.Exec(ctx, upgradeEndSQL)
	}
	return pgdb.Explain(err)
}
