package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// checkDefinitions reports what shows without reading a row.
func (i *inspector) checkDefinitions() {
	switch {
	case i.planning:
	case i.header.Format == 0:
		i.refuse(migrate.KindUnready, "the database has no fence tables", "set it up").Remedy = migrate.RemedySetup
	case !i.header.complete():
		i.warn(migrate.KindUnready, "the database has the first release's triggers, which miss writes outside guarded calls", "set it up again").Remedy = migrate.RemedySetup
	}
	i.problems = append(i.problems, i.rules.Problems()...)
	var widened []string
	for _, r := range i.relations {
		switch {
		case r.kind == schema.Undeclared && i.rebuilt(r):
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has taken the place of a sharded table, and its rows would be left behind", r),
				"declare it again").Remedy = migrate.RemedySetup
		case r.kind == Sharded:
			i.checkReadiness(r)
			i.checkTable(r)
			i.checkKeys(r)
			i.checkPublication(r)
			i.checkForeignKeys(r)
			if !r.has(slotColumn) && i.planning {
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

func (i *inspector) checkReadiness(r *relation) {
	switch {
	case i.planning:
	case !r.Tracked:
		i.refuse(migrate.KindUnready, fmt.Sprintf("table %s needs its triggers sharding_new and sharding_old enabled", r), "set it up again").Remedy = migrate.RemedySetup
	case !r.adopted():
		i.refuse(migrate.KindUnready, fmt.Sprintf("table %s may have rows without a slot", r), "adopt its rows").Remedy = migrate.RemedyAdopt
	case !r.indexed():
		i.warn(migrate.KindUnready, fmt.Sprintf("table %s has lost its index by slot, so a move would scan it while frozen", r), "adopt its rows").Remedy = migrate.RemedyAdopt
	}
}

func (i *inspector) checkTable(r *relation) {
	if r.Inherited {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s has tables that inherit from it, whose changes are not tracked", r),
			"make them partitions, or tables of their own")
	}
	if r.Unlogged && !i.cfg.SkipDurabilityCheck {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s is unlogged", r), "make it logged, or accept the risk",
			alterEach(r.Leaves, `SET LOGGED`)).Remedy = migrate.RemedySkipDurability
	}
	if r.listed && r.has(r.key) && r.checkKey() != "" {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s %s", r, r.checkKey()), "change the column")
	}
	if _, ok := r.identity(); !ok {
		i.warn(migrate.KindSchema, fmt.Sprintf("table %s has no primary key, so updates and deletes during a move are slow to carry over", r),
			"add one, unless it is only inserted into")
	}
	for _, name := range r.Insistent {
		i.warn(migrate.KindSchema, fmt.Sprintf("trigger %s of table %s fires even for a replica, and so for rows that are only being moved", quote(name), r),
			"enable it in the ordinary way", fmt.Sprintf(`ALTER TABLE %s ENABLE TRIGGER %s;`, r, quote(name)))
	}
	for _, a := range r.Columns {
		if a.Base == "oid" {
			i.warn(migrate.KindSchema, fmt.Sprintf("column %s of table %s may name large objects, which do not move", quote(a.Name), r), "keep them in a bytea column")
		}
	}
}

// checkKeys looks at how the layout and the key column agree on what a key is.
func (i *inspector) checkKeys(r *relation) {
	key := r.column(r.key)
	if i.Keyspace != nil && strings.HasPrefix(i.Keyspace.Scheme(), "ranges") && !r.ordered && (key.integer() || key.Base == "numeric") {
		i.refuse(migrate.KindSchema, fmt.Sprintf("the keys of table %s are numbers, whose text does not sort as they do", r),
			"for a layout of key ranges, use an integer column and declare it as ordered").Remedy = migrate.RemedyOrdered
	}
	detail := fmt.Sprintf("key %s of table %s finds different spellings equal, and each is routed to a node of its own", quote(r.key), r)
	besideText := slices.ContainsFunc(i.ofKind(Sharded), func(other *relation) bool {
		base := other.column(other.key).Base
		return base == "text" || base == "varchar"
	})
	switch check := key.singleSpelling(); {
	case key.Loose, check != "" && besideText:
		i.warn(migrate.KindSchema, detail, "route by the spelling that is stored")
	case check != "" && !r.Spelt:
		i.warn(migrate.KindSchema, detail, "store one spelling, and the others will be refused",
			fmt.Sprintf(`ALTER TABLE %s ADD CONSTRAINT %s CHECK (%s);`, r, spellingConstraint, check))
	}
}

func alterEach(tables []string, action string) string {
	return joined(tables, "\n", func(name string) string { return `ALTER TABLE ` + name + ` ` + action + `;` })
}

func (i *inspector) checkPublication(r *relation) {
	stuck := r.Undeletable
	if len(stuck) == 0 && !r.adopted() {
		stuck = r.Unchangeable
	}
	if len(stuck) > 0 {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s is published and has no replica identity, so its rows can be neither adopted nor purged", r),
			"give it a primary key, or a replica identity", alterEach(stuck, `REPLICA IDENTITY FULL`))
	}
	if r.Published && !r.has(slotColumn) {
		i.warn(migrate.KindSchema, fmt.Sprintf("table %s is published, and a subscriber that lacks the column sharding_slot will stop once it is set up", r),
			fmt.Sprintf("first run this on each subscriber: ALTER TABLE %s ADD sharding_slot integer", r))
	}
}

