package sqlschema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Suggestion is how one table could be declared.
type Suggestion struct {
	shardsql.Table
	Undecided bool   // only a person can say
	Why       string // or, if it is undecided, the question
	NewKey    *NewKey
}

// A NewKey is a key column that a table lacks, and can take from its parent.
type NewKey struct {
	Table, Parent Table // each with its Key
	Type          string
	Via           ForeignKey
}

// Suggest follows foreign keys from the root table, whose key is the given column or else
// its primary key. A table comes after the one that it takes its key from. exists runs a
// query, and reports whether it has a row; that shows which tables join two tenants.
func (d Database) Suggest(root, key string, exists func(query string) (bool, error)) ([]Suggestion, error) {
	s := suggester{Database: d, tables: d.byName(), found: map[string]*Suggestion{}, added: map[string]*NewKey{}}
	i := slices.IndexFunc(d.Tables, func(t Table) bool { return t.Label() == root })
	if i < 0 {
		return nil, fmt.Errorf("%w root: there is no table %q", migrate.ErrInvalid, root)
	}
	if s.root = d.Tables[i]; key == "" && len(s.root.Unique) > 0 && len(s.root.Unique[0].Columns) == 1 {
		key = s.root.Unique[0].Columns[0]
	}
	if _, ok := s.root.column(key); !ok {
		return nil, fmt.Errorf("%w root: say which column of %s is the key, as in %s:COLUMN", migrate.ErrInvalid, s.root.Quoted, root)
	}
	s.shard(s.root, key, "Each row is a tenant.")
	// A column that is there is better than a new one, and a parent that every row has better than one that some lack.
	for s.grow(s.byForeignKey) || s.grow(s.byName) || s.grow(s.byParent(false)) || s.grow(s.byParent(true)) {
		continue
	}
	for _, name := range s.order {
		if err := s.question(s.tables[name], exists); err != nil {
			return nil, err
		}
	}
	s.placeTheRest()
	suggestions := make([]Suggestion, len(s.order))
	for i, name := range s.order {
		suggestions[i] = s.finish(s.tables[name])
	}
	return suggestions, nil
}

// Label returns the name that people type.
func (t Table) Label() string { return strings.TrimPrefix(t.Schema+"."+t.Name, ".") }

type suggester struct {
	Database
	root   Table
	tables map[string]Table // with the kinds and keys found so far
	found  map[string]*Suggestion
	added  map[string]*NewKey // also those of tables that turn out undecided
	order  []string
}

func (s *suggester) add(t Table, kind shardsql.Kind, why string) *Suggestion {
	t.Kind = kind
	s.tables[t.Quoted], s.order = t, append(s.order, t.Quoted)
	s.found[t.Quoted] = &Suggestion{Table: shardsql.Table{Schema: t.Schema, Name: t.Name, Kind: kind, Key: t.Key}, Why: why}
	return s.found[t.Quoted]
}

func (s *suggester) shard(t Table, key, why string) *Suggestion {
	t.Key = key
	return s.add(t, Sharded, why)
}

// grow tries a rule on every table that is left, and reports whether it took any.
func (s *suggester) grow(rule func(Table)) bool {
	before := len(s.order)
	for _, t := range s.Tables {
		if s.found[t.Quoted] == nil {
			rule(t)
		}
	}
	return len(s.order) > before
}

// parents returns a table's foreign keys to other tables that are sharded.
func (s *suggester) parents(t Table) []ForeignKey {
	return slices.DeleteFunc(slices.Clone(t.ForeignKeys), func(key ForeignKey) bool {
		return key.ParentName == t.Quoted || s.found[key.ParentName] == nil || s.found[key.ParentName].Kind != Sharded
	})
}

// keyColumns returns the columns that refer to a sharded table's key.
func (s *suggester) keyColumns(t Table) (columns []string) {
	for _, key := range s.parents(t) {
		if i := slices.Index(key.ParentColumns, s.tables[key.ParentName].Key); i >= 0 && !slices.Contains(columns, key.Columns[i]) {
			columns = append(columns, key.Columns[i])
		}
	}
	return columns
}

func (s *suggester) byForeignKey(t Table) {
	if columns := s.keyColumns(t); len(columns) > 0 {
		s.shard(t, columns[0], "")
	}
}

func (s *suggester) byName(t Table) {
	key := s.tables[s.root.Quoted].Key
	for _, c := range t.Columns {
		if slices.Contains(s.root.namesFor(key), folded(c.Name)) {
			s.shard(t, c.Name, fmt.Sprintf("No foreign key says so, but %s is named for the key.", c.Name))
			return
		}
	}
}

func (s *suggester) byParent(optional bool) func(Table) {
	return func(t Table) {
		for _, key := range s.parents(t) {
			if t.optional(key) != optional {
				continue
			}
			parent := s.tables[key.ParentName]
			from, _ := s.root.column(s.tables[s.root.Quoted].Key)
			name := s.root.childColumn(from.Name)
			for _, taken := t.column(name); taken; _, taken = t.column(name) {
				name += "_key"
			}
			t.Columns = append(slices.Clone(t.Columns), Column{Name: name, Type: from.Type})
			found := s.shard(t, name, fmt.Sprintf("The SQL below adds %s, and fills it from %s.", name, parent.Label()))
			found.NewKey = &NewKey{Table: s.tables[t.Quoted], Parent: parent, Type: from.Type, Via: key}
			s.added[t.Quoted] = found.NewKey
			return
		}
	}
}

