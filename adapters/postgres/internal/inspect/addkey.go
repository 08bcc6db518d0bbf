package inspect

import (
	"context"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// Exists implements [sqladmin.Snapshot].
func (s *Snapshot) Exists(ctx context.Context, query string) (exists bool, err error) {
	err = s.Tx.QueryRow(ctx, `SELECT EXISTS (`+query+`)`).Scan(&exists)
	return exists, err
}

// AddKey implements [sqladmin.Snapshot].
func (s *Snapshot) AddKey(k sqlschema.NewKey) string {
	r := s.Found.ByName[k.Table.Quoted]
	table, key := r.String(), pgdb.Quote(k.Table.Key)
	name := fmt.Sprintf("sharding_key_%08x", crc32.ChecksumIEEE([]byte(table))) // of the function, the index and the check
	qualified := pgdb.Quote(r.Schema, name)
	fromParent := func(alias string) string {
		return fmt.Sprintf(`SELECT p.%s FROM %s p WHERE %s`, pgdb.Quote(k.Parent.Key), k.Parent.Quoted, pgdb.Equal("p.", k.Via.ParentColumns, alias, k.Via.Columns))
	}
	index := fmt.Sprintf(`CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON %s (%s);`, name, table, key)
	if r.Partitioned { // the server can build its index only under a lock
		index = strings.Replace(index, " CONCURRENTLY", "", 1)
	}
	return strings.Join([]string{
		fmt.Sprintf(`CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %s;`, qualified, body(`
BEGIN
  IF NEW.%[1]s IS NULL THEN
    NEW.%[1]s := (%[2]s);
  END IF;
  IF NEW.%[1]s IS NULL AND current_setting('sharding.call', true) ~ '^k[^g]' THEN
    NEW.%[1]s := substr(current_setting('sharding.call'), 14);
  END IF;
  RETURN NEW;
END`, key, fromParent("NEW."))),
		briefly(`ALTER TABLE %[1]s ADD IF NOT EXISTS %[2]s %[3]s;
    DROP TRIGGER IF EXISTS sharding_fill ON %[1]s;
    CREATE TRIGGER sharding_fill BEFORE INSERT ON %[1]s FOR EACH ROW EXECUTE FUNCTION %[4]s();`, table, key, k.Type, qualified),
		// A row that is updated meanwhile may land in a block that is done, so it goes round until none is left.
		`DO ` + body(`
DECLARE
  relation regclass := %[4]s;
  blocks bigint;
  filled boolean := true;
BEGIN
  WHILE filled LOOP
    filled := false;
    SELECT max(pg_relation_size(part)) / current_setting('block_size')::integer INTO blocks
    FROM (SELECT relation UNION SELECT relid FROM pg_partition_tree(relation)) parts (part);
    FOR sharding_block IN 0..blocks BY 64 LOOP
      SET LOCAL sharding.maintenance = on;
      BEGIN -- if it may, it keeps the table's triggers from taking this for a change
        SET LOCAL session_replication_role = replica;
      EXCEPTION WHEN insufficient_privilege THEN NULL;
      END;
      BEGIN -- it gives way to the application, rather than deadlock with it
        SET LOCAL lock_timeout = '50ms';
        UPDATE %[1]s c SET %[2]s = (%[3]s)
        WHERE c.ctid >= format('(%%s,0)', sharding_block)::tid AND c.ctid < format('(%%s,0)', sharding_block + 64)::tid
          AND c.%[2]s IS NULL AND (%[3]s) IS NOT NULL;
        filled := filled OR FOUND;
      EXCEPTION WHEN lock_not_available OR deadlock_detected THEN filled := true;
      END;
      COMMIT;
    END LOOP;
  END LOOP;
END`, table, key, fromParent("c."), pgdb.Literal(table)) + `;`,
		briefly(`IF EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass(%[5]s) AND NOT indisvalid) THEN
      DROP INDEX %[4]s;
    END IF;
    ALTER TABLE %[1]s DROP CONSTRAINT IF EXISTS %[3]s, ADD CONSTRAINT %[3]s CHECK (%[2]s IS NOT NULL) NOT VALID;`, table, key, name, qualified, pgdb.Literal(qualified)),
		fmt.Sprintf(`ALTER TABLE %s VALIDATE CONSTRAINT %s;`, table, name),
		briefly(`ALTER TABLE %[1]s ALTER %[2]s SET NOT NULL;
    ALTER TABLE %[1]s DROP CONSTRAINT %[3]s;`, table, key, name),
		index,
	}, "\n") + "\n"
}

// briefly runs DDL once its lock is to be had at once, since every query on the table would queue behind it.
func briefly(format string, args ...any) string {
	return `DO ` + body(`
BEGIN LOOP
  BEGIN
    SET LOCAL lock_timeout = '50ms';
    %s
    RETURN;
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN PERFORM pg_sleep(0.25);
  END;
END LOOP; END`, fmt.Sprintf(format, args...)) + `;`
}

// body quotes code with a tag that no name in it has.
func body(format string, args ...any) string {
	code, tag := fmt.Sprintf(format, args...), "$$"
	for strings.Contains(code, tag) {
		tag = "$x" + tag[1:]
	}
	return tag + code + " " + tag
}
