// Package catalog reads what a database says of the user's tables, and has what follows from
// their definitions alone: keys, the encoding of values, triggers, and what forbids a move.
package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Table is one of the user's, as the database defines it now.
type Table struct {
	catalog              *Catalog
	Name                 string
	Kind                 shardsql.Kind
	KeyName              string
	Form                 KeyForm // as Setup found it
	Adoption             Adoption
	Unconfined, HashTags bool
	Distinct             []string
	Claimed              []Claimed
	Invoker              bool // its views have their caller's rights, so that a REVOKE on it holds there at once
	versions             bool
	Exists               bool
	engine, tableType    string    // as in "InnoDB" and "BASE TABLE"
	Columns              []*Column // by name
	Indexes              []*Index  // the primary key first
	Parents              []*ForeignKey
	Children             []*ForeignKey
	Triggers             []Trigger
}

// An Adoption says how far an adopted node has taken a table over. Databases save the numbers.
type Adoption int

// The steps of an adoption.
const (
	Unguarded Adoption = iota // writers that know no key may still be at work
	Guarded
	Checked // and all of its keys were found to belong here
)

// An Index is one of the user's.
type Index struct {
	Name    string
	unique  bool
	ordered bool     // a B-tree that the optimizer may use
	Columns []string // empty for an expression or a column's first bytes
	parts   []part
}

// A ForeignKey is a foreign key.
type ForeignKey struct {
	sqlschema.ForeignKey
	Child, Parent      *Table // parent is nil if it is in another database
	OnDelete, OnUpdate string
}

func (t *Table) String() string { return mydb.Quote(t.Name) }

// Sharded is false for a nil table.
func (t *Table) Sharded() bool { return t != nil && t.Kind == sqlschema.Sharded }

// Global is false for nil.
func (t *Table) Global() bool { return t != nil && t.Kind == sqlschema.Global }

// Moves reports whether the mover carries its rows. Those of a global table all have [migrate.GlobalKey].
func (t *Table) Moves() bool { return t.Sharded() || t.Global() }

// HasVersions reports whether it is a migration tool's record.
func (t *Table) HasVersions() bool {
	return t.versions || (t.Kind == sqlschema.Undeclared || t.Kind == sqlschema.Local) && sqlschema.OfATool(t.Name)
}

// Column ignores case, as the server does, and returns nil if there is none.
func (t *Table) Column(name string) *Column {
	return mydb.First(t.Columns, func(c *Column) bool { return strings.EqualFold(c.Name, name) })
}

// Copied returns the columns that are not computed from others.
func (t *Table) Copied() []*Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return c.generated })
}

// Key returns a row's key. The prefix is empty or ends in a dot.
func (t *Table) Key(prefix string) string {
	if t.Global() {
		return mydb.HexLiteral(migrate.GlobalKey)
	}
	return t.Form.Expression(prefix + mydb.Quote(t.KeyName))
}

// KeyIndex returns an index that starts with the key, or "".
func (t *Table) KeyIndex() string {
	if i := mydb.First(t.Indexes, func(i *Index) bool { return t.Sharded() && i.ordered && i.Columns[0] == t.KeyName }); i != nil {
		return i.Name
	}
	return ""
}

// Identity returns the first whole key that a mark can hold, or else the longest start of one.
func (t *Table) Identity() (best Identity) {
	for _, index := range t.Indexes {
		id := Identity{Index: index.Name}
		for _, name := range index.Columns {
			c := t.Column(name)
			if !index.unique || !index.ordered || c == nil || !c.identifies() {
				break
			}
			id.Columns = append(id.Columns, c)
		}
		if id.Unique = len(id.Columns) == len(index.Columns); id.Unique {
			return id
		}
		if len(id.Columns) > len(best.Columns) {
			best = id
		}
	}
	return best
}

