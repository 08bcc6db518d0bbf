package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/rights"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A definer implements [sqladmin.Definer] on a session that holds the lock for it. Its callers
// change the catalog to what is wanted, and reconcile makes the database agree with that.
type definer struct {
	*mydb.Session
	found *catalog.Catalog
	// What the database has recorded:
	stage    mydb.Stage
	declared map[*catalog.Table]string

	staysSetUp bool // even if it has no rows
	midScript  bool // a table that is missing may yet come back
}

// load returns a definer for a database that has been set up, unless a table can no longer be sharded.
func load(c *mydb.Session) (*definer, error) {
	d := &definer{Session: c}
	problems, err := d.Declare(c.Ctx, nil)
	return d, cmp.Or(err, sqlschema.Refusal(problems))
}

func (d *definer) Declare(_ context.Context, tables []shardsql.Table) (_ []migrate.Problem, err error) {
	if d.found, err = catalog.Read(d.Session); err != nil {
		return nil, err
	}
	d.stage, d.declared = d.found.Node.Stage, map[*catalog.Table]string{}
	for _, t := range d.found.Tables {
		d.declared[t] = declaration(t)
	}
	return d.found.Declare(tables), d.found.ReadPrograms(d.Session)
}

func (d *definer) Install(context.Context) error {
	node := &d.found.Node
	if err := d.CreateMissingObjects(); err != nil {
		return err
	}
	if node.Stage == "" {
		err := d.Exec("INSERT IGNORE INTO sharding_bypass (strict, moving) VALUES (true, false)")
		if err == nil {
			err = d.Exec(fmt.Sprintf("INSERT INTO sharding_store (format, stage, origin) VALUES (%d, '%s', database())", mydb.Format, mydb.SetUp))
		}
		if node.Stage, d.stage = mydb.SetUp, mydb.SetUp; err != nil {
			return err
		}
	}
	if err := rights.Admit(d.Session); err != nil {
		return err
	}
	taken, err := d.takeEmptyTables()
	if err == nil {
		err = d.reconcile()
	}
	if err != nil || node.Stage != mydb.Adopted {
		return err
	}
	for _, t := range taken { // a row may have come before its triggers
		switch filled, err := d.Exists(t.String()); {
		case err != nil:
			return err
		case !filled:
			t.Adoption = catalog.Checked
		}
	}
	return d.record()
}

// takeEmptyTables spares the tables that have no rows an adoption. Until a node is adopted that
// holds only if none has any, since writers that know no key may otherwise be at work.
func (d *definer) takeEmptyTables() (empty []*catalog.Table, _ error) {
	node, unchecked := &d.found.Node, d.found.Unchecked()
	if node.Stage == mydb.Upgraded || node.Stage == mydb.SetUp && (d.staysSetUp || node.Scheme != "") {
		return nil, nil
	}
	for _, t := range unchecked {
		switch filled, err := d.Exists(t.String()); {
		case err != nil, filled && node.Stage == mydb.SetUp:
			return nil, err
		case !filled:
			empty = append(empty, t)
		}
	}
	if node.Stage == mydb.SetUp {
		// Check names what is in the way, and moves wait for Adopt.
		if problems, err := d.adoptionProblems(); err != nil || sqlschema.Refusal(problems) != nil {
			return nil, err
		}
		node.Stage = mydb.Empty
	}
	for _, t := range empty {
		if t.Adoption = catalog.Guarded; node.Stage == mydb.Empty {
			t.Adoption = catalog.Checked
		}
	}
	return empty, nil
}

func (d *definer) adoptionProblems() ([]migrate.Problem, error) {
	problems, err := rights.Problems(d.Session, d.found)
	return append(problems, d.found.ConfinementProblems()...), err
}

// reconcile does what the database still needs, and takes no lock if that is nothing.
func (d *definer) reconcile() error {
	stale, surplus, err := d.staleViews()
	if err != nil {
		return err
	}
	if err := d.keepIDsApart(nil); err != nil {
		return err
	}
	triggers := d.triggerChanges()
	guard := func() error { return d.Alter(triggers...) }
	confine := func() error {
		err := d.derive(stale)
		if err == nil && d.found.Confines() {
			err = rights.Mirror(d.Session, d.found.Siblings())
		}
		if err != nil {
			return err
		}
		return d.record()
	}
	// A view stops checking writes only once triggers do, and nothing is refused until calls can be confined.
	steps := []func() error{confine, guard}
	if d.found.Node.Confined {
		slices.Reverse(steps)
	}
	both := func() error {
		if err := steps[0](); err != nil {
			return err
		}
		return steps[1]()
	}
	if len(triggers) > 0 || len(stale) > 0 && d.found.Node.Confined {
		err = transfer.UnderTraffic(d.Session, d.found, both)
	} else {
		err = both()
	}
	if err != nil || d.midScript {
		return err
	}
	return d.dropDerived(surplus)
}

