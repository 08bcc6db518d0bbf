package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/rights"
)

// createSibling makes a database of views whose routines compare text as the node's own do.
func createSibling(c *mydb.Session, name string) error {
	charset, err := databaseCharset(c)
	if err != nil {
		return err
	}
	return c.Alter("CREATE DATABASE IF NOT EXISTS " + mydb.Quote(name) + " " + charset)
}

func databaseCharset(c *mydb.Session) (charset string, err error) {
	err = c.Scan(`SELECT concat('CHARACTER SET ', DEFAULT_CHARACTER_SET_NAME, ' COLLATE ', DEFAULT_COLLATION_NAME)
		FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = database()`, &charset)
	return charset, err
}

// staleViews is [catalog.Catalog.StaleDerived] once the views' functions have been made. Those come
// first, because a view can have its caller's rights only if every caller may execute them.
func (d *definer) staleViews() (stale []catalog.Derived, surplus []string, err error) {
	if stale, surplus, err = d.found.StaleDerived(d.Session); err != nil || !d.found.Confines() {
		return stale, surplus, err
	}
	functions := slices.DeleteFunc(slices.Clone(stale), func(o catalog.Derived) bool { return o.Database != d.Database })
	if err := d.derive(functions); err != nil {
		return nil, nil, err
	}
	if changed, err := rights.ChooseSecurity(d.Session, d.found); err != nil || !changed && len(functions) == 0 {
		return stale, surplus, err
	}
	return d.found.StaleDerived(d.Session)
}

// A derivation makes the objects that follow from the user's definitions.
type derivation struct {
	*definer
	originals map[mydb.Object]catalog.Definition // of the user's views and routines, unless they are broken
	made      map[string]string                  // the digest of each ID
}

// derive creates or replaces the objects, and records those that it has.
func (d *definer) derive(stale []catalog.Derived) error {
	work := derivation{d, map[mydb.Object]catalog.Definition{}, map[string]string{}}
	err := work.readOriginals(stale)
	for _, database := range d.Databases() {
		own := slices.DeleteFunc(slices.Clone(stale), func(o catalog.Derived) bool { return o.Database != database })
		if len(own) > 0 && err == nil && database != d.Database {
			err = createSibling(d.Session, database)
		}
		if len(own) > 0 && err == nil {
			err = d.Within(database, func() error { return work.createAll(own) })
		}
	}
	if len(work.made) == 0 {
		return err
	}
	return cmp.Or(err, d.Alter("REPLACE INTO sharding_derived VALUES "+mydb.JoinEach(slices.Sorted(maps.Keys(work.made)), ",", func(id string) string {
		return "(" + mydb.HexLiteral(id) + ", '" + work.made[id] + "')"
	})))
}

func (d derivation) readOriginals(stale []catalog.Derived) (err error) {
	for _, o := range stale {
		if _, shown := d.originals[o.Object]; o.Statement != "" || shown {
			continue
		}
		if o.Kind == "VIEW" && mydb.HasNumber(d.Exec("DO (SELECT 1 FROM "+mydb.Quote(o.Name)+" WHERE false)"), mydb.InvalidView) {
			continue
		}
		if d.originals[o.Object], err = d.found.Show(d.Session, o.Kind, o.Name); err != nil {
			return err
		}
	}
	return nil
}

// createAll leaves out the copies of views whose tables the session's database lacks.
func (d derivation) createAll(objects []catalog.Derived) error {
	lacksTable := func(err error) bool { return mydb.HasNumber(err, mydb.UnknownTable, mydb.InvalidView) }
	if err := catalog.CreateAll(objects, d.create); !lacksTable(err) {
		return err
	}
	return catalog.CreateAll(objects, func(o catalog.Derived) error {
		if err := d.create(o); o.Statement != "" || !lacksTable(err) {
			return err
		}
		return d.skip(o)
	})
}

// skip drops any copy of the view's earlier definition, which would go on giving the old answers.
func (d derivation) skip(o catalog.Derived) error {
	err := d.Alter("DROP VIEW IF EXISTS " + mydb.Quote(o.Name))
	if err == nil {
		d.made[o.ID()] = o.Skipped()
	}
	return err
}

func (d derivation) create(o catalog.Derived) error {
	if _, made := d.made[o.ID()]; made {
		return nil
	}
	definition := catalog.Definition{Object: o.Object}
	if o.Statement == "" {
		definition = d.originals[o.Object]
	}
	if definition.Statement == "" {
		return d.skip(o)
	}
	if err := definition.Create(d.Session, true); err != nil {
		return fmt.Errorf("creating %s: %w", strings.ToLower(o.Kind)+strings.TrimPrefix(o.ID(), o.Kind), err)
	}
	d.made[o.ID()] = o.Digest
	return nil
}

// dropDerived takes the IDs of objects that are no longer wanted.
func (d *definer) dropDerived(surplus []string) error {
	if len(surplus) == 0 {
		return nil
	}
	var statements []string
	if !d.found.Confines() {
		statements = dropSiblings(d.Database)
	}
	for _, id := range surplus {
		if kind, name, _ := strings.Cut(id, " "); d.found.Confines() || strings.HasPrefix(name, mydb.Quote(d.Database)+".") {
			statements = append(statements, "DROP "+kind+" IF EXISTS "+name)
		}
	}
	return d.Alter(append(statements, "DELETE FROM sharding_derived WHERE name IN ("+mydb.JoinEach(surplus, ",", mydb.HexLiteral)+")")...)
}

func dropSiblings(database string) (statements []string) {
	for _, sibling := range mydb.Siblings {
		statements = append(statements, "DROP DATABASE IF EXISTS "+mydb.Quote(sibling.Of(database)))
	}
	return statements
}
