// Package catalog reads what a database says of the user's tables and sequences, and how they are declared.
package catalog

import (
	"context"
	_ "embed"
	"fmt"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

//go:embed describe.sql
var describeSQL string

// A Schema is all of the user's tables, sharded or not, in a database that
// need not have been set up. A move reads less, in package transfer.
type Schema struct {
	Relations []*Relation
	ByOID     map[uint32]*Relation
	ByName    map[string]*Relation
	Installed bool // the database has been set up
}

// A Relation is one of the user's tables.
type Relation struct {
	OID             uint32
	Schema, Name    string
	Leaves          []string // what holds its rows: itself, or its partitions
	Partitioned     bool
	Unlogged        bool
	Inherited       bool
	Derived         bool     // it is a materialized view
	Sources         []uint32 // what that reads, also through views
	Filtered        bool     // the user's own row security applies to this role
	Forced          bool     // row security applies to its owner
	Owner           uint32
	Owned           bool     // this role may alter it
	Denied          []string // privileges that this role lacks
	Published       bool
	Undeletable     []string // leaves that publish deletions, and have no replica identity to do it with
	Parts           []Part   // itself, and then its partitions
	Ruled           bool
	Triggers        Events
	Rewrites        bool     // a trigger can change a row that is being updated
	Defers          bool     // a trigger can run during a commit
	Claiming        string   // the argument of the trigger that notes claimed values
	ReplicaTriggers []string // triggers of the user's that fire for a replica
	Columns         []Column
	Indexes         []Index
	InvalidChecks   []condition // those that are NOT VALID
	ForeignKeys     []foreignKey

	Kind                          shardsql.Kind
	Key                           string
	Ordered, Unconfined, HashTags bool
	Distinct, Claimed             []string
	Versions                      bool
	KeyColumn                     pgkey.Column // zero if it has no such column
	Adopted                       bool
	Listed                        bool // it is recorded as a sharded table
	Replaced                      bool // it has the name of a sharded table, whose place it took
	Redeclared                    bool // in a way that its triggers and policies must follow
}

// A Part is a table or one of its partitions.
type Part struct {
	Name             string // quoted by the server
	Foreign, Secured bool
	Policies         []string
	Triggers         []string // those that are not inherited
	Enabled          []string // the triggers that always fire
}

// A Column is one of a table's.
type Column struct {
	Name, Type string
	Base       string // the type under any domain, as in "int4"
	Loose      bool   // its collation finds different texts equal
	Generated  string // "s" if stored, "v" if virtual
	Identity   string // "a" if it is GENERATED ALWAYS AS IDENTITY
	NotNull    bool
}

// An Index is one that is valid.
type Index struct {
	Name    string
	Unique  bool
	Plain   bool     // neither partial nor on an expression
	Columns []string // an expression is ""

	Deferrable  bool
	Bases, Uses []string // of a unique one: the types that it compares, and all the columns that it depends on
}

// A condition is a CHECK constraint.
type condition struct{ Name, Expression string }

type foreignKey struct {
	Name                   string
	Parent                 uint32
	From                   string // the table, or the partition that has the key alone
	Whole                  bool   // From is the table
	Validated, Period      bool
	Columns, ParentColumns []string
}

// Read takes the same few queries for any number of tables.
func Read(ctx context.Context, tx pgx.Tx) (*Schema, error) {
	d := &Schema{ByOID: map[uint32]*Relation{}, ByName: map[string]*Relation{}}
	var err error
	if d.Relations, err = pgdb.ReadQualified[*Relation](ctx, tx, withUserSchemas(describeSQL)); err != nil {
		return nil, err
	}
	for _, r := range d.Relations {
		r.Kind, d.ByOID[r.OID], d.ByName[r.String()] = sqlschema.Undeclared, r, r
	}
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('sharding', 'declarations'))`).Scan(&d.Installed)
	if err == nil && d.Installed {
		err = d.readDeclarations(ctx, tx)
	}
	return d, err
}

// OfKind returns the tables of a kind, in a new slice.
func (d *Schema) OfKind(kind shardsql.Kind) []*Relation {
	return slices.DeleteFunc(slices.Clone(d.Relations), func(r *Relation) bool { return r.Kind != kind })
}

// Carried returns the tables that a move carries: the global ones, and the sharded ones that have their key.
func (d *Schema) Carried() []*Relation {
	return slices.DeleteFunc(slices.Clone(d.Relations), func(r *Relation) bool { return !r.Carried() })
}

// Carried reports whether the table is one of [Schema.Carried].
func (r *Relation) Carried() bool {
	return r.Kind == sqlschema.Global || r.Kind == sqlschema.Sharded && r.Has(r.Key)
}

// OfTools returns the tables in which migration tools keep their records.
func (d *Schema) OfTools() []*Relation {
	return slices.DeleteFunc(slices.Clone(d.Relations), func(r *Relation) bool {
		return !r.Versions && (r.Kind != sqlschema.Undeclared && r.Kind != sqlschema.Local || !sqlschema.OfATool(r.Name))
	})
}

// Generic returns the tables as package sqlschema takes them.
func (d *Schema) Generic(counters []*Sequence) sqlschema.Database {
	counted := map[ColumnRef]bool{}
	for _, c := range counters {
		for _, p := range c.Fills {
			r := d.ByOID[p.Table]
			onceDeclared := r != nil && r.Kind == sqlschema.Undeclared && c.Step > 0 && !c.Cycles
			counted[ColumnRef{Table: p.Table, Column: p.Column}] = (d.MakesIDs(c) || onceDeclared) && !p.Lossy
		}
	}
	db := sqlschema.Database{Quote: func(name string) string { return pgdb.Quote(name) }, Err: sqlschema.ErrSchema}
	for _, r := range d.Relations {
		t := sqlschema.Table{Name: r.Name, Quoted: r.String(), Kind: r.Kind, Key: r.Key, Distinct: r.Distinct, Claimed: r.Claimed}
		for _, a := range r.Columns {
			t.Columns = append(t.Columns, sqlschema.Column{
				Name: a.Name, Type: a.Type, Generated: a.Generated != "", Nullable: !a.NotNull,
				Distinct: a.Base == "uuid" || counted[ColumnRef{Table: r.OID, Column: a.Name}],
			})
		}
		for _, i := range r.Indexes {
			if i.Unique {
				t.Unique = append(t.Unique, sqlschema.Index{Name: i.Name, Columns: i.Columns})
			}
		}
		for f, parent := range d.Parents(r) {
			t.ForeignKeys = append(t.ForeignKeys, sqlschema.ForeignKey{
				Name: f.Name, ParentName: parent.String(), Columns: f.Columns, ParentColumns: f.ParentColumns,
			})
		}
		db.Tables = append(db.Tables, t)
	}
	return db
}

// RefersTo reports whether one of r's foreign keys leads to the parent.
func (r *Relation) RefersTo(parent *Relation) bool {
	return slices.ContainsFunc(r.ForeignKeys, func(f foreignKey) bool { return f.Parent == parent.OID })
}

// Parents yields r's foreign keys, but for those to an extension's tables.
func (d *Schema) Parents(r *Relation) iter.Seq2[foreignKey, *Relation] {
	return func(yield func(foreignKey, *Relation) bool) {
		for _, f := range r.ForeignKeys {
			if parent := d.ByOID[f.Parent]; parent != nil && !yield(f, parent) {
				return
			}
		}
	}
}

// String returns the table's name for use in SQL.
func (r *Relation) String() string { return pgdb.Quote(r.Schema, r.Name) }

// Column returns the zero Column if there is none of that name.
func (r *Relation) Column(name string) Column {
	if i := slices.IndexFunc(r.Columns, func(a Column) bool { return a.Name == name }); i >= 0 {
		return r.Columns[i]
	}
	return Column{}
}

// Has reports whether the table has the column.
func (r *Relation) Has(column string) bool { return r.Column(column).Name != "" }

// Identity returns columns that tell the rows apart, if there are any.
func (r *Relation) Identity() ([]string, bool) {
	for _, i := range r.Indexes {
		if i.Unique && i.Plain && !slices.ContainsFunc(i.Columns, func(name string) bool { return !r.Column(name).NotNull }) {
			return i.Columns, true
		}
	}
	return nil, false
}

// Readable reports whether the role sees all of its rows.
func (r *Relation) Readable() bool { return !r.Filtered && !slices.Contains(r.Denied, "SELECT") }

// ReactsTo reports whether a rule or a trigger of the user's may fire for any of the events.
func (r *Relation) ReactsTo(e Events) bool { return r.Ruled || r.Triggers&e != 0 }

// Stored returns the names of the columns that are not generated, sorted.
func (r *Relation) Stored() []string {
	var names []string
	for _, a := range r.Columns {
		if a.Generated == "" {
			names = append(names, a.Name)
		}
	}
	slices.Sort(names)
	return names
}

// exact reports whether equal values are spelled alike, unlike 1 and 1.0.
func (a Column) exact() bool {
	return !a.Loose && slices.Contains([]string{"text", "varchar", "int2", "int4", "int8", "uuid"}, a.Base)
}

// KeepsKey reports whether the foreign key itself keeps a row with its parent.
func (f foreignKey) KeepsKey(child, parent *Relation) bool {
	return child.Column(child.Key).exact() && parent.Column(parent.Key).exact() &&
		sqlschema.ForeignKey{Columns: f.Columns, ParentColumns: f.ParentColumns}.Joins(child.Key, parent.Key)
}

// Join returns the condition that a row c refers to a row p.
func (f foreignKey) Join() string { return pgdb.Equal("c.", f.Columns, "p.", f.ParentColumns) }

// Events are bits of pg_trigger.tgtype.
type Events uint16

// The changes that a trigger can be for.
const (
	OnInsert Events = 1 << (iota + 2)
	OnDelete
	OnUpdate
)

func (f foreignKey) Drop() string {
	return fmt.Sprintf(`ALTER TABLE %s DROP CONSTRAINT %s;`, f.From, pgdb.Quote(f.Name))
}

// Column returns one of a table that is in d.
func (d *Schema) Column(p ColumnRef) Column { return d.ByOID[p.Table].Column(p.Column) }

// Filled returns those of the tables that have a row.
func Filled(ctx context.Context, tx pgx.Tx, tables []*Relation) (filled []*Relation, err error) {
	var search pgdb.Search
	for _, r := range tables {
		search = append(search, pgdb.Probe{Query: `SELECT '{}'::text[] FROM ` + r.String() + ` LIMIT 1`, Found: func([]string) { filled = append(filled, r) }})
	}
	err = search.Run(ctx, tx)
	return filled, err
}
