package sqlschema

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Problems returns what the definitions alone show to be wrong. Whatever may or
// may not do harm, depending on the rows, is a warning.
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
			problems = append(problems, migrate.Problem{
				Kind: migrate.KindUndeclared, Warning: true,
				Detail: fmt.Sprintf("table %s is not declared, so its rows stay where they are", t.Quoted),
				Cure:   declare,
				Remedy: migrate.RemedySetup,
			})
		}
	}
	return d.own(problems)
}

const declare = "declare it as a sharded, reference or local table"

func (d Database) own(problems []migrate.Problem) []migrate.Problem {
	for i := range problems {
		problems[i].Err = d.Err
	}
	return problems
}

func (d Database) checkForeignKey(t Table, key ForeignKey, parent Table) []migrate.Problem {
	problem := migrate.Problem{
		Kind: migrate.KindSchema,
		SQL:  fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %s;", t.Quoted, d.Quote(key.Name)),
	}
	switch {
	case parent.Kind == Sharded && t.Kind != Sharded:
		problem.Detail = fmt.Sprintf("table %s is referred to by %s, which is not sharded", parent.Quoted, t.Name)
		problem.Cure = fmt.Sprintf("shard %s too, or drop %s", t.Quoted, key.Name)
	case t.Kind == Reference && parent.Kind != Reference:
		problem.Detail = fmt.Sprintf("reference table %s refers to %s, which is %s", t.Quoted, parent.Quoted, parent.Kind)
		problem.Cure = fmt.Sprintf("declare that a reference table too, or drop %s", key.Name)
		problem.Warning = true
	case t.Kind == Sharded && parent.Kind != Sharded && parent.Kind != Reference:
		problem.Detail = fmt.Sprintf("table %s refers to %s, which is %s, so a new node will lack its rows", t.Quoted, parent.Quoted, parent.Kind)
		problem.Cure = fmt.Sprintf("declare that a reference table, or drop %s", key.Name)
		problem.Warning = true
	default:
		return nil
	}
	return []migrate.Problem{problem}
}

func checkSharded(t Table, tables map[string]Table) []migrate.Problem {
	if _, ok := t.column(t.Key); !ok {
		return []migrate.Problem{{
			Kind:   migrate.KindSchema,
			Detail: fmt.Sprintf("table %s no longer has its key column %q", t.Quoted, t.Key),
			Cure:   "give the column its old name",
		}}
	}
	var problems []migrate.Problem
	for _, index := range t.Unique {
		if !slices.ContainsFunc(index.Columns, func(name string) bool { return t.keepsApart(name, tables) }) {
			problems = append(problems, migrate.Problem{
				Kind: migrate.KindCollision, Warning: true,
				Detail: fmt.Sprintf("%s of table %s is unique only within a node, and a value that two nodes hold will stop a move", index.Name, t.Quoted),
				Cure:   fmt.Sprintf("add %q to it, or keep its values distinct across nodes", t.Key),
			})
		}
	}
	return problems
}

// keepsApart reports whether rows of different nodes differ in a column.
func (t Table) keepsApart(name string, tables map[string]Table) bool {
	column, _ := t.column(name)
	return column.Distinct || t.followsKey(name, tables)
}

// followsKey reports whether a column is the key, or refers to a row of the same
// node, whose own unique index is judged in turn.
func (t Table) followsKey(name string, tables map[string]Table) bool {
	return name == t.Key || slices.ContainsFunc(t.ForeignKeys, func(key ForeignKey) bool {
		parent, ok := tables[key.ParentName]
		return ok && parent.Kind == Sharded && slices.Equal(key.Columns, []string{name})
	})
}

// Suspects returns the columns in which an adapter should look for keys that are
// about to move. It leaves out tables that a sharded one refers to, whose rows
// are checked as parents, and the name "id", which every table has. But if
// "users" is sharded by "id", then "user_id" is suspect.
func (d Database) Suspects() []Place {
	keyNames, parents := map[string]bool{}, map[string]bool{}
	for _, t := range d.Tables {
		if t.Kind != Sharded {
			continue
		}
		for _, key := range t.ForeignKeys {
			parents[key.ParentName] = true
		}
		for _, name := range t.namesFor(t.Key) {
			keyNames[name] = true
		}
	}
	var suspects []Place
	for _, t := range d.Tables {
		for _, column := range t.Columns {
			if t.Kind == Undeclared && !parents[t.Quoted] && keyNames[folded(column.Name)] {
				suspects = append(suspects, Place{t.Quoted, column.Name})
			}
		}
	}
	return suspects
}

// Stranded returns the problem of a suspect that holds key, which has rows in a
// sharded table and is about to move.
func (d Database) Stranded(s Place, key string) migrate.Problem {
	return migrate.Problem{
		Kind: migrate.KindUndeclared, Err: d.Err,
		Detail: fmt.Sprintf("table %s is not declared, and would be left with the rows whose %q is %q when that key moves", s.Table, s.Column, key),
		Cure:   declare,
		Remedy: migrate.RemedySetup,
	}
}
