package mydb

import (
	"fmt"
	"time"
)

// Alter runs DDL. Every query on a table queues behind a waiting ALTER TABLE, so
// it waits for locks as briefly as it can, and tries again until ctx ends.
func (c *Session) Alter(statement string) error {
	return c.RetryLocks(time.Second, func() error { return c.Exec(statement) })
}

// SetStrict says whether the sharded tables refuse every write outside a guarded call.
func (c *Session) SetStrict(strict bool) error {
	return c.Alter(fmt.Sprintf("UPDATE sharding_tables SET strict = %t", strict))
}
