package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
)

// Teardown removes from a database all that [Setup] added, and keeps its rows.
// Guarded calls fail from then on. It changes all or nothing, and may be repeated.
//
// It refuses a database that is in a move, or has yet to purge one, since the
// copied rows would pass for its own; and one in which something of yours, such
// as a view, depends on what it would remove.
func Teardown(ctx context.Context, pool *pgxpool.Pool) error {
	return alter(ctx, pool, func(tx pgx.Tx) error {
		d, err := describe(ctx, tx)
		if err != nil {
			return err
		}
		if d.installed {
			if err := d.requireSettled(ctx, tx); err != nil {
				return err
			}
		}
		for _, r := range d.relations {
			if r.kind != Sharded && !r.column(slotColumn).Labels {
				continue
			}
			if err := r.table().unequip(ctx, tx); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, `ALTER TABLE `+r.String()+` DROP IF EXISTS sharding_slot`); err != nil {
				return explain(err)
			}
		}
		return explain(dropOwnSchema(ctx, tx))
	})
}

func (d *description) requireSettled(ctx context.Context, tx pgx.Tx) error {
	if _, err := readHeader(ctx, tx); errors.Is(err, ErrFormat) {
		return err
	}
	tests := []string{`EXISTS (SELECT FROM sharding.fences WHERE state IN ('importing', 'tracking', 'frozen'))`}
	for _, r := range d.ofKind(Sharded) {
		if r.has(slotColumn) {
			tests = append(tests, `EXISTS (SELECT FROM `+r.String()+` JOIN sharding.fences f ON f.slot = sharding_slot AND f.state = 'gone')`)
		}
	}
	if _, err := tx.Exec(ctx, `LOCK sharding.fences`); err != nil {
		return err
	}
	var moving bool
	if err := tx.QueryRow(ctx, `SELECT `+strings.Join(tests, ` OR `)).Scan(&moving); err != nil || !moving {
		return err
	}
	return migrate.RemedyRecover.Errorf("%w: a move is under way here, or has left rows to purge; let it finish, or recover", migrate.ErrBusy)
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

// explain adds the server's detail, which is where it names what depends on what.
func explain(err error) error {
	var failure *pgconn.PgError
	if errors.As(err, &failure) && failure.Detail != "" {
		return fmt.Errorf("%w: %s", err, failure.Detail)
	}
	return err
}
