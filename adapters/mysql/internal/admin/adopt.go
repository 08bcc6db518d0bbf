package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/inspect"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// change runs fn on a definer for a database that has been set up.
func (db database) change(ctx context.Context, fn func(*definer) error) error {
	if err := db.Check(ctx); err != nil {
		return err
	}
	return db.define(ctx, func(c *mydb.Session) error {
		d, err := load(c)
		if err != nil {
			return err
		}
		return fn(d)
	})
}

func (db database) Adopt(ctx context.Context, place sqladmin.Placement) (problems []migrate.Problem, err error) {
	err = db.change(ctx, func(d *definer) (err error) {
		problems, err = d.adopt(place)
		return err
	})
	return problems, err
}

func (d *definer) adopt(place sqladmin.Placement) ([]migrate.Problem, error) {
	tables := d.found.Unchecked()
	if d.stage != mydb.Adopted {
		tables = d.found.Moving()
		if err := d.requireAdoptable(); err != nil {
			return nil, err
		}
	}
	// The first look changes nothing for other writers, so they can mend what it
	// reports. The second sees what they wrote before the triggers stopped them.
	for _, next := range []catalog.Adoption{catalog.Guarded, catalog.Checked} {
		var found sqladmin.Misplaced
		for _, t := range tables {
			if err := inspect.CountKeys(d.Session, t, func(rows sqladmin.KeyCount) { found.Add(place, rows) }); err != nil {
				return nil, err
			}
			t.Adoption = next
		}
		if found.Problems() != nil {
			return found.Problems(), nil
		}
		step := d.record
		if d.found.Node.Stage = mydb.Adopted; next == catalog.Guarded {
			step = d.reconcile
		}
		if err := step(); err != nil {
			return nil, err
		}
	}
	return nil, upgrade.Finish(d.Session, d.found, place.Keyspace)
}

func (d *definer) requireAdoptable() error {
	problems, err := d.adoptionProblems()
	if err != nil {
		return err
	}
	return cmp.Or(d.requireRest(), sqlschema.Refusal(problems))
}

func (d *definer) requireRest() error {
	moving, err := d.Exists("DUAL WHERE " + transfer.Moving)
	if moving {
		return migrate.RemedyRecover.Errorf("%w: a move is under way here; let it finish, or end it", migrate.ErrBusy)
	}
	return err
}

// Arm makes a database strict that had no rows when it was set up, as a move needs. It does nothing to any other.
func (e Engine) Arm(ctx context.Context, db *mydb.DB) (mydb.Stage, error) {
	if err := db.Check(ctx); err != nil {
		return "", err
	}
	node, err := mydb.ReadNode(ctx, db.Pool)
	if err != nil || node.Stage != mydb.Empty {
		return node.Stage, mydb.Wrap(err)
	}
	err = database{db, e}.change(ctx, func(d *definer) error {
		if d.stage == mydb.Empty {
			d.found.Node.Stage = mydb.Adopted
		}
		return d.reconcile()
	})
	if mydb.HasNumber(err, mydb.DatabaseDenied, mydb.TableDenied, mydb.PrivilegeNeeded) {
		err = migrate.RemedyAdopt.Errorf("%w: this account may not bring the database's triggers and views up to date; adopt it as its owner: %w", sqlschema.ErrSettings, err)
	}
	return mydb.Adopted, err
}

// SetStrict says whether the tables refuse every write outside a guarded call.
func (e Engine) SetStrict(ctx context.Context, db *mydb.DB, strict bool) error {
	if strict {
		if stage, err := e.Arm(ctx, db); err != nil {
			return err
		} else if stage == mydb.SetUp {
			return migrate.RemedyAdopt.Errorf("%w: the tables have no triggers to refuse a write until the database is adopted", sqlschema.ErrSchema)
		}
	}
	return db.Session(ctx, 0, func(c *mydb.Session) error {
		if err := c.Alter(fmt.Sprintf("UPDATE sharding_bypass SET strict = %t", strict)); err != nil {
			return err
		}
		return upgrade.SetStrict(c, strict)
	})
}

// Unadopt takes the database back to where Setup leaves one that has rows.
func (db database) Unadopt(ctx context.Context) error {
	return db.change(ctx, func(d *definer) error {
		if d.stage == mydb.Upgraded {
			return nil
		}
		if err := d.requireRest(); err != nil {
			return err
		}
		d.found.Node.Stage = mydb.SetUp
		for _, t := range d.found.Tables {
			t.Adoption = catalog.Unguarded
		}
		// Calls leave the views first, and reconcile waits for those that have not.
		if err := d.record(); err != nil {
			return err
		}
		return d.reconcile()
	})
}
