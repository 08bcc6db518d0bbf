package inspect

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// checkDefinitions reports what shows without reading a row.
func (i *inspector) checkDefinitions() {
	for _, r := range i.Carried() {
		i.checkTable(r)
		i.checkKeys(r)
		i.checkPublication(r)
		i.checkForeignKeys(r)
	}
	i.checkDerived()
	i.checkLargeObjects()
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
		i.refuse(migrate.KindUnmovable, fmt.Sprintf("trigger %s of table %s fires even for a replica, and so for rows that are only being moved", pgdb.Quote(name), r),
			"enable it in the ordinary way", fmt.Sprintf(`ALTER TABLE %s ENABLE TRIGGER %s;`, r, pgdb.Quote(name)))
	}
}

// checkDerived looks for materialized views that a move would leave behind their rows.
func (i *inspector) checkDerived() {
	for _, r := range i.Relations {
		at := slices.IndexFunc(r.Sources, func(oid uint32) bool { return i.ByOID[oid] != nil && i.ByOID[oid].Carried() })
		if at >= 0 {
			i.refuse(migrate.KindUnmovable, fmt.Sprintf("materialized view %s is made from %s, and would lack the keys that move to its node", r, i.ByOID[r.Sources[at]]),
				"make it a plain view, or a sharded table that you keep up to date")
		}
	}
}

// checkLargeObjects allows those that only a local table can be naming.
func (i *inspector) checkLargeObjects() {
	const cure = "keep the data in a bytea column, filled by lo_get, and then unlink them"
	var explained bool
	for _, r := range i.Relations {
		for _, a := range r.Columns {
			if a.Base != "oid" {
				continue
			}
			if explained = true; r.Carried() || r.Kind == sqlschema.Reference {
				i.refuse(migrate.KindUnmovable, fmt.Sprintf("column %s of table %s may name large objects, which do not move", pgdb.Quote(a.Name), r), cure)
			}
		}
	}
	if i.Environment.LargeObjects && !explained {
		i.refuse(migrate.KindUnmovable, "the database has large objects, which do not move", cure)
	}
}

// checkKeys looks at how the layout and the key column agree on what a key is.
func (i *inspector) checkKeys(r *catalog.Relation) {
	key := r.Column(r.Key)
	if sqlschema.Ranged(i.Keyspace) && !r.Ordered && (key.Integer() || key.Base == "numeric") {
		i.refuse(migrate.KindSchema, fmt.Sprintf("the keys of table %s are numbers, whose text does not sort as they do", r),
			"for a layout of key ranges, use an integer column and declare it as ordered").Remedy = migrate.RemedyOrdered
	}
	if key.Loose {
		i.refuse(migrate.KindUnmovable, fmt.Sprintf("the collation of key %s of table %s finds texts equal that would be on different nodes", pgdb.Quote(r.Key), r),
			"give the column a deterministic collation")
	}
	if r.HashTags && i.Keyspace != nil && !sqlschema.Tagged(i.Keyspace) {
		i.refuse(migrate.KindSchema, fmt.Sprintf("table %s is declared with hash tags, and the layout has none", r), "use a layout with hash tags")
	}
	if r.Has(r.Key) && !r.KeyColumn.Indexed && !i.Brief {
		i.warn(migrate.KindSchema, fmt.Sprintf("table %s has no index that starts with its key, so each move reads it whole", r), "index the key, if the table is large",
			fmt.Sprintf(`CREATE INDEX CONCURRENTLY ON %s (%s);`, r, pgdb.Quote(r.Key)))
	}
}

func alterEach(tables []string, action string) string {
	return pgdb.Joined(tables, "\n", func(name string) string { return `ALTER TABLE ` + name + ` ` + action + `;` })
}

func (i *inspector) checkPublication(r *catalog.Relation) {
	if len(r.Undeletable) > 0 {
		i.refuse(migrate.KindUnmovable, fmt.Sprintf("table %s is published and has no replica identity, so its rows cannot be purged", r),
			"give it a primary key, or a replica identity", alterEach(r.Undeletable, `REPLICA IDENTITY FULL`))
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

func (i *inspector) checkSequences() {
	for _, c := range i.Sequences {
		if p, short := i.Shortage(c, c.Step <= 1 && !i.Glance); short {
			i.problems = append(i.problems, p)
		}
	}
}
