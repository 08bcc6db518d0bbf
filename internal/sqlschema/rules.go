package sqlschema

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Problems returns what the definitions alone show to be wrong.
func (d Database) Problems() []migrate.Problem {
	var problems []migrate.Problem
	tables := d.byName()
	for _, t := range d.Tables {
		for _, key := range t.ForeignKeys {
			if parent, ok := tables[key.ParentName]; ok {
				problems = append(problems, d.checkForeignKey(t, key, parent)...)
			}
		}
		switch t.Kind {
		case Sharded:
			problems = append(problems, checkSharded(t, tables)...)
		case Undeclared:
			if OfATool(t.Name) {
				continue
			}
			problems = append(problems, migrate.Problem{
				Kind:   migrate.KindUndeclared,
				Detail: fmt.Sprintf("table %s is not declared, so a new node would lack its rows", t.Quoted),
				Cure:   "declare it as a sharded, reference, global or local table",
				Remedy: migrate.RemedySetup,
			})
		}
	}
	return d.own(problems)
}

func (d Database) own(problems []migrate.Problem) []migrate.Problem {
	for i := range problems {
		problems[i].Err = d.Err
	}
	return problems
}

// checkForeignKey offers to drop the key only of a table that is declared global. Other
// rows would be parted all the same, and in silence.
func (d Database) checkForeignKey(t Table, key ForeignKey, parent Table) []migrate.Problem {
	switch {
	case parent.Kind == Sharded && t.Kind != Sharded:
		p := d.unshardedChild(t, key, parent)
		if t.Kind == Global {
			p.Cure = fmt.Sprintf("to keep it global, drop its foreign key %s; otherwise %s", key.Name, p.Cure)
		}
		return []migrate.Problem{p}
	case t.Kind != Undeclared && t.Kind != parent.Kind && (parent.Kind == Global || parent.Kind == Local):
		return []migrate.Problem{{
			Kind:   migrate.KindUnmovable,
			Detail: fmt.Sprintf("table %s refers to %s, which is %s, so a new node would lack the rows that it needs", t.Quoted, parent.Quoted, parent.Kind),
			Cure:   fmt.Sprintf("declare %s a reference table", parent.Quoted),
			Remedy: migrate.RemedySetup,
		}}
	}
	return nil
}

// unshardedChild says which column a table should be sharded by, and makes one if it has none.
func (d Database) unshardedChild(t Table, key ForeignKey, parent Table) migrate.Problem {
	p := migrate.Problem{
		Kind: migrate.KindSchema, Remedy: migrate.RemedySetup,
		Detail: fmt.Sprintf("table %s is not sharded, and refers to %s, which is", t.Quoted, parent.Quoted),
	}
	if i := slices.Index(key.ParentColumns, parent.Key); i >= 0 {
		p.Cure = fmt.Sprintf("shard it by %q", key.Columns[i])
		return p
	}
	name := parent.childColumn(parent.Key)
	if _, has := t.column(name); has {
		p.Cure = fmt.Sprintf("shard it by %q, if that holds the key of its row in %s", name, parent.Quoted)
		return p
	}
	parentKey, _ := parent.column(parent.Key)
	p.Cure = fmt.Sprintf("add the column %q, have every insert set it, fill it in, and shard the table by it", name)
	p.SQL = fmt.Sprintf("ALTER TABLE %[1]s ADD COLUMN %[2]s %[3]s;\nUPDATE %[1]s SET %[2]s = (SELECT %[4]s.%[5]s FROM %[4]s WHERE %[6]s) WHERE %[2]s IS NULL;",
		t.Quoted, d.Quote(name), parentKey.Type, parent.Quoted, d.Quote(parent.Key), d.Join(key, t.Quoted, parent.Quoted))
	return p
}

func checkSharded(t Table, tables map[string]Table) (problems []migrate.Problem) {
	switch key, ok := t.column(t.Key); {
	case !ok:
		return []migrate.Problem{{
			Kind:   migrate.KindSchema,
			Detail: fmt.Sprintf("table %s no longer has its key column %q", t.Quoted, t.Key),
			Cure:   "give the column its old name",
		}}
	case key.Nullable: // such an insert fails aloud, and alike on every node
		problems = append(problems, migrate.Problem{
			Kind: migrate.KindSchema, Warning: true,
			Detail: fmt.Sprintf("the key column %q of table %s allows null, but a row with no key will be refused", t.Key, t.Quoted),
			Cure:   "have every insert set it, and make it NOT NULL",
		})
	}
	for _, index := range t.breakable(tables) {
		problems = append(problems, migrate.Problem{
			Kind: migrate.KindCollision, Remedy: migrate.RemedyDistinct,
			Detail: fmt.Sprintf("index %s of table %s is unique only within a node, so two nodes could each take one value", index.Name, t.Quoted),
			Cure: fmt.Sprintf("declare %q unique, to have it hold across nodes, or distinct, if you keep its values apart yourself; "+
				"if it need only hold for each key, add %q to it", index.Shortest(), t.Key),
		})
	}
	return problems
}

// breakable returns the unique indexes in which two nodes could each take one value.
func (t Table) breakable(tables map[string]Table) []Index {
	return slices.DeleteFunc(slices.Clone(t.Unique), func(index Index) bool {
		return slices.ContainsFunc(t.Distinct, index.Is) || slices.ContainsFunc(t.Claimed, index.Is) ||
			slices.ContainsFunc(index.Columns, func(name string) bool { return t.keepsApart(name, tables) })
	})
}

// keepsApart reports whether rows of different nodes differ in a column. One
// that refers to a reference table does not, even if it is a UUID.
func (t Table) keepsApart(name string, tables map[string]Table) bool {
	column, _ := t.column(name)
	shared := slices.ContainsFunc(t.ForeignKeys, func(key ForeignKey) bool {
		return tables[key.ParentName].Kind == Reference && slices.Contains(key.Columns, name)
	})
	return column.Distinct && !shared || slices.Contains(t.Distinct, name) || t.followsKey(name, tables)
}

// followsKey reports whether a column is the key, or refers to a row of the same
// node, whose own unique index is judged in turn.
func (t Table) followsKey(name string, tables map[string]Table) bool {
	return name == t.Key || slices.ContainsFunc(t.ForeignKeys, func(key ForeignKey) bool {
		parent, ok := tables[key.ParentName]
		return ok && parent.Kind == Sharded && slices.Equal(key.Columns, []string{name})
	})
}
