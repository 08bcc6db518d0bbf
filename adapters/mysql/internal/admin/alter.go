package admin

import (
	"errors"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqlschema"
)

// lockTables is the procedure that sharding_admit calls while the store is altering.
const lockTables = "sharding_lock_tables"

// underTraffic runs DDL under guarded traffic. A transaction that has used one table
// and wants another deadlocks with a waiting ALTER TABLE, and is always the victim.
// So meanwhile calls lock every table as they are admitted, when losing costs nothing.
func underTraffic(c *mydb.Session, ddl func() error) error {
	slots, err := mydb.List[int](c, "SELECT slot FROM sharding_fences WHERE state IN (2, 4) ORDER BY slot")
	if err != nil {
		return err
	}
	if len(slots) == 0 {
		return ddl()
	}
	found, err := catalog.Read(c)
	if err != nil {
		return err
	}
	locks := mydb.JoinEach(slices.Concat(found.Of(sqlschema.Sharded), found.Of(sqlschema.Local)), "", func(t *catalog.Table) string {
		return "SELECT count(*) INTO sharding_none FROM " + t.String() + " WHERE false FOR UPDATE;\n"
	})
	for _, statement := range []string{
		"DROP PROCEDURE IF EXISTS " + lockTables,
		"CREATE PROCEDURE " + lockTables + "() BEGIN\nDECLARE sharding_none int;\n" + locks + "END",
		"UPDATE sharding_store SET altering = true",
	} {
		if err := c.Alter(statement); err != nil {
			return err
		}
	}
	if err = transfer.AwaitCalls(c, slots); err == nil {
		err = ddl()
	}
	return errors.Join(err, c.Alter("UPDATE sharding_store SET altering = false"), c.Alter("DROP PROCEDURE IF EXISTS "+lockTables))
}
