package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// checkGuards reports the tables that lack what Setup and Adopt give them.
func (i *inspector) checkGuards() {
	if i.planning {
		return
	}
	if i.Header.Format == 0 {
		i.refuse(migrate.KindUnready, "the database has no fence tables", "set it up").Remedy = migrate.RemedySetup
	}
	stage := confine.StageOf(i.Header, i.Schema)
	for _, r := range i.Relations {
		switch {
		case r.Replaced:
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has taken the place of a sharded table, and its rows would be left behind", r),
				"declare it again").Remedy = migrate.RemedySetup
		case r.Kind == sqlschema.Undeclared, r.Kind == sqlschema.Sharded && !r.Has(r.Key), !r.Carried() && !r.Owned:
		case !stage.Guarded(r):
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has lost its guard: it needs its triggers and policies", r), "set it up again").Remedy = migrate.RemedySetup
		case !r.Carried() || r.Adopted || i.Glance:
		case i.Header.Shared():
			i.refuse(migrate.KindUnready, "the upgrade is not over, and older instances may be at work", "deploy the new release everywhere, then adopt").Remedy = migrate.RemedyAdopt
		default:
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has not been adopted", r), "adopt it, once every writer makes guarded calls").Remedy = migrate.RemedyAdopt
		}
	}
}

// checkConfinement reports what confinement needs and will cost, and once it is on, what gets round it.
func (i *inspector) checkConfinement(ctx context.Context) error {
	tables := slices.DeleteFunc(i.Carried(), func(r *catalog.Relation) bool { return i.Glance && !r.Adopted })
	plan, err := confine.NewPlan(ctx, i.tx, i.Schema, tables, i.Header.Principals)
	if err != nil {
		return err
	}
	if !i.planning && !slices.ContainsFunc(tables, func(r *catalog.Relation) bool { return !r.Adopted }) {
		i.problems = append(i.problems, plan.Undone()...)
	} else {
		i.problems = slices.Concat(i.problems, plan.Obstacles(), plan.Costs())
	}
	if !i.Glance {
		i.problems = append(i.problems, plan.Leaks()...)
	}
	return nil
}
