package admin

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed records.sql
	recordsSQL string
)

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

var definedName = regexp.MustCompile(`(?:TABLE|EXISTS|FUNCTION) sharding\.(\w+) ?\(`)

// install creates or mends the schema "sharding". If that is whole, it locks no
// table and needs no right to change one.
func install(ctx context.Context, tx pgx.Tx) error {
	objects, err := lockInstallation(ctx, tx)
	for _, script := range []string{schemaSQL, recordsSQL, guard.FunctionsSQL, guard.TriggersSQL} {
		lacking := slices.ContainsFunc(definedName.FindAllStringSubmatch(script, -1), func(name []string) bool { return !slices.Contains(objects, name[1]) })
		if err == nil && lacking {
			_, err = tx.Exec(ctx, script)
		}
	}
	if err != nil {
		return err
	}
	if _, err = pgdb.ReadHeader(ctx, tx); errors.Is(err, sqlschema.ErrNotSetUp) {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.store (format, upgraded) VALUES ($1, now())`, pgdb.Format)
	}
	return err
}

// installGuard gives a table the slot column and the triggers, and lists it as sharded. It does only what is missing.
func installGuard(ctx context.Context, tx pgx.Tx, t *catalog.Relation) error {
	var listed, labelled, defaulted, triggered bool
	var unprotected []string
	err := tx.QueryRow(ctx, `
		WITH parts AS (SELECT $1::oid AS part UNION SELECT relid FROM pg_partition_tree($1::oid::regclass)),
		triggers AS (SELECT * FROM pg_trigger WHERE tgrelid IN (TABLE parts) AND tgenabled = 'A')
		SELECT EXISTS (SELECT FROM sharding.tables WHERE name::oid = $1 AND key = $2 AND ordered = $3), attnum IS NOT NULL,
			coalesce(pg_get_expr(adbin, adrelid) LIKE '%''sharding.slot''%', false),
			(SELECT count(*) FROM triggers WHERE tgname = 'sharding_new' OR tgname = 'sharding_old' AND tgattr <> '')
				= 2 * (SELECT count(*) FROM parts),
			ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid IN (TABLE parts) AND relkind IN ('r', 'p')
				AND oid NOT IN (SELECT tgrelid FROM triggers WHERE tgname = 'sharding_truncate'))
		FROM (SELECT) one
		LEFT JOIN pg_attribute ON attrelid = $1 AND attname = 'sharding_slot'
		LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)`,
		t.OID, t.Key, t.Ordered).Scan(&listed, &labelled, &defaulted, &triggered, &unprotected)
	if err != nil {
		return err
	}

	var ddl string
	if !labelled || !listed && !defaulted { // a column of the user's by that name makes this fail
		ddl += `ALTER TABLE ` + t.String() + ` ADD sharding_slot integer;`
	}
	if !defaulted {
		ddl += `ALTER TABLE ` + t.String() + ` ALTER sharding_slot SET DEFAULT nullif(current_setting('sharding.slot', true), '')::integer;`
	}
	if !triggered || !listed { // most updates need only the first
		ddl += rowTrigger(t, "new", `INSERT OR UPDATE`) + rowTrigger(t, "old", `DELETE OR UPDATE OF sharding_slot, `+pgdb.Quote(t.Key))
	}
	for _, part := range unprotected { // a partition inherits only row triggers
		ddl += trigger(part, "sharding_truncate", `BEFORE TRUNCATE`, `EXECUTE FUNCTION sharding.truncating()`)
	}
	if _, err := tx.Exec(ctx, ddl); err != nil || listed {
		return err
	}
	_, err = tx.Exec(ctx, `INSERT INTO sharding.tables (name, key, ordered) VALUES ($1::oid, $2, $3)
		ON CONFLICT (name) DO UPDATE SET key = excluded.key, ordered = excluded.ordered`, t.OID, t.Key, t.Ordered)
	return err
}

func rowTrigger(t *catalog.Relation, version, events string) string {
	key, arguments := version+`.`+pgdb.Quote(t.Key), pgdb.Quote(t.Key)+`, '`+version+`'`
	if t.Ordered {
		key, arguments = `sharding.ordered(`+key+`)`, arguments+`, 'ordered'`
	}
	return trigger(t.String(), "sharding_"+version, `AFTER `+events,
		fmt.Sprintf(`FOR EACH ROW WHEN (sharding.stray(%s.sharding_slot, %s)) EXECUTE FUNCTION sharding.track(%s)`, version, key, arguments))
}

func trigger(relation, name, events, action string) string {
	return fmt.Sprintf(`DROP TRIGGER IF EXISTS %[2]s ON %[1]s; CREATE TRIGGER %[2]s %[3]s ON %[1]s %[4]s;
		ALTER TABLE %[1]s ENABLE ALWAYS TRIGGER %[2]s;`, relation, name, events, action)
}

// dropTriggers drops a table's triggers, and keeps its column and its place in the list.
func dropTriggers(ctx context.Context, tx pgx.Tx, t *catalog.Relation) error {
	var ddl string
	err := tx.QueryRow(ctx, `SELECT coalesce(string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), ';'), '')
		FROM pg_trigger WHERE tgname IN ('sharding_new', 'sharding_old', 'sharding_truncate') AND tgparentid = 0
			AND (tgrelid = $1::oid OR tgrelid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass)))`, t.OID).Scan(&ddl)
	if err == nil {
		_, err = tx.Exec(ctx, ddl)
	}
	return err
}
