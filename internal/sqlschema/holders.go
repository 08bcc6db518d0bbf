package sqlschema

import (
	"slices"
	"strings"
)

// A Place is a column of a table.
type Place struct {
	Table  string // its Quoted
	Column string
}

// Holders returns the columns that hold the values of some, and so must be as wide:
// those themselves, any that refer to one by a foreign key, and any with no such key
// that are named for one, as "order_id" and "last_order_id" are for the "id" of "orders".
func (d Database) Holders(ids []Place) []Place {
	tables := d.byName()
	held, names := map[Place]bool{}, map[string]bool{}
	for _, id := range ids {
		held[id] = true
		for _, name := range tables[id.Table].namesFor(id.Column) {
			names[name] = true
		}
	}
	for _, t := range d.Tables {
		for _, c := range t.Columns {
			linked := slices.ContainsFunc(t.ForeignKeys, func(key ForeignKey) bool { return slices.Contains(key.Columns, c.Name) })
			if !linked && !c.Generated && !c.Distinct && c.Name != t.Key && endsInOneOf(c.Name, names) {
				held[Place{t.Quoted, c.Name}] = true
			}
		}
	}
	for known := 0; known < len(held); {
		known = len(held)
		for _, t := range d.Tables {
			t.addReferrers(held)
		}
	}
	var holders []Place
	for _, t := range d.Tables {
		for _, c := range t.Columns {
			if p := (Place{t.Quoted, c.Name}); held[p] {
				holders = append(holders, p)
			}
		}
	}
	return holders
}

func (t Table) addReferrers(held map[Place]bool) {
	for _, key := range t.ForeignKeys {
		for i, column := range key.Columns {
			if held[Place{key.ParentName, key.ParentColumns[i]}] {
				held[Place{t.Quoted, column}] = true
			}
		}
	}
}

// namesFor returns, folded, what other tables are likely to call a column.
func (t Table) namesFor(column string) (names []string) {
	if column = folded(column); column != "id" {
		return []string{column}
	}
	for plural, singular := range map[string]string{"": "", "s": "", "es": "", "ies": "y"} {
		if stem, ok := strings.CutSuffix(folded(t.Name), plural); ok && stem != "" {
			names = append(names, stem+singular+"id")
		}
	}
	return names
}

func endsInOneOf(name string, endings map[string]bool) bool {
	for more := true; more; _, name, more = strings.Cut(name, "_") {
		if endings[folded(name)] {
			return true
		}
	}
	return false
}

// folded makes "user_id" and "UserID" alike.
func folded(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }
