package transfer

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// Evict implements [migrate.Evictor]. To end another user's calls takes the
// privilege CONNECTION_ADMIN.
func (s *Store) Evict(ctx context.Context, epoch uint64) error {
	return s.db.Session(ctx, 0, func(c *mydb.Session) error {
		return c.WithLock(c.LockName(epoch, "evict"), func() error {
			for seat := range mydb.MoverLocks {
				var id sql.Null[uint64]
				err := c.Scan("SELECT is_used_lock("+c.LockName(epoch, seat)+")", &id)
				if id.Valid {
					err = c.Exec(fmt.Sprint("KILL ", id.V))
				}
				if err != nil && !mydb.HasNumber(err, mydb.UnknownThread) {
					return err
				}
			}
			return nil
		})
	})
}
