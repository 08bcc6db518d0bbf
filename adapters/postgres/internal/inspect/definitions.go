package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// checkDefinitions reports what shows without reading a row.
func (i *inspector) checkDefinitions() {
	if !i.planning && i.Header.Format == 0 {
		i.refuse(migrate.KindUnready, "the database has no fence tables", "set it up").Remedy = migrate.RemedySetup
	}
	var widened []string
	for _, r := range i.Relations {
		switch {
		case r.Kind == sqlschema.Undeclared && r.Replaced:
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has taken the place of a sharded table, and its rows would be left behind", r),
				"declare it again").Remedy = migrate.RemedySetup
		case r.Kind == sqlschema.Sharded:
			i.checkReadiness(r)
			i.checkTable(r)
			i.checkKeys(r)
			i.checkPublication(r)
			i.checkForeignKeys(r)
			if !r.Has(pgdb.SlotColumn) && i.planning {
				widened = append(widened, r.String())
			}
		}
	}
	if len(widened) > 0 {
		i.warn(migrate.KindSchema, "setting up will add the column sharding_slot to "+strings.Join(widened, ", ")+
			`, so a SELECT * that is already prepared will fail with "cached plan must not change result type"`,
			"name the columns, or reconnect the application afterwards")
	}
}

func (i *inspector) checkReadiness(r *catalog.Relation) {
	switch {
	case i.planning:
	case !r.Tracked:
		i.refuse(migrate.KindUnready, fmt.Sprintf("table %s needs its triggers sharding_new and sharding_old enabled", r), "set it up again").Remedy = migrate.RemedySetup
	case !r.Adopted():
		i.refuse(migrate.KindUnready, fmt.Sprintf("table %s may have rows without a slot", r), "adopt its rows").Remedy = migrate.RemedyAdopt
	case !r.Indexed():
		i.warn(migrate.KindUnready, fmt.Sprintf("table %s has lost its index by slot, so a move would scan it while frozen", r), "adopt its rows").Remedy = migrate.RemedyAdopt
	}
}

func (i *inspector) checkTable(r *catalog.Relation) {
	if r.Inherited {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s has tables that inherit from it, whose changes are not tracked", r),
			"make them partitions, or tables of their own")
	}
	if r.Unlogged && !i.skipDurability {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s is unlogged", r), "make it logged, or accept the risk",
			alterEach(r.Leaves, `SET LOGGED`)).Remedy = migrate.RemedySkipDurability
	}
	if r.Listed && r.Has(r.Key) && r.CheckKey() != "" {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s %s", r, r.CheckKey()), "change the column")
	}
	if _, ok := r.Identity(); !ok {
		i.warn(migrate.KindSchema, fmt.Sprintf("table %s has no primary key, so updates and deletes during a move are slow to carry over", r),
			"add one, unless it is only inserted into")
	}
	for _, name := range r.ReplicaTriggers {
		i.warn(migrate.KindSchema, fmt.Sprintf("trigger %s of table %s fires even for a replica, and so for rows that are only being moved", pgdb.Quote(name), r),
			"enable it in the ordinary way", fmt.Sprintf(`ALTER TABLE %s ENABLE TRIGGER %s;`, r, pgdb.Quote(name)))
	}
	for _, a := range r.Columns {
		if a.Base == "oid" {
			i.warn(migrate.KindSchema, fmt.Sprintf("column %s of table %s may name large objects, which do not move", pgdb.Quote(a.Name), r), "keep them in a bytea column")
		}
	}
}

// checkKeys looks at how the layout and the key column agree on what a key is.
func (i *inspector) checkKeys(r *catalog.Relation) {
	key := r.Column(r.Key)
	if sqlschema.Ranged(i.Keyspace) && !r.Ordered && (key.Integer() || key.Base == "numeric") {
		i.refuse(migrate.KindSchema, fmt.Sprintf("the keys of table %s are numbers, whose text does not sort as they do", r),
			"for a layout of key ranges, use an integer column and declare it as ordered").Remedy = migrate.RemedyOrdered
	}
	detail := fmt.Sprintf("key %s of table %s finds different spellings equal, and each is routed to a node of its own", pgdb.Quote(r.Key), r)
	besideText := slices.ContainsFunc(i.OfKind(sqlschema.Sharded), func(other *catalog.Relation) bool {
		base := other.Column(other.Key).Base
		return base == "text" || base == "varchar"
	})
	switch check := key.SingleSpelling(); {
	case key.Loose, check != "" && besideText:
		i.warn(migrate.KindSchema, detail, "route by the spelling that is stored")
	case check != "" && !r.SingleSpelling:
		i.warn(migrate.KindSchema, detail, "store one spelling, and the others will be refused",
			fmt.Sprintf(`ALTER TABLE %s ADD CONSTRAINT %s CHECK (%s);`, r, pgdb.SpellingConstraint, check))
	}
}

func alterEach(tables []string, action string) string {
	return pgdb.Joined(tables, "\n", func(name string) string { return `ALTER TABLE ` + name + ` ` + action + `;` })
}

func (i *inspector) checkPublication(r *catalog.Relation) {
	stuck := r.Undeletable
	if len(stuck) == 0 && !r.Adopted() {
		stuck = r.Unchangeable
	}
	if len(stuck) > 0 {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s is published and has no replica identity, so its rows can be neither adopted nor purged", r),
			"give it a primary key, or a replica identity", alterEach(stuck, `REPLICA IDENTITY FULL`))
	}
	if r.Published && !r.Has(pgdb.SlotColumn) {
		i.warn(migrate.KindSchema, fmt.Sprintf("table %s is published, and a subscriber that lacks the column sharding_slot will stop once it is set up", r),
			fmt.Sprintf("first run this on each subscriber: ALTER TABLE %s ADD sharding_slot integer", r))
	}
}

func (i *inspector) checkForeignKeys(r *catalog.Relation) {
	for f, parent := range i.Parents(r) {
		switch {
		case parent.Kind != sqlschema.Sharded:
		case f.Period && !f.KeepsKey(r, parent):
			i.refuse(migrate.KindSchema, fmt.Sprintf("%s of table %s is a PERIOD foreign key that can join rows of different keys", f.Name, r),
				fmt.Sprintf("add %s to it, or drop it", pgdb.Quote(r.Key)), f.Drop())
		case !slices.ContainsFunc(r.Indexes, func(x catalog.Index) bool { return slices.Contains(f.Columns, x.Columns[0]) }):
			i.warn(migrate.KindSchema, fmt.Sprintf("%s of table %s has no index, so purging each row of %s scans the table", f.Name, r, parent),
				"index its columns", fmt.Sprintf(`CREATE INDEX ON %s (%s);`, r, pgdb.List("", f.Columns)))
		}
	}
}

const interleave = "have the nodes take turns at IDs"

func (i *inspector) checkSequences() {
	for _, c := range i.Sequences {
		if len(c.Fills) == 0 {
			i.warn(migrate.KindCollision, fmt.Sprintf("sequence %s is no column's plain default, so nothing keeps its values apart across nodes", c.Name),
				"if it makes IDs for a sharded table, make it the column's default, or give each node values of its own")
		}
	}
	spreading := slices.DeleteFunc(slices.Clone(i.Sequences), func(c *catalog.Sequence) bool { return !i.MakesIDs(c) || c.Step == 1 && !i.planning })
	narrow := i.NarrowHolders(i.Generic, spreading)
	for _, r := range i.Relations {
		if len(narrow[r]) > 0 {
			p := catalog.NarrowProblem(r, narrow[r])
			p.Warning = true
			i.problems = append(i.problems, p)
		}
	}
}
