package sqlreads

import (
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlschema"
)

// A Schema knows which conditions keep a sharded table to one key. Its names are in lower case.
type Schema struct {
	keys  map[string]string
	links map[string][]link
}

// A link says that rows have one key if they are equal in some columns, as a foreign key's are.
type link struct {
	other                 string
	columns, otherColumns []string
}

// NewSchema takes the sharded tables of a database.
func NewSchema(d sqlschema.Database) Schema {
	s, names := Schema{map[string]string{}, map[string][]link{}}, map[string]string{}
	for _, t := range d.Tables {
		if name := strings.ToLower(t.Name); t.Kind == sqlschema.Sharded {
			s.keys[name], names[t.Quoted] = strings.ToLower(t.Key), name
		}
	}
	for _, t := range d.Tables {
		for _, f := range t.ForeignKeys {
			if child, parent := names[t.Quoted], names[f.ParentName]; child != "" && parent != "" {
				s.links[child] = append(s.links[child], link{parent, f.Columns, f.ParentColumns}, link{child, f.Columns, f.Columns})
				s.links[parent] = append(s.links[parent], link{child, f.ParentColumns, f.Columns})
			}
		}
	}
	return s
}

// A Read is a table in a FROM clause.
type Read struct {
	Table string
	Keyed bool // its key is fixed from outside the query, perhaps by way of other tables
}

// Reads leaves out the table that a statement writes.
func (s Schema) Reads(code Code) (reads []Read) {
	for _, q := range code.queries() {
		j := judge{s, q, make([]bool, len(q.sources))}
		for range q.sources { // each round follows one more join
			for i, from := range q.sources {
				j.keyed[i] = j.comparesKey(from) || slices.ContainsFunc(s.links[from.table], func(l link) bool { return j.follows(from, l) })
			}
		}
		for i, from := range q.sources {
			reads = append(reads, Read{from.table, j.keyed[i]})
		}
	}
	return reads
}

// A judge knows which of a query's sources have been found keyed so far.
type judge struct {
	Schema
	*query
	keyed []bool
}

// equates reports whether a column of the source is equal to an operand that passes the test.
func (j judge) equates(from source, column string, test func(operand) bool) bool {
	return slices.Contains(j.using, strings.ToLower(column)) && test(operand{name: column}) ||
		slices.ContainsFunc(j.equalities, func(e [2]operand) bool {
			return from.has(e[0], column) && test(e[1]) || from.has(e[1], column) && test(e[0])
		})
}

func (j judge) comparesKey(from source) bool {
	return j.equates(from, j.keys[from.table], func(o operand) bool {
		outside := o.name != "" && !strings.ContainsAny(o.name[:1], "'0123456789") // a constant would name another key
		for i, s := range j.sources {
			isKey := s.has(o, j.keys[s.table])
			if isKey && j.keyed[i] {
				return true
			}
			outside = outside && !isKey && !s.qualifies(o)
		}
		return outside
	})
}

// follows reports whether the link joins the source to a trigger's own row, or to a keyed source.
func (j judge) follows(from source, l link) bool {
	for n, column := range l.columns {
		if !j.equates(from, column, func(o operand) bool {
			for i, s := range j.sources {
				if j.keyed[i] && s != from && s.table == l.other && s.has(o, l.otherColumns[n]) {
					return true
				}
			}
			return (o.qualifier == "new" || o.qualifier == "old") && strings.EqualFold(o.name, l.otherColumns[n])
		}) {
			return false
		}
	}
	return true
}

func (s source) qualifies(o operand) bool {
	return o.qualifier != "" && (o.qualifier == s.table || o.qualifier == s.alias)
}

// has reports whether the operand may be that column of the source.
func (s source) has(o operand, column string) bool {
	return column != "" && strings.EqualFold(o.name, column) && (o.qualifier == "" || s.qualifies(o))
}
