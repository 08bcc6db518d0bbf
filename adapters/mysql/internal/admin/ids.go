package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/inspect"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

func (db database) Series(ctx context.Context, node string) (sqladmin.SeriesRecord, error) {
	own, err := mydb.ReadNode(ctx, db.Pool)
	record := sqladmin.SeriesRecord{Limit: catalog.MostSeries, Next: own.IDsGiven}
	if own.Series.Valid {
		record.ByNode, record.Next = map[string]int{node: own.Series.V}, max(record.Next, own.Series.V+1)
	}
	return record, mydb.Wrap(err)
}

// SaveSeries refuses if the last of the series would have no room in a column.
func (db database) SaveSeries(ctx context.Context, node string, record sqladmin.SeriesRecord) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		if record.Next > catalog.SmallSeries {
			if err := requireRoom(c, record.Next-1); err != nil {
				return fmt.Errorf("an INT has room for the IDs of %d nodes, counting those that have left: %w", catalog.SmallSeries, err)
			}
		}
		return c.Alter(fmt.Sprintf("UPDATE sharding_store SET id_raised = id_raised AND id_series <=> %d, id_series = %[1]d, id_given = %d", record.ByNode[node], record.Next))
	})
}

func requireRoom(c *mydb.Session, series int) error {
	found, err := catalog.Read(c)
	if err != nil {
		return err
	}
	for _, name := range found.Sequences {
		if series >= found.SequenceStep(name) {
			return fmt.Errorf("%w: make BIGINT of the columns that sequence %s fills", sqlschema.ErrSchema, mydb.Quote(name))
		}
	}
	problems, err := inspect.NarrowIDs(c, found, series)
	return cmp.Or(err, sqlschema.Refusal(problems))
}

// CheckIDs fails on a column that is too narrow, since only its owner can choose a time to rewrite a table.
func (db database) CheckIDs(ctx context.Context) error {
	return db.Session(ctx, 0, func(c *mydb.Session) error { return requireRoom(c, 0) })
}

// Floors always leaves room for the IDs that a node gives out until it has gone to its own block.
func (db database) Floors(ctx context.Context, _ int, _ bool) (floors map[string]uint64, err error) {
	const room = 1 << 18
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		if floors, err = catalog.ReadCounters(c, ""); err != nil {
			return err
		}
		for name, next := range floors {
			if !found.Node.IDsRaised {
				floors[name] = max(next, next+room)
			}
		}
		for _, name := range found.Sequences {
			s, err := readSequence(c, name)
			if err != nil {
				return err
			}
			floors[name] = uint64(max(s.next, 0)) + room
		}
		return nil
	})
	return floors, err
}

func (db database) Interleave(ctx context.Context, _ int, floors map[string]uint64) error {
	return db.change(ctx, func(d *definer) error { return d.interleave(floors) })
}

func (d *definer) interleave(floors map[string]uint64) error {
	node := &d.found.Node
	if err := d.keepIDsApart(floors); err != nil || node.IDsRaised {
		return err
	}
	if err := d.Alter("UPDATE sharding_store SET id_raised = true"); err != nil {
		return err
	}
	node.IDsRaised = true
	return d.reconcile()
}

// keepIDsApart puts every generator that is not in the node's series there. The floors matter
// only to those that join it now. Without any, it waits for the node to have been interleaved.
func (d *definer) keepIDsApart(floors map[string]uint64) error {
	node := d.found.Node
	if !node.Series.Valid || floors == nil && !node.IDsRaised {
		return nil
	}
	for _, name := range d.found.Sequences {
		if err := d.interleaveSequence(name, floors[name]); err != nil {
			return err
		}
	}
	if len(d.found.WithIDs()) == 0 {
		return nil
	}
	counters, err := catalog.ReadCounters(d.Session, "")
	if err != nil {
		return err
	}
	raises := map[*catalog.Table]uint64{}
	for _, t := range d.found.WithIDs() {
		floor := max(counters[t.Name], 1)
		if !node.IDsRaised {
			floor = max(floor, floors[t.Name])
		}
		if next, ok := t.NextID(node.Series.V, floor); ok && next > max(counters[t.Name], 1) {
			raises[t] = next
		}
	}
	return transfer.RaiseIDs(d.Session, d.found, raises)
}

// A sequence is one of MariaDB's. Once nodes take turns at it, its increment is a multiple of
// its own, and its minimum keeps that: a client may use all the values up to the next.
type sequence struct{ next, start, increment, minimum int64 }

func readSequence(c *mydb.Session, name string) (s sequence, err error) {
	err = c.Scan("SELECT next_not_cached_value, start_value, increment, minimum_value FROM "+mydb.Quote(name), &s.next, &s.start, &s.increment, &s.minimum)
	return s, err
}

func (d *definer) interleaveSequence(name string, floor uint64) error {
	s, err := readSequence(d.Session, name)
	if err != nil {
		return err
	}
	series, step, unit := int64(d.found.Node.Series.V), int64(d.found.SequenceStep(name)), max(s.increment, 1)
	if s.start >= s.increment && (s.increment == catalog.SmallSeries*s.minimum || s.increment == catalog.MostSeries*s.minimum) {
		if unit = s.minimum; s.start%s.increment == series*unit && s.increment >= step*unit {
			return nil
		}
	}
	start := (max(s.next, int64(floor))/(step*unit)+1)*step*unit + series*unit
	return transfer.UnderTraffic(d.Session, d.found, func() error {
		return d.Alter(fmt.Sprintf("ALTER SEQUENCE %s INCREMENT BY %d MINVALUE %d START WITH %d RESTART WITH %[4]d", mydb.Quote(name), step*unit, unit, start))
	})
}
