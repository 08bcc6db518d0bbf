package admin

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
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

func (d *definer) Unpurged(ctx context.Context) (table string, err error) {
	var probes []pgdb.Probe
	for _, r := range d.schema.OfKind(sqlschema.Sharded) {
		if r.Has(pgdb.SlotColumn) {
			probes = append(probes, pgdb.Probe{
				Query: `SELECT '{}'::text[] FROM ` + r.String() + ` JOIN sharding.fences f ON f.slot = sharding_slot AND f.state = 'gone'`,
				Found: func([]string) { table = r.String() },
			})
		}
	}
	err = pgdb.Search{Probes: probes}.Run(ctx, d.tx)
	return table, err
}

func (d *definer) Uninstall(ctx context.Context) error {
	for _, r := range d.schema.Relations {
		if r.Kind != sqlschema.Sharded && !r.Column(pgdb.SlotColumn).Labels {
			continue
		}
		if err := dropTriggers(ctx, d.tx, r); err != nil {
			return err
		}
		if _, err := d.tx.Exec(ctx, `ALTER TABLE `+r.String()+` DROP IF EXISTS sharding_slot`); err != nil {
			return pgdb.Explain(err)
		}
	}
	return pgdb.Explain(dropOwnSchema(ctx, d.tx))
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
