package transfer

import (
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// sendFloor tells the target how high a table's IDs go, before it is sent any of its rows.
func sendFloor(c *mydb.Session, t *catalog.Table, out *batcher) error {
	if t.ID() == nil && t.GlobalIDs() == 0 || out.floored[t.Name] {
		return nil
	}
	highest, err := highestID(c, t)
	if err == nil {
		err = out.reserve(len(t.Name))
	}
	if err != nil {
		return err
	}
	if out.floored[t.Name] = true; out.Floors == nil {
		out.Floors = map[string]uint64{}
	}
	out.Floors[t.Name] = max(highest, highest+1)
	return nil
}

// highestID counts a global table's deleted rows too, since every node draws its IDs from one range.
func highestID(c *mydb.Session, t *catalog.Table) (highest uint64, err error) {
	if t.Global() {
		counters, err := catalog.ReadCounters(c, t.Name)
		return max(counters[t.Name], 1) - 1, err
	}
	err = c.Scan(fmt.Sprintf("SELECT greatest(coalesce(max(%s), 0), 0) FROM %s", mydb.Quote(t.ID().Name), t), &highest)
	return highest, err
}

// makeWay takes blocks of IDs above those that are about to arrive. InnoDB would
// otherwise continue after the highest of them, in a block of the source's.
func (s *Store) makeWay(c *mydb.Session, scope migrate.Scope, epoch uint64, floors map[string]uint64) error {
	if err := checkFences(c, scope.Slots[:1], epoch, migrate.Importing); err != nil {
		return err
	}
	found, err := s.catalogOf(c, epoch)
	if err != nil {
		return err
	}
	raises := map[*catalog.Table]uint64{}
	for name, floor := range floors {
		t := found.Table(name)
		if !t.Global() && (!t.Sharded() || t.ID() == nil || !found.Node.IDsRaised) { // if it has no ID here, the shapes will be found to differ
			continue
		}
		counters, err := catalog.ReadCounters(c, name)
		if err != nil {
			return err
		}
		switch next, ok := t.NextID(found.Node.Series.V, floor); {
		case floor <= max(counters[name], 1):
		case t.Global(): // with room for those that come during the move, so that the freeze needs no DDL
			raises[t] = floor + min((max(t.GlobalIDs(), floor)-floor)/64, 1<<20)
		case ok:
			raises[t] = next
		case t.NeedsOwnIDs():
			return migrate.RemedyCheck.Errorf("%w: the IDs of %s have no room for a block above %d; make them BIGINT", sqlschema.ErrSchema, t, floor)
		}
	}
	return RaiseIDs(c, found, raises)
}

// RaiseIDs raises the tables' counters.
func RaiseIDs(c *mydb.Session, found *catalog.Catalog, to map[*catalog.Table]uint64) error {
	if len(to) == 0 {
		return nil
	}
	return UnderTraffic(c, found, func() error {
		alter := func(statement string) error { return c.Alter(statement) }
		if c.Altering { // or the node serves no call
			alter = c.AlterBetweenCalls
		}
		for t, next := range to {
			if err := alter(fmt.Sprintf("CALL sharding_raise(%s, %d)", mydb.TextLiteral(t.Name), next)); err != nil {
				return err
			}
		}
		return nil
	})
}
