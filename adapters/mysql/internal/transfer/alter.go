package transfer

import (
	"errors"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// LockingStatement returns one that takes the metadata locks that any write could need.
func LockingStatement(found *catalog.Catalog, views bool) string {
	lock := func(database string, tables []*catalog.Table) string {
		return mydb.JoinEach(tables, "", func(t *catalog.Table) string {
			return ", (SELECT 1 FROM " + database + t.String() + " WHERE false FOR UPDATE)"
		})
	}
	keyed, global := slices.Concat(found.Of(sqlschema.Sharded), found.Of(sqlschema.Local)), found.Of(sqlschema.Global)
	statement := "DO 0" + lock("", keyed) + lock("", global)
	if !views {
		return statement
	}
	return statement + lock(mydb.Quote(mydb.KeyViews.Of(found.Database))+".", keyed) + lock(mydb.Quote(mydb.GlobalViews.Of(found.Database))+".", global)
}

// UnderTraffic runs DDL under guarded traffic. A transaction that has read a table and then writes
// it deadlocks with a waiting ALTER TABLE, and is always the victim. So meanwhile calls lock every
// table as they are admitted, when losing costs nothing. It may be nested.
func UnderTraffic(c *mydb.Session, found *catalog.Catalog, ddl func() error) error {
	if c.Altering {
		return ddl()
	}
	slots, err := mydb.List[int](c, "SELECT slot FROM sharding_fences WHERE state IN (2, 4) ORDER BY slot")
	if err != nil {
		return err
	}
	if len(slots) == 0 {
		return ddl()
	}
	c.Altering = true
	defer func() { c.Altering = false }()
	return c.WithLock(c.LockName("setup"), func() error {
		if err := c.Alter("UPDATE sharding_store SET locks = " + mydb.HexLiteral(LockingStatement(found, found.Node.Confined))); err != nil {
			return err
		}
		err := awaitCalls(c, slots)
		if err == nil {
			err = ddl()
		}
		return errors.Join(err, c.Alter("UPDATE sharding_store SET locks = NULL"))
	})
}
