package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/inspect"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Adopt checks the keys twice, since unguarded writers may add rows until the guard is on.
func (db database) Adopt(ctx context.Context, place sqladmin.Placement) ([]migrate.Problem, error) {
	var unchecked []*catalog.Relation
	var problems []migrate.Problem
	var was pgdb.Header
	err := db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		if was, err = pgdb.ReadHeader(ctx, tx); err != nil {
			return err
		}
		d, err := catalog.Read(ctx, tx)
		if err != nil {
			return err
		}
		sharded := slices.DeleteFunc(slices.Clone(d.Relations), func(r *catalog.Relation) bool { return r.Kind != sqlschema.Global && !r.Has(r.Key) })
		plan, err := confine.NewPlan(ctx, tx, d, sharded, was.Principals)
		if err != nil {
			return err
		}
		unchecked = slices.DeleteFunc(sharded, func(r *catalog.Relation) bool { return r.Adopted && !r.Replaced && was.Strict != nil })
		problems, err = misplaced(ctx, tx, unchecked, place)
		problems = append(problems, plan.Obstacles()...)
		return err
	})
	if err != nil || len(problems) > 0 {
		return problems, err
	}
	err = pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error {
		err := dropOlderFormat(ctx, tx)
		if err == nil {
			_, err = setUp(ctx, tx, adoptAll)
		}
		if err != nil || !was.Shared() {
			return err
		}
		return transfer.Recount(ctx, tx, place.Keyspace)
	})
	if err != nil || place.OwnsAll() {
		return nil, err
	}
	err = db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		problems, err = misplaced(ctx, tx, unchecked, place)
		return err
	})
	if len(problems) > 0 && !was.Adopted {
		err = errors.Join(err, db.Unadopt(ctx))
	}
	return problems, err
}

func misplaced(ctx context.Context, tx pgx.Tx, tables []*catalog.Relation, place sqladmin.Placement) ([]migrate.Problem, error) {
	var found sqladmin.Misplaced
	for _, r := range tables {
		if !r.Readable() {
			return []migrate.Problem{sqlschema.Problem(migrate.KindSettings, "the role cannot read all of table "+r.String(),
				"adopt it as its owner, or under forced row security as a role with BYPASSRLS")}, nil
		}
	}
	err := inspect.CountKeys(ctx, tx, tables, func(rows sqladmin.KeyCount) { found.Add(place, rows) })
	return found.Problems(), err
}

// Unadopt leaves the stand-ins their rights, which calls that are under way still need.
func (db database) Unadopt(ctx context.Context) error {
	return pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error {
		_, err := setUp(ctx, tx, adoptNone)
		return err
	})
}
