// Package catalog reads what a database says of the user's tables, and has what follows from
// their definitions alone: keys, the encoding of values, triggers, and what forbids a move.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// A Table is one of the user's, as the database defines it now.
type Table struct {
	server            *mydb.Server
	Name              string
	Kind              shardsql.Kind
	KeyName           string
	Form              keyForm // as Setup found it
	Adoption          Adoption
	Exists            bool
	engine, tableType string    // as in "InnoDB" and "BASE TABLE"
	Columns           []*Column // by name, the slot's among them
	Indexes           []*Index  // the primary key first
	Parents           []*ForeignKey
	Children          []*ForeignKey
	Triggers          []Trigger
}

// An Adoption says how far a table is from having a slot in every row.
type Adoption int

const (
	unadopted Adoption = iota
	Adopting           // new rows need a slot
	Adopted
)

type Index struct {
	Name    string
	unique  bool
	Columns []string // empty for an expression or a column's first bytes
}

// A ForeignKey is a foreign key.
type ForeignKey struct {
	sqlschema.ForeignKey
	Child, Parent      *Table // parent is nil if it is in another database
	OnDelete, OnUpdate string
}

func (t *Table) String() string { return mydb.Quote(t.Name) }

func (t *Table) Sharded() bool { return t != nil && t.Kind == sqlschema.Sharded }

func (t *Table) Column(name string) *Column {
	return mydb.First(t.Columns, func(c *Column) bool { return strings.EqualFold(c.Name, name) })
}

// Copied returns the columns that are not computed from others.
func (t *Table) Copied() []*Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return c.generated })
}

// Key returns a row's key. The prefix is empty or ends in a dot.
func (t *Table) Key(prefix string) string { return t.Form.Expression(prefix + mydb.Quote(t.KeyName)) }

func (t *Table) HasSlotIndex() bool {
	return slices.ContainsFunc(t.Indexes, func(i *Index) bool { return i.Name == mydb.SlotColumn })
}

func (t *Table) Indexed() bool {
	return slices.ContainsFunc(t.Indexes, func(i *Index) bool {
		return i.Name == mydb.SlotColumn && slices.Equal(i.Columns, []string{mydb.SlotColumn, t.KeyName})
	})
}

