package admin

import (
	"context"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
)

// A node's series is its auto_increment_offset, less one. Guarded calls set that and the step.

func (db database) Series(ctx context.Context, node string) (sqladmin.SeriesRecord, error) {
	record := sqladmin.SeriesRecord{Limit: catalog.IDStep}
	var offset int
	err := db.Session(ctx, 0, func(c *mydb.Session) error {
		return c.Scan("SELECT coalesce(id_offset, 0), greatest(id_given, coalesce(id_offset, 0)) FROM sharding_store", &offset, &record.Next)
	})
	if offset > 0 {
		record.ByNode = map[string]int{node: offset - 1}
	}
	return record, err
}

// SaveSeries does nothing while no sharded table has such IDs, since the step applies to every table.
func (db database) SaveSeries(ctx context.Context, node string, record sqladmin.SeriesRecord) error {
	return db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		return c.Alter(fmt.Sprintf(`UPDATE sharding_store SET id_raised = id_raised AND id_offset <=> %d, id_offset = %[1]d, id_step = %d, id_given = %d
			WHERE id_offset IS NOT NULL OR %t`, record.ByNode[node]+1, catalog.IDStep, record.Next, len(found.WithIDs()) > 0))
	})
}

// Floors needs no room for other nodes' sake, because SaveSeries has started the step already.
func (db database) Floors(ctx context.Context, _ int, _ bool) (floors map[string]uint64, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		floors, err = nextIDs(c)
		return err
	})
	return floors, err
}

func nextIDs(c *mydb.Session) (map[string]uint64, error) {
	byTable := map[string]uint64{}
	var name string
	var next uint64
	return byTable, c.Each(`SELECT TABLE_NAME, AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = database() AND AUTO_INCREMENT > 0`,
		[]any{&name, &next}, func() { byTable[name] = next })
}

func (db database) Interleave(ctx context.Context, _ int, floors map[string]uint64) error {
	return db.Session(ctx, 0, func(c *mydb.Session) error {
		if due, err := c.Exists("sharding_store WHERE id_offset IS NOT NULL AND NOT id_raised"); !due {
			return err
		}
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		next, err := nextIDs(c)
		for _, t := range found.WithIDs() {
			if err == nil && next[t.Name] < floors[t.Name] {
				err = underTraffic(c, func() error { return c.Alter(fmt.Sprintf("ALTER TABLE %s AUTO_INCREMENT = %d", t, floors[t.Name])) })
			}
		}
		if err != nil {
			return err
		}
		return c.Alter("UPDATE sharding_store SET id_raised = true")
	})
}
