package admin

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

func (d *definer) Moving(ctx context.Context) (moving bool, err error) {
	if _, err = lockInstallation(ctx, d.tx); err != nil {
		return false, err
	}
	if d.schema, err = catalog.Read(ctx, d.tx); err != nil || !d.schema.Installed {
		return false, err
	}
	if _, err = d.tx.Exec(ctx, `LOCK sharding.fences`); err == nil {
		err = d.tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sharding.fences WHERE state IN ('importing', 'tracking', 'frozen'))`).Scan(&moving)
	}
	return moving, err
}

// Unpurged cannot tell whose rows a table has, and so names any that has some.
func (d *definer) Unpurged(ctx context.Context) (string, error) {
	if !d.schema.Installed {
		return "", nil
	}
	var unpurged bool
	if err := d.tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sharding.fences WHERE state = 'gone' AND holds)`).Scan(&unpurged); err != nil || !unpurged {
		return "", err
	}
	filled, err := catalog.Filled(ctx, d.tx, d.schema.Carried())
	if len(filled) == 0 {
		return "", err
	}
	return filled[0].String(), err
}

func (d *definer) Uninstall(ctx context.Context) error {
	var principals []string
	if d.schema.Installed {
		if err := d.tx.QueryRow(ctx, `SELECT (SELECT principals::text[] FROM sharding.store)`).Scan(&principals); err != nil {
			return err
		}
		if err := dropOlderFormat(ctx, d.tx); err != nil && !errors.Is(err, sqlschema.ErrNotSetUp) {
			return err
		}
	}
	if _, err := d.tx.Exec(ctx, pgdb.Joined(d.schema.Relations, "", confine.Unguard)); err != nil {
		return err
	}
	if err := confine.RestoreViews(ctx, d.tx); err != nil {
		return err
	}
	if err := dropOwnSchema(ctx, d.tx); err != nil {
		return pgdb.Explain(err)
	}
	return confine.DropStandIns(ctx, d.tx, principals)
}

// dropOwnSchema names each object, since CASCADE would take the user's along.
func dropOwnSchema(ctx context.Context, tx pgx.Tx) error {
	var ddl string
	err := tx.QueryRow(ctx, `SELECT concat(
		(SELECT 'DROP TABLE ' || string_agg(oid::regclass::text, ', ') || ';' FROM pg_class WHERE relnamespace = ours AND relkind = 'r'),
		(SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || ';' FROM pg_proc WHERE pronamespace = ours),
		'DROP SCHEMA IF EXISTS sharding') FROM to_regnamespace('sharding') ours`).Scan(&ddl)
	if err == nil {
		_, err = tx.Exec(ctx, ddl)
	}
	return err
}
