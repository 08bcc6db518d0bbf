// Package upgrade alone knows format 2, in which every row had its slot in the column
// sharding_slot. Upgrading adds format 3's objects beside the old ones, so that instances of
// both releases can work. Adopting the database then removes the old ones.
package upgrade

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/rights"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

const slotColumn = "sharding_slot"

// Maintenance is the assignment by which the old triggers know a migration.
const Maintenance = "@sharding_migrating = 1"

// Run upgrades a database, unless that has been done. It may be repeated after any failure.
func Run(ctx context.Context, db *mydb.DB) error {
	return db.Borrow(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		return c.WithLock(c.LockName("setup"), func() error {
			node, err := mydb.ReadNode(ctx, c.Conn)
			if errors.Is(err, migrate.ErrNeedsUpgrade) {
				node.Stage, err = mydb.Upgraded, addFormat3(c)
			}
			if err != nil || node.Stage != mydb.Upgraded {
				return err
			}
			return convertIDs(c)
		})
	})
}

// The first of these shuts out a mover of the old release, whose INSERT names no columns.
var newColumns = []string{
	"sharding_fences ADD leftover tinyint NOT NULL DEFAULT 2",
	"sharding_migrations ADD resumption longblob",
	"sharding_tables ADD unconfined boolean NOT NULL DEFAULT false, ADD hash_tags boolean NOT NULL DEFAULT false, ADD distinct_names blob, " +
		"ADD claimed mediumblob, ADD versions boolean NOT NULL DEFAULT false, ADD invoker boolean NOT NULL DEFAULT false",
	`sharding_store ADD stage varbinary(16) NOT NULL DEFAULT '', ADD confined boolean NOT NULL DEFAULT false, ADD edition int NOT NULL DEFAULT 0,
		ADD locks mediumblob, ADD served bigint NOT NULL DEFAULT 0, ADD listed int NOT NULL DEFAULT 0, ADD unlisted int NOT NULL DEFAULT 0,
		ADD origin varbinary(256), ADD id_series int`,
}

func addFormat3(c *mydb.Session) error {
	const duplicateColumn = 1060
	for _, columns := range newColumns {
		if err := alterColumns(c, "ALTER TABLE "+columns); err != nil && !mydb.HasNumber(err, duplicateColumn) {
			return err
		}
	}
	for _, step := range []func(*mydb.Session) error{(*mydb.Session).CreateMissingObjects, rights.Admit, replaceDoors, findLeftovers} {
		if err := step(c); err != nil {
			return err
		}
	}
	return c.Write(func() error {
		var scheme schemeName
		if err := c.Scan("SELECT coalesce(scheme, '') FROM sharding_store FOR UPDATE", &scheme); err != nil {
			return err
		}
		for _, statement := range []string{
			"REPLACE INTO sharding_bypass (strict, moving) VALUES (true, false)",
			fmt.Sprintf("UPDATE sharding_tables SET hash_tags = %t WHERE kind = 'sharded'", sqlschema.Tagged(scheme)),
			fmt.Sprintf("UPDATE sharding_store SET stage = '%s', origin = database(), id_series = id_offset - 1, id_raised = false", mydb.Upgraded),
		} {
			if err := c.Exec(statement); err != nil {
				return err
			}
		}
		// With no layout at hand this counts the slots that cuts have retired, so reads across shards look at the fences.
		return transfer.Summarize(c, scheme)
	})
}

// alterColumns fails no call's snapshot. A call reads sharding_store before it has one.
func alterColumns(c *mydb.Session, statement string) error {
	if strings.Contains(statement, "sharding_store ") {
		return c.Alter(statement)
	}
	return c.AlterBetweenCalls(statement)
}

// A schemeName is a keyspace of which only the name is known.
type schemeName string

func (s schemeName) Scheme() string { return string(s) }
func (schemeName) Len() int         { return 0 }
func (schemeName) Slot(string) int  { return -1 }

