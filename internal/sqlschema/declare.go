package sqlschema

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/shardsql"
)

// CheckDeclaration returns what forbids declaring a table anew, whatever its columns
// are, or "". was is how it is declared now.
func CheckDeclaration(was, given shardsql.Table) (fault string) {
	switch {
	case given.Kind > Global:
		return fmt.Sprintf("cannot be of kind %s", given.Kind)
	case given.Kind != Sharded && (given.Key != "" || given.Ordered):
		return fmt.Sprintf("is to be %s, and so takes no key", given.Kind)
	case was.Kind != Sharded:
		return ""
	case given.Kind != Sharded:
		return fmt.Sprintf("is sharded by %q, and cannot become %s", was.Key, given.Kind)
	case given.Key != was.Key:
		return fmt.Sprintf("is sharded by %q, not %q", was.Key, given.Key)
	case given.Ordered != was.Ordered:
		return fmt.Sprintf("was set up with Ordered %t, and its keys cannot change", was.Ordered)
	}
	return ""
}

// Due returns those of the declarations that say something new of a table, an index or a column
// that exists. They take nothing back, since an instance may have an older manifest.
func (d Database) Due(tables []shardsql.Table) (due []shardsql.Table) {
	for _, given := range tables {
		t, exists := d.find(given)
		if !exists {
			continue
		}
		if t.Kind == Undeclared {
			due = append(due, given)
			continue
		}
		given.Unique, given.Distinct = t.extend(t.Claimed, given.Unique), t.extend(t.Distinct, given.Distinct)
		if t.Kind == Sharded && len(given.Unique)+len(given.Distinct) > len(t.Claimed)+len(t.Distinct) {
			due = append(due, given)
		}
	}
	return due
}

// KeepUnique returns the declarations with every index that already holds across nodes,
// unless it is now declared distinct. Leaving one out must not let two keys take a value.
func (d Database) KeepUnique(tables []shardsql.Table) []shardsql.Table {
	tables = slices.Clone(tables)
	for i, given := range tables {
		t, _ := d.find(given)
		for _, index := range t.Unique {
			at := slices.IndexFunc(t.Claimed, index.Is)
			if at >= 0 && !slices.ContainsFunc(slices.Concat(given.Unique, given.Distinct), index.Is) {
				tables[i].Unique = append(slices.Clip(tables[i].Unique), t.Claimed[at])
			}
		}
	}
	return tables
}

// find prefers a table that has the very schema to one that its name alone finds.
func (d Database) find(given shardsql.Table) (Table, bool) {
	for _, schema := range []string{given.Schema, ""} {
		if i := slices.IndexFunc(d.Tables, func(t Table) bool { return t.Name == given.Name && t.Schema == schema }); i >= 0 {
			return d.Tables[i], true
		}
	}
	return Table{}, false
}

// extend adds the names of indexes and columns that exist, unless they are declared by any name.
func (t Table) extend(declared, names []string) []string {
	for _, name := range names {
		_, exists := t.column(name)
		known := slices.Contains(declared, name)
		for _, index := range t.Unique {
			if index.Is(name) {
				exists, known = true, known || slices.ContainsFunc(declared, index.Is)
			}
		}
		if exists && !known {
			declared = append(slices.Clip(declared), name)
		}
	}
	return declared
}

// Names returns the quoted names of the tables of a kind.
func (d Database) Names(kind shardsql.Kind) (names []string) {
	for _, t := range d.Tables {
		if t.Kind == kind {
			names = append(names, t.Quoted)
		}
	}
	return names
}
