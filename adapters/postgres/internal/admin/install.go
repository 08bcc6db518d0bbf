package admin

import (
	"context"
	_ "embed"
	"errors"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

//go:embed schema.sql
var schemaSQL string

// scripts define the schema "sharding".
var scripts = []string{schemaSQL, guard.FunctionsSQL, guard.PoliciesSQL, guard.TriggersSQL, guard.GlobalsSQL, guard.ClaimsSQL}

// lockInstallation returns the names in the schema "sharding". It fails if that has another format than today's.
func lockInstallation(ctx context.Context, tx pgx.Tx) (objects []string, err error) {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, $2)`, pgdb.LockClass, pgdb.InstallLock); err != nil {
		return nil, err
	}
	err = tx.QueryRow(ctx, `SELECT ARRAY(
		SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'sharding'
		UNION ALL SELECT proname FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'sharding')`).Scan(&objects)
	if err == nil && slices.Contains(objects, "store") {
		if _, err = pgdb.ReadHeader(ctx, tx); errors.Is(err, sqlschema.ErrNotSetUp) { // a copy of the schema without its rows
			err = nil
		}
	}
	return objects, err
}

var definedName = regexp.MustCompile(`(?:EXISTS|FUNCTION) sharding\.(\w+) ?\(`)

// install creates or mends the schema "sharding". If that is whole, it locks no
// table and needs no right to change one.
func install(ctx context.Context, tx pgx.Tx) (pgdb.Header, error) {
	objects, err := lockInstallation(ctx, tx)
	for _, script := range scripts {
		lacking := slices.ContainsFunc(definedName.FindAllStringSubmatch(script, -1), func(name []string) bool { return !slices.Contains(objects, name[1]) })
		if err == nil && lacking {
			_, err = tx.Exec(ctx, script)
		}
	}
	if err != nil {
		return pgdb.Header{}, err
	}
	h, err := pgdb.ReadHeader(ctx, tx)
	if errors.Is(err, sqlschema.ErrNotSetUp) {
		h = pgdb.Header{Format: pgdb.Format, Version: pgdb.Format}
		_, err = tx.Exec(ctx, `INSERT INTO sharding.store (format, version) VALUES ($1, $1)`, pgdb.Format)
	}
	return h, err
}
