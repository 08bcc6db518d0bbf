package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A definer implements [sqladmin.Definer] on a session that holds the lock for it.
type definer struct {
	*mydb.Session
	found  *catalog.Catalog
	before map[*catalog.Table]string // each one's row of sharding_tables
}

// setUp is the workflow of that name, on a session that has other work too.
func setUp(c *mydb.Session, tables ...shardsql.Table) error {
	return sqladmin.SetUpWith(c.Ctx, &definer{Session: c}, tables...)
}

func (d *definer) Declare(_ context.Context, tables []shardsql.Table) (_ []migrate.Problem, err error) {
	if d.found, err = catalog.Read(d.Session); err != nil {
		return nil, err
	}
	d.before = map[*catalog.Table]string{}
	for _, t := range d.found.Tables {
		d.before[t] = declaration(t)
	}
	return d.found.Declare(tables), nil
}

func (d *definer) Install(context.Context) error {
	c, found := d.Session, d.found
	if err := install(c); err != nil {
		return err
	}
	for _, t := range found.Tables {
		// Triggers follow a table that is renamed, and its successor needs their names.
		if !t.Sharded() {
			if err := dropTriggers(c, t, nil); err != nil {
				return err
			}
		}
	}
	for _, t := range found.Tables {
		if err := setUpTable(c, t, d.before[t]); err != nil {
			return err
		}
	}
	return adoptEmpty(c, found)
}

func install(c *mydb.Session) error {
	err := mydb.CheckFormat(c.Ctx, c.Conn)
	fresh := errors.Is(mydb.Wrap(err), sqlschema.ErrNotSetUp)
	if err != nil && !fresh {
		return err
	}
	missing, err := c.MissingObjects()
	for _, o := range missing {
		if err == nil {
			err = c.Alter(o.Statement)
		}
	}
	if err != nil || !fresh {
		return err
	}
	return c.Exec(fmt.Sprintf("INSERT INTO sharding_store (format) VALUES (%d)", mydb.Format))
}

// declaration returns the table's row of sharding_tables.
func declaration(t *catalog.Table) string {
	return fmt.Sprintf("%s, '%s', %s, %s, %d", mydb.HexLiteral(t.Name), t.Kind, mydb.HexLiteral(t.KeyName), mydb.HexLiteral(string(t.Form)), t.Adoption)
}

// setUpTable does what a table still needs, and takes no lock if that is nothing.
func setUpTable(c *mydb.Session, t *catalog.Table, declared string) error {
	if !t.Exists {
		return c.Alter("DELETE FROM sharding_tables WHERE name = " + mydb.HexLiteral(t.Name))
	}
	if t.Sharded() && t.Column(mydb.SlotColumn) == nil {
		if err := addSlotColumn(c, t); err != nil {
			return err
		}
	}
	if row := declaration(t); row != declared {
		err := c.Alter(`INSERT INTO sharding_tables SELECT ` + row + `, coalesce(max(strict), false) FROM sharding_tables others ON DUPLICATE KEY UPDATE
			kind = VALUES(kind), key_column = VALUES(key_column), key_form = VALUES(key_form), adoption = VALUES(adoption)`)
		if err != nil {
			return err
		}
	}
	if !t.Sharded() {
		return nil
	}
	for _, missing := range t.MissingTriggers() {
		if err := c.Alter(fmt.Sprintf("CREATE TRIGGER %s %s ON %s FOR EACH ROW %s", missing.Name, missing.Event, t, missing.Body)); err != nil {
			return err
		}
	}
	return dropTriggers(c, t, t.WantedTriggers())
}

func dropTriggers(c *mydb.Session, t *catalog.Table, except []catalog.Trigger) error {
	for _, found := range t.Triggers {
		if found.Ours() && !slices.ContainsFunc(except, func(kept catalog.Trigger) bool { return kept.Name == found.Name }) {
			if err := c.Alter("DROP TRIGGER IF EXISTS " + mydb.Quote(found.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSlotColumn rewrites only a table that is empty.
func addSlotColumn(c *mydb.Session, t *catalog.Table) error {
	add := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s int INVISIBLE", t, mydb.SlotColumn)
	err := c.Alter(add + ", ALGORITHM = INSTANT")
	if !mydb.HasNumber(err, mydb.NotInstant, mydb.NotInstantBecause) {
		return err
	}
	switch filled, err := c.Exists(t.String()); {
	case err != nil:
		return err
	case !filled:
		return c.Alter(add)
	}
	return migrate.RemedySetup.Errorf("%w: adding a column rewrites %s, and may block its writes; run %q when that suits you, and then set it up again: %w", sqlschema.ErrSchema, t, add, err)
}

// adoptEmpty adopts the tables that await it if they are all empty. Otherwise
// unguarded writers are still at work, and must be able to insert into any.
func adoptEmpty(c *mydb.Session, found *catalog.Catalog) error {
	waiting := found.AwaitingAdoption()
	for _, t := range waiting {
		if filled, err := c.Exists(t.String()); err != nil || filled {
			return err
		}
	}
	for _, t := range waiting {
		if err := addIndex(c, t); err != nil {
			return err
		}
		if err := setAdoption(c, t, catalog.Adopting); err != nil {
			return err
		}
		if late, err := c.Exists(t.String() + " WHERE " + unlabelled); err != nil || late {
			return err
		}
		if err := setAdoption(c, t, catalog.Adopted); err != nil {
			return err
		}
	}
	return nil
}
