package mydb

import "time"

// Alter runs DDL. Every query on a table queues behind a waiting ALTER TABLE, so
// it waits for locks as briefly as it can, and tries again until ctx ends.
func (c *Session) Alter(statement string) error {
	return c.RetryLocks(time.Second, func() error { return c.Exec(statement) })
}