// A Catalog is all the tables of a database, by name, except the adapter's own.
type Catalog struct {
	*mydb.Server
	Node   mydb.Node // the zero value before Setup
	Tables []*Table
	// Sequences are MariaDB's.
	Sequences []string
	Programs  []Program // only after ReadPrograms

	own      []*Table // the adapter's global tables
	shapes   func() []string
	idLimits map[*Table]idLimit
}

// Table returns nil if there is none of that name.
func (c *Catalog) Table(name string) *Table {
	i, ok := slices.BinarySearchFunc(c.Tables, name, func(t *Table, name string) int { return cmp.Compare(t.Name, name) })
	if !ok {
		return nil
	}
	return c.Tables[i]
}

// Of returns the tables of a kind that exist.
func (c *Catalog) Of(kind shardsql.Kind) []*Table {
	return slices.DeleteFunc(slices.Clone(c.Tables), func(t *Table) bool { return t.Kind != kind || !t.Exists })
}

// Moving returns the user's tables whose rows move.
func (c *Catalog) Moving() []*Table {
	return slices.Concat(c.Of(sqlschema.Sharded), c.Of(sqlschema.Global))
}

// Carried is Moving with the adapter's own global tables.
func (c *Catalog) Carried() []*Table { return slices.Concat(c.Moving(), c.own) }

// Carries returns the table of that name among Carried, or nil.
func (c *Catalog) Carries(name string) *Table {
	if t := c.Table(name); t.Moves() {
		return t
	}
	return mydb.First(c.own, func(t *Table) bool { return t.Name == name })
}

// Shape describes a table alike on the nodes between which its rows can move.
func (t *Table) Shape() string {
	parts := []string{fmt.Sprintf("%s by %s (%s)", t, mydb.Quote(t.KeyName), t.Form)}
	if t.Global() {
		parts[0] = "global table " + t.String()
	}
	for _, c := range t.Copied() {
		parts = append(parts, mydb.Quote(c.Name)+" "+c.definition()+map[bool]string{false: " NOT NULL"}[c.nullable])
	}
	var keys []string
	for _, r := range t.Parents {
		keys = append(keys, fmt.Sprintf("foreign key %q to %s %q", r.Columns, r.ParentName, r.ParentColumns))
	}
	slices.Sort(keys)
	id := t.Identity()
	keys = append(keys, "identified by ("+mydb.JoinEach(id.Columns, ", ", func(c *Column) string { return mydb.Quote(c.Name) })+")")
	return strings.Join(append(parts, keys...), ", ")
}

// Shapes returns those of the tables that move.
func (c *Catalog) Shapes() []string { return c.shapes() }

// sharedIndexes returns the unique indexes in which rows of different keys can meet.
func (t *Table) sharedIndexes() []*Index {
	return slices.DeleteFunc(slices.Clone(t.Indexes), func(i *Index) bool {
		return !i.unique || slices.Contains(i.Columns, t.KeyName) || slices.Contains(i.Columns, "")
	})
}

// DefineAlike is the cure for nodes whose tables differ.
const DefineAlike = "define the tables alike on every node, and declare the same ones"

// Differences describes the first table that two databases do not shard alike.
func Differences(source, target []string) string {
	beyond := func(shapes, others []string) string {
		if i := slices.IndexFunc(shapes, func(shape string) bool { return !slices.Contains(others, shape) }); i >= 0 {
			return shapes[i]
		}
		return "nothing more"
	}
	if slices.Equal(source, target) {
		return ""
	}
	return fmt.Sprintf("the source shards %s; but the target %s", beyond(source, target), beyond(target, source))
}

// Quoted returns the table that package sqlschema knows by a name, or nil.
func (c *Catalog) Quoted(name string) *Table {
	return c.Table(strings.ReplaceAll(name[1:len(name)-1], "``", "`"))
}

// KeepTimes returns assignments, each after a comma, with which an UPDATE leaves the times of last change as they are.
func (t *Table) KeepTimes() (assignments string) {
	for _, c := range t.Columns {
		if c.touched {
			assignments += ", " + mydb.Quote(c.Name) + " = " + mydb.Quote(c.Name)
		}
	}
	return assignments
}
