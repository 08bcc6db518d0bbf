package postgres

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed guard.sql
	guardSQL string
	//go:embed triggers.sql
	triggersSQL string
)

// install creates, completes or mends the schema "sharding". If that is whole, it
// locks no table and needs no right to change one. It never raises the format.
func install(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, $2)`, lockClass, installLock); err != nil {
		return err
	}
	var present, whole bool
	err := tx.QueryRow(ctx, `
		WITH objects AS (
			SELECT relname AS name FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'sharding'
			UNION ALL SELECT proname FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'sharding')
		SELECT ARRAY(TABLE objects) @> '{store}', ARRAY(TABLE objects) @> '{store, tables, fences, marks, changes, calls,
			confirm, refuse_scheme, admit, admit_view, admit_unguarded, report,
			hashed, ordered, stray, identity, record_change, mark, check_row, track, truncating}'`).Scan(&present, &whole)
	if err != nil {
		return err
	}
	if present { // an unknown format must be left as it is
		if err := enrol(ctx, tx); err != nil || whole {
			return err
		}
	}
	if _, err := tx.Exec(ctx, schemaSQL+guardSQL+triggersSQL); err != nil {
		return err
	}
	return enrol(ctx, tx)
}

// enrol checks the format, after giving one to a new schema or to a copy of one without its rows.
func enrol(ctx context.Context, tx pgx.Tx) error {
	var enrolled bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sharding.store)`).Scan(&enrolled)
	if err == nil && !enrolled {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.store (format) VALUES (1)`)
	}
	if err == nil {
		_, err = readHeader(ctx, tx)
	}
	return err
}

// equip gives a table the slot column and the triggers, and lists it as sharded.
// It uses t's OID, Schema, Name, Key and Ordered, and does only what is missing.
func (t *table) equip(ctx context.Context, tx pgx.Tx) error {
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
		ddl += t.rowTrigger("new", `INSERT OR UPDATE`) + t.rowTrigger("old", `DELETE OR UPDATE OF sharding_slot, `+quote(t.Key))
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

func (t *table) rowTrigger(version, events string) string {
	key, arguments := version+`.`+quote(t.Key), quote(t.Key)+`, '`+version+`'`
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

// unequip drops a table's triggers, and keeps its column and its place in the list.
func (t *table) unequip(ctx context.Context, tx pgx.Tx) error {
	var ddl string
	err := tx.QueryRow(ctx, `SELECT coalesce(string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), ';'), '')
		FROM pg_trigger WHERE tgname IN ('sharding_new', 'sharding_old', 'sharding_truncate') AND tgparentid = 0
			AND (tgrelid = $1::oid OR tgrelid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass)))`, t.OID).Scan(&ddl)
	if err == nil {
		_, err = tx.Exec(ctx, ddl)
	}
	return err
}
