package mydb

import (
	"cmp"
	"time"
)

// Alter runs DDL. Every query on a table queues behind a waiting ALTER TABLE, so
// it waits for locks as briefly as it can, and tries again until ctx ends.
func (c *Session) Alter(statements ...string) error {
	for _, statement := range statements {
		if err := c.RetryLocks(time.Second, func() error { return c.Exec(statement) }); err != nil {
			return err
		}
	}
	return nil
}

// AlterBetweenCalls is [Session.Alter] for DDL that takes no time. On MySQL, ALTER TABLE goes on to lock
// the table's views, and so deadlocks with a read that waits for it, and even an instant change of columns fails
// each older snapshot. Every call uses one of the tables that another connection locks meanwhile, so none is open.
func (c *Session) AlterBetweenCalls(statement string) error {
	if c.MariaDB {
		return c.Alter(statement)
	}
	conn, err := c.pool.Conn(c.Ctx)
	if err != nil {
		return err
	}
	defer Release(conn, false)
	other := &Session{Server: c.Server, Ctx: c.Ctx, Conn: conn}
	if err := other.Exec("SET lock_wait_timeout = 1, wait_timeout = 5"); err != nil {
		return err
	}
	return c.RetryLocks(time.Second, func() error {
		if err := other.Exec("LOCK TABLES sharding_gates WRITE, sharding_store WRITE"); err != nil {
			return err
		}
		err := c.Exec(statement)
		return cmp.Or(err, other.Exec("UNLOCK TABLES"))
	})
}