// Identity returns the first whole key that a mark can hold, or else the longest start of one.
func (t *Table) Identity() (best identity) {
	for _, index := range t.Indexes {
		id := identity{Index: index.Name}
		for _, name := range index.Columns {
			c := t.Column(name)
			if !index.unique || c == nil || !c.identifies() {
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
	Tables []*Table
}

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

// Read also works on a database that has never seen Setup.
func Read(c *mydb.Session) (*Catalog, error) {
	r := catalogReader{c, map[string]*Table{}}
	for _, step := range []func() error{r.tables, r.declarations, r.columns, r.indexes, r.references, r.triggers} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	found := &Catalog{}
	for name, t := range r.byName {
		if !strings.HasPrefix(name, "sharding_") && (t.Exists || t.Kind != sqlschema.Undeclared) {
			slices.SortFunc(t.Columns, func(a, b *Column) int { return cmp.Compare(a.Name, b.Name) })
			found.Tables = append(found.Tables, t)
		}
	}
	slices.SortFunc(found.Tables, func(a, b *Table) int { return cmp.Compare(a.Name, b.Name) })
	for _, t := range found.Tables {
		for _, r := range t.Parents {
			if r.Parent != nil {
				r.Parent.Children = append(r.Parent.Children, r)
			}
		}
	}
	return found, nil
}

// A catalogReader joins nothing in SQL: MariaDB would open every table of the server for that.
type catalogReader struct {
	*mydb.Session
	byName map[string]*Table
}

// users keeps a query to the user's tables, so that the server opens none of the adapter's.
func users(column string) string { return "CAST(left(" + column + ", 9) AS BINARY) <> 'sharding_'" }

func (r catalogReader) table(name string) *Table {
	if r.byName[name] == nil {
		r.byName[name] = &Table{server: r.Server, Name: name, Kind: sqlschema.Undeclared}
	}
	return r.byName[name]
}

func (r catalogReader) tables() error {
	var name, engine, sort string
	return r.Each(`SELECT TABLE_NAME, coalesce(ENGINE, ''), TABLE_TYPE FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = database() AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')`, []any{&name, &engine, &sort}, func() {
		t := r.table(name)
		t.Exists, t.engine, t.tableType = true, engine, sort
	})
}

var kinds = map[string]shardsql.Kind{"sharded": sqlschema.Sharded, "reference": sqlschema.Reference, "local": sqlschema.Local}

func (r catalogReader) declarations() error {
	if r.byName["sharding_tables"] == nil {
		return nil
	}
	var row Table
	var kind string
	return r.Each(`SELECT name, kind, key_column, key_form, adoption FROM sharding_tables`,
		[]any{&row.Name, &kind, &row.KeyName, &row.Form, &row.Adoption}, func() {
			t := r.table(row.Name)
			t.Kind, t.KeyName, t.Form, t.Adoption = kinds[kind], row.KeyName, row.Form, row.Adoption
		})
}

func (r catalogReader) columns() error {
	var name, extra string
	var row Column
	return r.Each(`SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, coalesce(CHARACTER_SET_NAME, ''), coalesce(COLLATION_NAME, ''),
			IS_NULLABLE = 'YES', coalesce(GENERATION_EXPRESSION, ''), lower(EXTRA)
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME"),
		[]any{&name, &row.Name, &row.DataType, &row.FullType, &row.charset, &row.collation, &row.nullable, &row.expression, &extra}, func() {
			c, t := row, r.table(name)
			c.autoIncrement, c.Touched = strings.Contains(extra, "auto_increment"), strings.Contains(extra, "on update")
			c.generated, c.stored = c.expression != "", strings.Contains(extra, "stored")
			t.Columns = append(t.Columns, &c)
		})
}

func (r catalogReader) indexes() error {
	var name, column string
	var row Index
	return r.Each(`SELECT TABLE_NAME, INDEX_NAME, NOT NON_UNIQUE, if(SUB_PART IS NULL, coalesce(COLUMN_NAME, ''), '')
		FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME")+`
		ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX`,
		[]any{&name, &row.Name, &row.unique, &column}, func() {
			t := r.table(name)
			if len(t.Indexes) == 0 || t.Indexes[len(t.Indexes)-1].Name != row.Name {
				t.Indexes = append(t.Indexes, &Index{Name: row.Name, unique: row.unique})
			}
			last := t.Indexes[len(t.Indexes)-1]
			last.Columns = append(last.Columns, column)
		})
}

func (r catalogReader) references() error {
	var child, name, column, database, parent, parentColumn string
	err := r.Each(`SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = database() AND REFERENCED_TABLE_NAME IS NOT NULL AND `+users("TABLE_NAME")+`
		ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION`, []any{&child, &name, &column, &database, &parent, &parentColumn}, func() {
		t := r.table(child)
		if len(t.Parents) == 0 || t.Parents[len(t.Parents)-1].Name != name {
			key := &ForeignKey{ForeignKey: sqlschema.ForeignKey{Name: name, ParentName: mydb.Quote(database) + "." + mydb.Quote(parent)}, Child: t}
			if database == r.Database {
				key.ParentName, key.Parent = mydb.Quote(parent), r.table(parent)
			}
			t.Parents = append(t.Parents, key)
		}
		last := t.Parents[len(t.Parents)-1]
		last.Columns, last.ParentColumns = append(last.Columns, column), append(last.ParentColumns, parentColumn)
	})
	if err != nil || child == "" {
		return err
	}
	var onDelete, onUpdate string
	return r.Each(`SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS
		WHERE CONSTRAINT_SCHEMA = database() AND `+users("TABLE_NAME"), []any{&child, &name, &onDelete, &onUpdate}, func() {
		if key := mydb.First(r.table(child).Parents, func(key *ForeignKey) bool { return key.Name == name }); key != nil {
			key.OnDelete, key.OnUpdate = onDelete, onUpdate
		}
	})
}

func (r catalogReader) triggers() error {
	var name string
	var row Trigger
	return r.Each(`SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME, concat(ACTION_TIMING, ' ', EVENT_MANIPULATION), coalesce(ACTION_STATEMENT, '')
		FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database() AND `+users("EVENT_OBJECT_TABLE")+`
		ORDER BY ACTION_ORDER, TRIGGER_NAME`,
		[]any{&name, &row.Name, &row.Event, &row.Body}, func() {
			t := r.table(name)
			t.Triggers = append(t.Triggers, row)
		})
}

// Shape describes a sharded table alike on the nodes between which its rows can move.
func (t *Table) Shape() string {
	parts := []string{fmt.Sprintf("%s by %s (%s)", t, mydb.Quote(t.KeyName), t.Form)}
	for _, c := range t.Copied() {
		parts = append(parts, mydb.Quote(c.Name)+" "+c.definition())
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

func (c *Catalog) Shapes() (shapes []string) {
	for _, t := range c.Of(sqlschema.Sharded) {
		shapes = append(shapes, t.Shape())
	}
	return shapes
}

func (c *Catalog) AwaitingAdoption() []*Table {
	return slices.DeleteFunc(c.Of(sqlschema.Sharded), func(t *Table) bool { return t.Adoption == Adopted && t.Indexed() })
}

// SharedIndexes returns the unique indexes in which rows of different keys can meet.
func (t *Table) SharedIndexes() []*Index {
	return slices.DeleteFunc(slices.Clone(t.Indexes), func(i *Index) bool {
		return !i.unique || slices.Contains(i.Columns, t.KeyName) || slices.Contains(i.Columns, "")
	})
}

// GeneratedID returns the AUTO_INCREMENT column, if two nodes must not fill it alike.
func (t *Table) GeneratedID() *Column {
	return mydb.First(t.Columns, func(c *Column) bool {
		return c.autoIncrement && slices.ContainsFunc(t.SharedIndexes(), func(i *Index) bool { return slices.Contains(i.Columns, c.Name) })
	})
}

func (c *Catalog) WithIDs() []*Table {
	return slices.DeleteFunc(c.Of(sqlschema.Sharded), func(t *Table) bool { return t.GeneratedID() == nil })
}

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

// ReadDB is [Read] on a session of its own.
func ReadDB(ctx context.Context, db *mydb.DB) (found *Catalog, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err = Read(c)
		return err
	})
	return found, err
}
