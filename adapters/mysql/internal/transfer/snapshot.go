package transfer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate"
)

// snapshot runs fn, which may take long, on one state of the database. Every query of a
// table that it has locked or read would queue behind an ALTER TABLE, so it gives way.
func snapshot(db *mydb.DB, c *mydb.Session, locked []*catalog.Table, fn func() error) error {
	var id uint64
	if err := c.Scan("SELECT connection_id()", &id); err != nil {
		return err
	}
	for _, statement := range []string{"SET wait_timeout = 86400", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"} {
		if err := c.Exec(statement); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(c.Ctx)
	defer stop()
	gaveWay := make(chan bool, 1)
	go func() { gaveWay <- giveWay(ctx, db, c.Server, id) }()

	err := c.Transact("START TRANSACTION READ ONLY", func() error {
		if err := lockDefinitions(c, locked); err != nil {
			return err
		}
		return fn()
	})
	stop()
	if <-gaveWay {
		mydb.Release(c.Conn, false) // the KILL may be on its way
		if err != nil && !errors.Is(err, errStopped) {
			return cluster.ErrGaveWay
		}
	}
	return err
}

// lockDefinitions keeps DDL from the tables until the transaction ends. It must come
// before the first read, which takes the snapshot: MariaDB does not always refuse
// to read a table that was rewritten since, and then shows its later state.
func lockDefinitions(c *mydb.Session, tables []*catalog.Table) error {
	if len(tables) == 0 {
		return nil
	}
	err := c.Exec("DO " + mydb.JoinEach(tables, ", ", func(t *catalog.Table) string { return "(SELECT 1 FROM " + t.String() + " WHERE false)" }))
	if mydb.HasNumber(err, mydb.UnknownTable) {
		return fmt.Errorf("%w: %w", migrate.ErrSchemaChanged, err)
	}
	return err
}

// giveWay kills a connection as soon as anyone waits for a table of the database.
func giveWay(ctx context.Context, db *mydb.DB, server *mydb.Server, id uint64) bool {
	waiting := `SELECT count(*) > 0 FROM information_schema.PROCESSLIST WHERE STATE = 'Waiting for table metadata lock' AND ` + server.UsesNode()
	for retry.Sleep(ctx, 50*time.Millisecond) == nil {
		var found bool
		if db.Pool.QueryRowContext(ctx, waiting).Scan(&found) == nil && found {
			_, _ = db.Pool.ExecContext(ctx, fmt.Sprint("KILL ", id)) // the caller closes it in any case
			return true
		}
	}
	return false
}
