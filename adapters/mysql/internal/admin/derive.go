package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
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

// derive creates or replaces the objects, and records those that it has.
func (d *definer) derive(stale []catalog.Derived) (err error) {
	var done []string
	originals := map[mydb.Object]catalog.Definition{}
	for i, o := range stale {
		if _, shown := originals[o.Object]; o.Statement != "" || shown {
			continue
		}
		if o.Kind == "VIEW" && mydb.HasNumber(d.Exec("DO (SELECT 1 FROM "+mydb.Quote(o.Name)+" WHERE false)"), mydb.InvalidView) {
			stale[i].Digest = catalog.Skipped + o.Digest[min(1, len(o.Digest)):]
		} else if originals[o.Object], err = d.found.Show(d.Session, o.Kind, o.Name); err != nil {
			return err
		}
	}
	var skipping bool // the copies of views whose tables a database lacks
	made := map[string]bool{}
	create := func(o catalog.Derived) error {
		if made[o.ID()] {
			return nil
		}
		definition := catalog.Definition{Object: o.Object}
		if o.Statement == "" {
			definition = originals[o.Object]
		}
		if definition.Statement != "" {
			if err := definition.Create(d.Session, true); skipping && o.Statement == "" && mydb.HasNumber(err, mydb.UnknownTable, mydb.InvalidView) {
				o.Digest = catalog.Skipped + o.Digest[min(1, len(o.Digest)):]
			} else if err != nil {
				return fmt.Errorf("creating %s: %w", strings.ToLower(o.Kind)+strings.TrimPrefix(o.ID(), o.Kind), err)
			}
		}
		made[o.ID()], done = true, append(done, "("+mydb.HexLiteral(o.ID())+", '"+o.Digest+"')")
		return nil
	}
	for _, database := range d.Databases() {
		own := slices.DeleteFunc(slices.Clone(stale), func(o catalog.Derived) bool { return o.Database != database })
		if len(own) > 0 && err == nil && database != d.Database {
			err = createSibling(d.Session, database)
		}
		if len(own) > 0 && err == nil {
			err = d.Within(database, func() error {
				skipping = false
				if err := catalog.CreateAll(own, create); !mydb.HasNumber(err, mydb.UnknownTable, mydb.InvalidView) {
					return err
				}
				skipping = true
				return catalog.CreateAll(own, create)
			})
		}
	}
	if len(done) > 0 {
		err = cmp.Or(err, d.Alter("REPLACE INTO sharding_derived VALUES "+strings.Join(done, ",")))
	}
	return err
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
	return d.alterEach(append(statements, "DELETE FROM sharding_derived WHERE name IN ("+mydb.JoinEach(surplus, ",", mydb.HexLiteral)+")"))
}

func dropSiblings(database string) (statements []string) {
	for _, sibling := range mydb.Siblings {
		statements = append(statements, "DROP DATABASE IF EXISTS "+mydb.Quote(sibling.Of(database)))
	}
	return statements
}
