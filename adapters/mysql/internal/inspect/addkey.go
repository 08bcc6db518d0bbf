package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// addKey is the script for one table. Its procedure repeats a statement until that changes no row, and waits for
// a lock only briefly, since other queries would queue behind it. It passes over what has been done already,
// and over NOT NULL if the server would stop the table's writes for that.
const addKey = `-- %[1]s
SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES', lock_wait_timeout = 1;
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
DROP PROCEDURE IF EXISTS sharding_step;
DELIMITER //
CREATE PROCEDURE sharding_step(step text CHARACTER SET utf8mb4) BEGIN
  DECLARE again boolean;
  SET @step = step;
  REPEAT BEGIN
    DECLARE EXIT HANDLER FOR 1205, 1213 SET again = sleep(1) = 0;
    DECLARE EXIT HANDLER FOR 1060, 1061, 1845, 1846 SET again = false;
    PREPARE step FROM @step;
    EXECUTE step;
    SET again = row_count() > 0 AND step LIKE 'UPDATE%%';
  END; UNTIL NOT again END REPEAT;
END//
%[2]s//
%[3]s//
DELIMITER ;
%[4]s;
DROP PROCEDURE sharding_step;
`

// AddKey implements [sqladmin.Snapshot].
func (s *Snapshot) AddKey(k sqlschema.NewKey) string {
	t, key := s.catalog.Table(k.Table.Name), mydb.Quote(k.Table.Key)
	step := func(format string, args ...any) string {
		return "CALL sharding_step('" + strings.ReplaceAll(fmt.Sprintf(format, args...), "'", "''") + "')"
	}
	parents := func(row string) string {
		return fmt.Sprintf("(SELECT p.%s FROM %s p WHERE %s LIMIT 1)", mydb.Quote(k.Parent.Key), k.Parent.Quoted, s.survey.Schema.Join(k.Via, row, "p"))
	}
	own := "convert(@sharding_key USING utf8mb4)"
	if strings.HasPrefix(strings.TrimPrefix(k.Type, "var"), "binary") {
		own = "@sharding_key"
	}
	// The parent comes first, so that a call which names another tenant's cannot part a row from it.
	trigger := fmt.Sprintf(`CREATE TRIGGER IF NOT EXISTS %[1]s BEFORE INSERT ON %[2]s FOR EACH ROW IF (NEW.%[3]s IS NULL OR NEW.%[3]s = %[6]s) AND @sharding_mover IS NULL THEN
  SET NEW.%[3]s = %[4]s;
  IF NEW.%[3]s IS NULL AND @sharding_slot IS NOT NULL AND @sharding_forms <> 0 THEN SET NEW.%[3]s = %[5]s; END IF;
END IF`, shortName(t.Name+"_sets_"+k.Table.Key), t, key, parents("NEW"), own, unset(k.Type))
	steps := []string{
		step("ALTER TABLE %s ADD INDEX %s (%s), LOCK = NONE", t, shortName("by_"+k.Table.Key), key),
		step("UPDATE %[1]s SET %[2]s = %[3]s%[4]s WHERE %[2]s IS NULL AND %[3]s IS NOT NULL LIMIT 1000", t, key, parents(t.String()), t.KeepTimes()),
	}
	// Until the service names its key, a row with no parent can get none.
	if !slices.ContainsFunc(k.Table.Columns, func(c sqlschema.Column) bool { return c.Nullable && slices.Contains(k.Via.Columns, c.Name) }) {
		steps = append(steps, step("ALTER TABLE %s MODIFY %s %s NOT NULL DEFAULT %s, LOCK = NONE", t, key, k.Type, unset(k.Type)))
	}
	return fmt.Sprintf(addKey, strings.Join(strings.Fields(t.Name), " "), step("ALTER TABLE %s ADD COLUMN %s %s", t, key, k.Type), trigger, strings.Join(steps, ";\n"))
}

// unset returns a default that the trigger replaces. Without one, MariaDB refuses an INSERT ... SELECT before the trigger runs.
func unset(columnType string) string {
	var size int
	switch _, _ = fmt.Sscanf(columnType, "binary(%d)", &size); {
	case strings.HasPrefix(columnType, "var"), strings.HasPrefix(columnType, "char"):
		return "''"
	case size > 0:
		return mydb.HexLiteral(string(make([]byte, size)))
	case columnType == "uuid":
		return "'00000000-0000-0000-0000-000000000000'"
	case strings.HasPrefix(columnType, "date"):
		return "'1000-01-01'"
	}
	return "0"
}

// shortName quotes a name, and ends it with a digest if the server would find it too long.
func shortName(name string) string {
	const longest = 64
	if runes := []rune(name); len(runes) > longest {
		name = fmt.Sprintf("%s%016x", string(runes[:longest-16]), xxhash.Sum64String(name))
	}
	return mydb.Quote(name)
}