func (i *inspector) checkForeignKeys(r *relation) {
	for f, parent := range i.parents(r) {
		switch {
		case parent.kind != Sharded:
		case f.Period && !f.keepsKey(r, parent):
			i.refuse(migrate.KindSchema, fmt.Sprintf("%s of table %s is a PERIOD foreign key that can join rows of different keys", f.Name, r),
				fmt.Sprintf("add %s to it, or drop it", quote(r.key)), f.drop())
		case !slices.ContainsFunc(r.Indexes, func(x index) bool { return slices.Contains(f.Columns, x.Columns[0]) }):
			i.warn(migrate.KindSchema, fmt.Sprintf("%s of table %s has no index, so purging each row of %s scans the table", f.Name, r, parent),
				"index its columns", fmt.Sprintf(`CREATE INDEX ON %s (%s);`, r, list("", f.Columns)))
		}
	}
}

func (f foreignKey) drop() string {
	return fmt.Sprintf(`ALTER TABLE %s DROP CONSTRAINT %s;`, f.From, quote(f.Name))
}

const interleave = "have the nodes take turns at IDs"

func (i *inspector) checkCounters() {
	for _, c := range i.counters {
		if len(c.Fills) == 0 {
			i.warn(migrate.KindCollision, fmt.Sprintf("sequence %s is no column's plain default, so nothing keeps its values apart across nodes", c.Name),
				"if it makes IDs for a sharded table, make it the column's default, or give each node values of its own")
		}
	}
	spreading := slices.DeleteFunc(slices.Clone(i.counters), func(c *counter) bool { return !i.makesIDs(c) || c.Step == 1 && !i.planning })
	narrow := i.narrowHolders(i.rules, spreading)
	for _, r := range i.relations {
		if len(narrow[r]) > 0 {
			i.warn(migrate.KindCollision, fmt.Sprintf("IDs need bigint in %s to be spread over nodes, and %s will be rewritten for that",
				joined(narrow[r], ", ", func(a attribute) string { return quote(a.Name) }), r), interleave+", at a quiet time").Remedy = migrate.RemedyInterleaveIDs
		}
	}
}

func (d *description) column(p place) attribute { return d.byOID[p.Table].column(p.Column) }

// narrowHolders returns the columns of each table that hold the counters' values in less than a bigint.
func (d *description) narrowHolders(rules schema.Database, counters []*counter) map[*relation][]attribute {
	var ids []schema.Place
	for _, c := range counters {
		for _, p := range c.Fills {
			if r := d.byOID[p.Table]; r != nil {
				ids = append(ids, schema.Place{Table: r.String(), Column: p.Column})
			}
		}
	}
	narrow := map[*relation][]attribute{}
	for _, p := range rules.Holders(ids) {
		if r := d.byName[p.Table]; r.column(p.Column).narrow() {
			narrow[r] = append(narrow[r], r.column(p.Column))
		}
	}
	return narrow
}