// replaceDoors makes a view of the copy of the fences that the old triggers read, since nobody will keep it up to date.
func replaceDoors(c *mydb.Session) error {
	isTable, err := c.Exists("information_schema.TABLES WHERE TABLE_SCHEMA = database() AND TABLE_NAME = 'sharding_doors' AND TABLE_TYPE <> 'VIEW'")
	if err != nil {
		return err
	}
	if !isTable {
		return c.Alter("DROP TABLE IF EXISTS sharding_old_doors")
	}
	return c.Alter("CREATE OR REPLACE VIEW sharding_new_doors AS SELECT slot, state, gate FROM sharding_fences",
		"RENAME TABLE sharding_doors TO sharding_old_doors, sharding_new_doors TO sharding_doors", "DROP TABLE sharding_old_doors")
}

// labelled returns the quoted names of the tables that have the column.
func labelled(c *mydb.Session) ([]string, error) {
	names, err := mydb.List[string](c, "SELECT TABLE_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND COLUMN_NAME = '"+slotColumn+"' AND EXTRA LIKE '%INVISIBLE%'")
	for i, name := range names {
		names[i] = mydb.Quote(name)
	}
	return names, err
}

// findLeftovers notes which of the slots that have left have been purged.
func findLeftovers(c *mydb.Session) error {
	tables, err := labelled(c)
	if err != nil {
		return err
	}
	purged := mydb.JoinEach(tables, "", func(table string) string {
		return " AND NOT EXISTS (SELECT 1 FROM " + table + " t WHERE t." + slotColumn + " = f.slot)"
	})
	slots, err := mydb.List[int](c, "SELECT slot FROM sharding_fences f WHERE state = 0 OR state = 5"+purged+" ORDER BY slot")
	if err != nil {
		return err
	}
	return c.Alter("UPDATE sharding_fences SET leftover = 0 WHERE " + mydb.Among("slot", slots))
}

// convertIDs ends the step of 4,096 between a node's IDs. No node knows how far the others
// have come, so all go on above a mark that it would take 2^36 rows to reach with that step.
func convertIDs(c *mydb.Session) error {
	var step sql.Null[int]
	if err := c.Scan("SELECT id_step FROM sharding_store", &step); err != nil || !step.Valid {
		return err
	}
	found, err := catalog.Read(c)
	if err != nil {
		return err
	}
	counters, err := catalog.ReadCounters(c, "")
	if err != nil {
		return err
	}
	raises := map[*catalog.Table]uint64{}
	for _, t := range found.WithIDs() {
		for _, mark := range []uint64{1 << 30, 1 << 48} { // the first is for a column that was never widened
			if next, ok := t.NextID(found.Node.Series.V, max(mark, counters[t.Name])); ok {
				raises[t] = next
			}
		}
	}
	// Old instances take their metadata locks first by a procedure.
	err = c.Alter("DROP PROCEDURE IF EXISTS sharding_lock_tables", "CREATE PROCEDURE sharding_lock_tables() "+transfer.LockingStatement(found, false),
		"UPDATE sharding_store SET altering = true")
	if err == nil {
		err = transfer.RaiseIDs(c, found, raises)
	}
	if err == nil {
		err = c.Alter("UPDATE sharding_store SET id_step = NULL, id_raised = true")
	}
	return errors.Join(err, c.Alter("UPDATE sharding_store SET altering = false"))
}

// SetStrict tells the old triggers, if the database has them.
func SetStrict(c *mydb.Session, strict bool) error {
	if upgraded, err := c.Exists(fmt.Sprintf("sharding_store WHERE stage = '%s'", mydb.Upgraded)); !upgraded {
		return err
	}
	return c.Alter(fmt.Sprintf("UPDATE sharding_tables SET strict = %t", strict))
}

