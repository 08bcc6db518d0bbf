package sqladmin

import (
	"context"
	"fmt"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A ScriptKind says how a script is to be run.
type ScriptKind uint8

// The kinds of script.
const (
	SchemaChange   ScriptKind = iota // any statements
	ReferenceWrite                   // one statement, which is first tried and undone on every node
	Backfill                         // one statement over many rows, in short transactions
)

// A Script is a user's SQL for every node. Its name is how the nodes remember it.
type Script struct {
	Kind      ScriptKind
	Name, SQL string
	Args      []any
	Keyspace  migrate.Keyspace // the cluster's, which [Migrate] fills in
}

// A Migration is a script that an engine can run, and record on each node.
type Migration interface {
	// State fails with [ErrOtherSQL] if the name has been used for another script.
	State(ctx context.Context, db Database) (MigrationState, error)
	// Rehearse runs the script, and undoes it.
	Rehearse(ctx context.Context, db Database) error
	// Apply runs what is left of the script, and mends the guards. The reference rows
	// that it writes come out as on the first node, which has applied it unless it is db.
	Apply(ctx context.Context, db, first Database) error
	// Finish records that every node has applied the script.
	Finish(ctx context.Context, db Database) error
}

// A MigrationState is how far one node knows a migration to be.
type MigrationState uint8

// The states, in their order.
const (
	Unstarted MigrationState = iota
	Started
	Applied
	Finished // on every node
)

// ErrOtherSQL means that a migration's name is taken.
var ErrOtherSQL = fmt.Errorf("%w: other SQL has run under this name; give the new SQL a name of its own", migrate.ErrInvalid)

// Migrate runs a script on every node in turn, while no move can start. A repeat takes up what is left.
func Migrate(ctx context.Context, e Engine, mover *migrate.Mover, script Script) (err error) {
	if script.SQL, err = sqlschema.Script(script.Name, script.SQL); err != nil {
		return err
	}
	run := func(ctx context.Context, members []Member) error {
		doc, err := mover.Topology(ctx) // no cut can come now
		if err == nil {
			script.Keyspace, err = doc.Table()
		}
		if err != nil {
			return err
		}
		m, err := e.Compile(script)
		if err != nil {
			return err
		}
		return runMigration(ctx, mover, m, script.Kind, members)
	}
	if _, err = e.Compile(script); err == nil { // a faulty script waits for no lock
		err = exclusively(ctx, e, mover, run)
	}
	if err != nil {
		return fmt.Errorf("migration %q: %w", script.Name, err)
	}
	return nil
}

func runMigration(ctx context.Context, mover *migrate.Mover, m Migration, kind ScriptKind, members []Member) error {
	r, err := newRegistry(ctx, mover, members)
	if err != nil {
		return err
	}
	var pending []Member
	var finished bool
	err = inTurn(members, func(node Member) error {
		state, err := m.State(ctx, node.Database)
		if finished = finished || state == Finished; state < Applied {
			pending = append(pending, node)
		}
		return err
	})
	if finished { // a node with no record has joined since, and so has the script's effect
		pending = nil
	}
	if err == nil && kind == ReferenceWrite {
		err = inTurn(pending, func(node Member) error { return m.Rehearse(ctx, node.Database) })
	}
	if err == nil {
		err = inTurn(pending, func(node Member) error { return m.Apply(ctx, node.Database, members[0].Database) })
	}
	if err == nil && !finished && kind != ReferenceWrite {
		if err = r.dropSeeds(ctx); err == nil {
			err = r.claimAll(ctx)
		}
	}
	if err == nil {
		err = inTurn(members, func(node Member) error { return m.Finish(ctx, node.Database) })
	}
	if err != nil || finished {
		return err
	}
	return requireEqualReference(ctx, members)
}

// ForgetMigration gives up a migration that has not finished. Nodes keep what it did to them.
func ForgetMigration(ctx context.Context, e Engine, mover *migrate.Mover, name string) error {
	return exclusively(ctx, e, mover, func(ctx context.Context, members []Member) error {
		var begun, finished bool
		err := inTurn(members, func(node Member) error {
			found, err := survey(ctx, node.Database)
			if err != nil {
				return err
			}
			for _, entry := range found.Ledger.Entries {
				begun = begun || entry.Name == name
				finished = finished || entry.Name == name && entry.Finished
			}
			return nil
		})
		switch {
		case err != nil:
			return err
		case !begun:
			return fmt.Errorf("%w: no node has a record of migration %q", migrate.ErrInvalid, name)
		case finished: // forgetting it would let it run twice
			return fmt.Errorf("%w: migration %q has reached every node; if it is reported as unfinished, run it again", migrate.ErrInvalid, name)
		}
		return inTurn(members, func(node Member) error { return node.ForgetMigration(ctx, name) })
	})
}
