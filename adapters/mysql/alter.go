package mysql

import (
	"errors"
	"slices"
	"time"
)

// alter runs DDL. Every query on a table queues behind a waiting ALTER TABLE, so
// it waits for locks as briefly as it can, and tries again until ctx ends.
func (c *session) alter(statement string) error {
	return c.patiently(time.Second, func() error { return c.exec(statement) })
}

// lockTables is the procedure that sharding_admit calls while the store is altering.
const lockTables = "sharding_lock_tables"

// cautiously runs DDL under guarded traffic. A transaction that has used one table
// and wants another deadlocks with a waiting ALTER TABLE, and is always the victim.
// So meanwhile calls lock every table as they are admitted, when losing costs nothing.
func (c *session) cautiously(ddl func() error) error {
	slots, err := list[int](c, "SELECT slot FROM sharding_fences WHERE state IN (2, 4) ORDER BY slot")
	if err != nil {
		return err
	}
	if len(slots) == 0 {
		return ddl()
	}
	found, err := c.readCatalog()
	if err != nil {
		return err
	}
	locks := joinEach(slices.Concat(found.of(Sharded), found.of(Local)), "", func(t *table) string {
		return "SELECT count(*) INTO sharding_none FROM " + t.String() + " WHERE false FOR UPDATE;\n"
	})
	for _, statement := range []string{
		"DROP PROCEDURE IF EXISTS " + lockTables,
		"CREATE PROCEDURE " + lockTables + "() BEGIN\nDECLARE sharding_none int;\n" + locks + "END",
		"UPDATE sharding_store SET altering = true",
	} {
		if err := c.alter(statement); err != nil {
			return err
		}
	}
	if err = c.outwaitCalls(slots); err == nil {
		err = ddl()
	}
	return errors.Join(err, c.alter("UPDATE sharding_store SET altering = false"), c.alter("DROP PROCEDURE IF EXISTS "+lockTables))
}