// triggerChanges returns statements after which each table has the triggers that it needs, and at no time lacks any.
func (d *definer) triggerChanges() []string {
	if d.found.Node.Stage == mydb.Upgraded {
		return nil // those that it has serve both releases
	}
	var first, create, last []string
	for _, t := range d.found.Tables {
		if !t.Exists {
			continue
		}
		wanted := t.WantedTriggers()
		for _, found := range t.Triggers {
			drop := "DROP TRIGGER IF EXISTS " + mydb.Quote(found.Name)
			switch {
			case !found.Ours() || slices.ContainsFunc(wanted, func(kept catalog.Trigger) bool { return kept.Name == found.Name }):
			case len(wanted) == 0: // they follow a table that is renamed, and its successor needs their names
				first = append(first, drop)
			default:
				last = append(last, drop)
			}
		}
		for _, missing := range t.MissingTriggers() {
			create = append(create, fmt.Sprintf("CREATE TRIGGER %s %s ON %s FOR EACH ROW %s", missing.Name, missing.Event, t, missing.Body))
		}
	}
	return slices.Concat(first, create, last)
}

// declaration returns the table's row of sharding_tables.
func declaration(t *catalog.Table) string {
	distinct, _ := json.Marshal(t.Distinct) // strings always can be
	claimed, _ := json.Marshal(t.Claimed)
	return fmt.Sprintf("(%s, '%s', %s, %s, %d, %t, %t, X'%x', X'%x', %t, %t)",
		mydb.HexLiteral(t.Name), t.Kind, mydb.HexLiteral(t.KeyName), mydb.HexLiteral(string(t.Form)), t.Adoption, t.Unconfined, t.HashTags, distinct, claimed, t.Declared().Versions, t.Invoker)
}

// record saves the declarations and the stage, which clients then read again.
func (d *definer) record() error {
	node := &d.found.Node
	var statements []string
	if waived := node.Stage == mydb.Empty; waived != (d.stage == mydb.Empty) { // first, since it waits for writers outside the guard
		statements = append(statements, fmt.Sprintf("UPDATE sharding_bypass SET waived = %t", waived))
	}
	for _, t := range d.found.Tables {
		switch row := declaration(t); {
		case !t.Exists && !d.midScript:
			statements = append(statements, "DELETE FROM sharding_tables WHERE name = "+mydb.HexLiteral(t.Name))
		case row != d.declared[t]:
			statements = append(statements, `INSERT INTO sharding_tables (name, kind, key_column, key_form, adoption, unconfined, hash_tags, distinct_names, claimed, versions, invoker)
				VALUES `+row+` ON DUPLICATE KEY UPDATE kind = VALUES(kind), key_column = VALUES(key_column), key_form = VALUES(key_form),
				adoption = VALUES(adoption), unconfined = VALUES(unconfined), hash_tags = VALUES(hash_tags), distinct_names = VALUES(distinct_names),
				claimed = VALUES(claimed), versions = VALUES(versions), invoker = VALUES(invoker)`)
			d.declared[t] = row
		}
	}
	if len(statements) == 0 && node.Stage == d.stage && node.Confined == d.found.Confines() {
		return nil
	}
	node.Confined, d.stage = d.found.Confines(), node.Stage
	// Values may be written to any other index with no claim.
	statements = append(statements, "DELETE FROM sharding_claims WHERE index_id = '' AND digest NOT IN (''"+mydb.JoinEach(d.found.ClaimIDs(), "", func(id string) string { return ", '" + id + "'" })+")")
	statements = append(statements, fmt.Sprintf("UPDATE sharding_store SET edition = edition + 1, stage = '%s', confined = %t, format = if(%t, format, %d)",
		node.Stage, node.Confined, node.Stage == mydb.Upgraded, mydb.Format))
	return d.Write(func() error {
		for _, statement := range statements {
			if err := d.Exec(statement); err != nil {
				return err
			}
		}
		return nil
	})
}