func (t Table) optional(key ForeignKey) bool {
	return slices.ContainsFunc(key.Columns, func(name string) bool { c, _ := t.column(name); return c.Nullable })
}

// childColumn returns what another table would call one of t's columns.
func (t Table) childColumn(column string) string {
	if folded(column) != "id" {
		return column
	}
	if stem, ok := strings.CutSuffix(t.Name, "ies"); ok {
		return stem + "y_" + column
	}
	return strings.TrimSuffix(t.Name, "s") + "_" + column
}

// ask leaves a table undecided, unless it has a question already.
func ask(found *Suggestion, format string, args ...any) error {
	if !found.Undecided {
		found.Undecided, found.Why, found.NewKey = true, fmt.Sprintf(format, args...), nil
	}
	return nil
}

// question leaves a table undecided if a row of it could belong to two tenants, or has none.
func (s *suggester) question(t Table, exists func(string) (bool, error)) error {
	found := s.found[t.Quoted]
	const choose = " Give it the key of the one that owns it, and drop the foreign key to the other; or make it global, with neither."
	isRoot, parents := t.Quoted == s.root.Quoted, s.parents(t)
	if columns := s.keyColumns(t); len(columns) > 1 && !isRoot {
		return ask(found, "Does a row belong to the tenant in %s?"+choose, strings.Join(columns, ", or in "))
	}
	if added := found.NewKey; added != nil {
		if s.found[added.Parent.Quoted].Undecided {
			return ask(found, "It takes its key from %s, so decide that first.", added.Parent.Label())
		}
		for _, other := range parents {
			if other.ParentName == added.Via.ParentName && other.Name != added.Via.Name {
				return ask(found, "Does a row belong to the tenant of %s, or of %s?"+choose, strings.Join(added.Via.Columns, ", "), strings.Join(other.Columns, ", "))
			}
		}
	}
	return s.questionRows(t, exists)
}

// questionRows is the part of question that the schema alone cannot tell.
func (s *suggester) questionRows(t Table, exists func(string) (bool, error)) error {
	found, own, isRoot := s.found[t.Quoted], s.keyOf(t, "t", 0), t.Quoted == s.root.Quoted
	if c, _ := t.column(t.Key); c.Nullable || found.NewKey != nil && t.optional(found.NewKey.Via) {
		if orphans, err := exists(fmt.Sprintf("SELECT 1 FROM %s t WHERE %s IS NULL", t.Quoted, own)); err != nil || orphans {
			return cmp.Or(err, ask(found, "Some of its rows have no tenant. Give them one, or make the table global."))
		}
	}
	for _, key := range t.ForeignKeys {
		parent := s.tables[key.ParentName]
		if s.found[key.ParentName] == nil || key.Joins(t.Key, parent.Key) || found.NewKey != nil && found.NewKey.Via.Name == key.Name {
			continue
		}
		switch mixed, err := exists(fmt.Sprintf("SELECT 1 FROM %s t JOIN %s p ON %s WHERE %s <> %s",
			t.Quoted, parent.Quoted, s.Join(key, "t", "p"), own, s.keyOf(parent, "p", 0))); {
		case err != nil:
			return err
		case mixed && isRoot && parent.Quoted != t.Quoted:
			return ask(s.found[key.ParentName], "Several tenants refer to one row of it. To make it a reference table, drop its foreign keys to sharded ones.")
		case mixed:
			return ask(found, "Some rows refer, by %s, to another tenant's row in %s. Drop that foreign key, or correct those rows.", strings.Join(key.Columns, ", "), parent.Label())
		}
	}
	return nil
}

// keyOf returns SQL for the key of a table's row, even if the column is yet to be added.
func (s *suggester) keyOf(t Table, alias string, depth int) string {
	added := s.added[t.Quoted]
	if added == nil {
		return alias + "." + s.Quote(t.Key)
	}
	inner := fmt.Sprint("k", depth)
	return fmt.Sprintf("(SELECT %s FROM %s %s WHERE %s)", s.keyOf(added.Parent, inner, depth+1), added.Parent.Quoted, inner, s.Join(added.Via, alias, inner))
}

// Join returns the condition under which a row refers to its parent, each by a name that SQL takes.
func (d Database) Join(key ForeignKey, child, parent string) string {
	terms := make([]string, len(key.Columns))
	for i, column := range key.Columns {
		terms[i] = fmt.Sprintf("%s.%s = %s.%s", parent, d.Quote(key.ParentColumns[i]), child, d.Quote(column))
	}
	return strings.Join(terms, " AND ")
}

// placeTheRest makes reference tables of those that sharded rows need, and the others global.
func (s *suggester) placeTheRest() {
	for i := 0; i < len(s.order); i++ { //nolint:intrange // the list grows meanwhile
		child := s.tables[s.order[i]]
		for _, key := range child.ForeignKeys {
			if parent, ok := s.tables[key.ParentName]; ok && s.found[key.ParentName] == nil {
				s.add(parent, Reference, fmt.Sprintf("%s refers to it. Every node has a copy, which only a migration may change.", child.Label()))
			}
		}
	}
	s.grow(func(t Table) {
		if OfATool(t.Name) {
			s.add(t, Local, "A migration tool's own.").Versions = true
		} else {
			s.add(t, Global, "It belongs to no tenant. If statements with a key must read it, make it reference.")
		}
	})
}

func (s *suggester) finish(t Table) Suggestion {
	found := *s.found[t.Quoted]
	if t.Kind == Sharded {
		for _, index := range t.breakable(s.tables) {
			found.Unique = append(found.Unique, index.Shortest())
		}
	}
	return found
}
