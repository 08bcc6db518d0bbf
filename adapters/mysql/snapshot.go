package mysql

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding/migrate"
)

// snapshot runs fn, which may take long, on one state of the database. Every query of a
// table that it has locked or read would queue behind an ALTER TABLE, so it gives way.
func (s *Store) snapshot(c *session, locked []*table, fn func() error) error {
	var id uint64
	if err := c.scan("SELECT connection_id()", &id); err != nil {
		return err
	}
	for _, statement := range []string{"SET wait_timeout = 86400", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"} {
		if err := c.exec(statement); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	gaveWay := make(chan bool, 1)
	go func() { gaveWay <- s.giveWay(ctx, id) }()

	err := c.transact("START TRANSACTION READ ONLY", func() error {
		if err := c.lockDefinitions(locked); err != nil {
			return err
		}
		return fn()
	})
	stop()
	if <-gaveWay {
		release(c.conn, false) // the KILL may be on its way
		if err != nil && !errors.Is(err, errStopped) {
			return fmt.Errorf("%w: the copy gave way to a statement that waited for a table's metadata lock", migrate.ErrSchemaChanged)
		}
	}
	return err
}

// lockDefinitions keeps DDL from the tables until the transaction ends. It must come
// before the first read, which takes the snapshot: MariaDB does not always refuse
// to read a table that was rewritten since, and then shows its later state.
func (c *session) lockDefinitions(tables []*table) error {
	if len(tables) == 0 {
		return nil
	}
	err := c.exec("DO " + joinEach(tables, ", ", func(t *table) string { return "(SELECT 1 FROM " + t.String() + " WHERE false)" }))
	if hasNumber(err, unknownTable) {
		return fmt.Errorf("%w: %w", migrate.ErrSchemaChanged, err)
	}
	return err
}

// giveWay kills a connection as soon as anyone waits for a table of the database.
func (s *Store) giveWay(ctx context.Context, id uint64) bool {
	const waiting = `SELECT count(*) > 0 FROM information_schema.PROCESSLIST WHERE STATE = 'Waiting for table metadata lock' AND DB = database()`
	for sleep(ctx, 50*time.Millisecond) == nil {
		var found bool
		if s.db.QueryRowContext(ctx, waiting).Scan(&found) == nil && found {
			_, _ = s.db.ExecContext(ctx, fmt.Sprint("KILL ", id)) // the caller closes it in any case
			return true
		}
	}
	return false
}