// FollowCut gives rows their new slots after a cut that the old release began. Its instances read by them.
func FollowCut(ctx context.Context, db *mydb.DB, cut migrate.Cut) error {
	if node, err := mydb.ReadNode(ctx, db.Pool); err != nil || node.Stage != mydb.Upgraded || len(cut.Split) == 0 {
		return mydb.Wrap(err)
	}
	return db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err == nil {
			err = c.Patient()
		}
		if err != nil {
			return err
		}
		for _, t := range found.Of(sqlschema.Sharded) {
			for keys, err := range t.KeyColumn().Pages(func(query string) ([]string, error) { return mydb.List[string](c, query) }) {
				for i := 0; err == nil && i < len(keys); i++ {
					err = relabel(c, t, keys[i], cut)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func relabel(c *mydb.Session, t *catalog.Table, key string, cut migrate.Cut) error {
	from, to := cut.From.Slot(key), cut.To.Slot(key)
	statement := fmt.Sprintf("UPDATE %s SET %s = %d%s WHERE %[2]s = %[5]d AND %[6]s LIMIT %[7]d", t, slotColumn, to, t.KeepTimes(), from, t.KeyColumn().Among([]string{key}), mydb.PageSize)
	for rows := mydb.PageSize; from != to && rows == mydb.PageSize; {
		err := c.Write(func() (err error) {
			rows, err = c.Change(statement)
			return err
		})
		if err == nil && cut.Pace != nil {
			err = cut.Pace(c.Ctx, rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Finish is the last step of adopting a database, once its new triggers have replaced the old.
func Finish(c *mydb.Session, found *catalog.Catalog, keyspace migrate.Keyspace) error {
	if old, err := isOld(c); !old {
		return err
	}
	err := c.Write(func() error {
		if err := c.Scan("SELECT 1 FROM sharding_store FOR UPDATE", new(int)); err != nil {
			return err
		}
		return transfer.Summarize(c, keyspace)
	})
	if err != nil {
		return err
	}
	return Remove(c, found)
}

func isOld(c *mydb.Session) (bool, error) {
	return c.Exists("information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND TABLE_NAME = 'sharding_store' AND COLUMN_NAME = 'id_step'")
}

// Remove drops all that only format 2 had, if the database has any. The old triggers must have gone.
func Remove(c *mydb.Session, found *catalog.Catalog) error {
	if old, err := isOld(c); !old {
		return err
	}
	for name := range strings.FieldsSeq("admit admit_view end refuse check lock_tables") {
		if err := c.Alter("DROP PROCEDURE IF EXISTS sharding_" + name); err != nil {
			return err
		}
	}
	tables, err := labelled(c)
	if err != nil {
		return err
	}
	err = transfer.UnderTraffic(c, found, func() error {
		for _, table := range tables {
			if err := dropColumn(c, table); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = c.Alter("DROP VIEW IF EXISTS sharding_doors")
	}
	if err == nil {
		err = dropQuietly(c, "ALTER TABLE sharding_tables DROP strict")
	}
	if err != nil {
		return err
	}
	return dropQuietly(c, "ALTER TABLE sharding_store DROP altering, DROP id_step, DROP id_offset")
}

// dropColumn leaves the column, which is invisible and does no harm, if dropping it would stop the table's writes.
func dropColumn(c *mydb.Session, table string) error {
	const noSuchName = 1091
	if err := c.AlterBetweenCalls("ALTER TABLE " + table + " DROP INDEX " + slotColumn); err != nil && !mydb.HasNumber(err, noSuchName) {
		return err
	}
	return dropQuietly(c, "ALTER TABLE "+table+" DROP COLUMN "+slotColumn)
}

// dropQuietly drops columns without a rebuild if it can, since that fails the snapshots that are older.
func dropQuietly(c *mydb.Session, statement string) error {
	const noSuchName, tooManyVersions = 1091, 4092
	err := alterColumns(c, statement+", ALGORITHM = INSTANT")
	if mydb.HasNumber(err, mydb.NotOnline, mydb.NotOnlineBecause, tooManyVersions) {
		err = c.Alter(statement + ", LOCK = NONE")
	}
	if mydb.HasNumber(err, mydb.NotOnline, mydb.NotOnlineBecause, noSuchName) {
		return nil
	}
	return err
}
