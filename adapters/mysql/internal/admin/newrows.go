package admin

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A migration runs on every node, so the rows that it makes need keys and IDs of their node's own.

// placement is that of a node which has no move.
func placement(c *mydb.Session, keyspace migrate.Keyspace) (sqladmin.Placement, error) {
	slots, err := mydb.List[int](c, "SELECT slot FROM "+mydb.Quote(c.Database)+".sharding_fences WHERE state = 4 ORDER BY slot LIMIT 2147483647")
	return sqladmin.Placement{Keyspace: keyspace, Owns: func(slot int) bool {
		_, served := slices.BinarySearch(slots, slot)
		return served
	}}, err
}

// checkNewKeys fails if the open transaction has given a row a key that does not belong here.
func checkNewKeys(c *mydb.Session, keyspace migrate.Keyspace) error {
	database := mydb.Quote(c.Database)
	marks := fmt.Sprintf("%s.sharding_marks WHERE slot = %d", database, catalog.NoSlot)
	if noted, err := c.Exists(marks); !noted {
		return err
	}
	place, err := placement(c, keyspace)
	if err != nil {
		return err
	}
	var table string
	var key sql.NullString
	var form catalog.KeyForm
	err = c.Stream("SELECT table_name, row_key, (SELECT key_form FROM "+database+".sharding_tables WHERE name = table_name) FROM "+marks+" LIMIT 9223372036854775807",
		[]any{&table, &key, &form}, func() error {
			if _, ok := place.Place(sqladmin.KeyCount{Key: key}); !ok || !form.Takes(key.String) {
				return fmt.Errorf("%w: it gives a row of %s the key %q, which this node does not serve; write such a row in a call with that key",
					migrate.ErrWrongSlot, mydb.Quote(table), key.String)
			}
			return nil
		})
	if err != nil {
		return err
	}
	return c.Exec("DELETE FROM " + marks)
}

// mendGuard sets the database up again, and checks the keys of the tables that a migration has rebuilt.
func mendGuard(c *mydb.Session, keyspace migrate.Keyspace) error {
	d := &definer{Session: c}
	if err := sqladmin.SetUpWith(c.Ctx, d); err != nil {
		return err
	}
	unchecked := d.found.Unchecked()
	if !d.stage.Checks() || len(unchecked) == 0 || slices.ContainsFunc(unchecked, func(t *catalog.Table) bool { return !t.Guarded() }) {
		return nil
	}
	place, err := placement(c, keyspace)
	if err == nil {
		d, err = load(c)
	}
	if err != nil {
		return err
	}
	problems, err := d.adopt(place)
	return cmp.Or(err, sqlschema.Refusal(problems))
}

// raiseNewIDs gives the node's series to the undeclared tables that a statement may fill from sharded
// ones. Any other stays as it is, since it may be a reference table, whose IDs must be alike on all nodes.
func (db database) raiseNewIDs(ctx context.Context, before *catalog.Catalog, statement string) error {
	names := sqltext.Tables(statement)
	if !before.Node.IDsRaised || !changesRows.MatchString(statement) || !slices.ContainsFunc(names, func(name string) bool { return before.Table(name).Sharded() }) ||
		!slices.ContainsFunc(names, func(name string) bool {
			return before.Table(name) == nil || before.Table(name).Kind == sqlschema.Undeclared
		}) {
		return nil
	}
	return db.define(ctx, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		counters, err := catalog.ReadCounters(c, "")
		if err != nil {
			return err
		}
		raises := map[*catalog.Table]uint64{}
		for _, t := range found.Of(sqlschema.Undeclared) {
			if next, ok := t.FirstOwnID(counters[t.Name]); ok && next > max(counters[t.Name], 1) && slices.Contains(names, t.Name) {
				raises[t] = next
			}
		}
		return transfer.RaiseIDs(c, found, raises)
	})
}
