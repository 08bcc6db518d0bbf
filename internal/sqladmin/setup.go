package sqladmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Setup declares tables, and installs or mends their guards.
func Setup(ctx context.Context, db Database, tables []shardsql.Table) error {
	if len(tables) == 0 {
		return fmt.Errorf("%w: no tables given", sqlschema.ErrSchema)
	}
	s, err := survey(ctx, db)
	if err != nil {
		return err
	}
	return db.Define(ctx, func(d Definer) error { return SetUpWith(ctx, d, s.Schema.KeepUnique(tables)...) })
}

// Mend is [Setup] for the tables that are declared.
func Mend(ctx context.Context, db Database) error {
	return db.Define(ctx, func(d Definer) error { return SetUpWith(ctx, d) })
}

// SetUpWith is [Setup] as a part of other work, such as a migration. With no
// tables it mends the guards of those that are declared.
func SetUpWith(ctx context.Context, d Definer, tables ...shardsql.Table) error {
	problems, err := d.Declare(ctx, tables)
	if err = cmp.Or(err, sqlschema.Refusal(problems)); err != nil {
		return err
	}
	return d.Install(ctx)
}

// Adopt takes over the rows that a database had before [Setup]. store is the database's own.
func Adopt(ctx context.Context, db Database, store migrate.Store, keyspace migrate.Keyspace) error {
	fences, err := store.Fences(ctx, keyspace)
	if err != nil {
		return err
	}
	place := Placement{keyspace, func(slot int) bool { return fences[slot].State == migrate.Serving }}
	problems, err := db.Adopt(ctx, place)
	if err == nil && len(problems) == 0 && place.OwnsAll() { // otherwise it takes [ClaimUnique]
		only := Member{Database: db}
		err = registry{[]Member{only}, func(string) Member { return only }}.claimAll(ctx)
	}
	if len(problems) > 0 && !slices.ContainsFunc(fences, func(f migrate.Fence) bool { return f.State != migrate.Unfenced }) {
		return migrate.RemedyInit.Errorf("%w: the database has yet to be given its slots", sqlschema.ErrSchema)
	}
	return errors.Join(err, sqlschema.Refusal(problems))
}

// UndoAdopt takes a cluster of one node back to where [Setup] left it.
func UndoAdopt(ctx context.Context, e Engine, mover *migrate.Mover) error {
	return exclusively(ctx, e, mover, func(ctx context.Context, members []Member) error {
		if len(members) > 1 {
			return fmt.Errorf("%w: adoption can be undone only while there is one node, and there are %d", migrate.ErrInvalid, len(members))
		}
		return inTurn(members, func(node Member) error { return node.Unadopt(ctx) })
	})
}

// Teardown undoes [Setup]. It refuses a database that holds copies of another node's
// rows, which would pass for its own.
func Teardown(ctx context.Context, db Database) error {
	return db.Define(ctx, func(d Definer) error {
		switch moving, err := d.Moving(ctx); {
		case err != nil:
			return err
		case moving:
			return migrate.RemedyRecover.Errorf("%w: a move is under way here; let it finish, or end it", migrate.ErrBusy)
		}
		switch table, err := d.Unpurged(ctx); {
		case err != nil:
			return err
		case table != "":
			return migrate.RemedyRecover.Errorf("%w: a move has left rows to purge in table %s; let it finish, or end it", migrate.ErrBusy, table)
		}
		return d.Uninstall(ctx)
	})
}
