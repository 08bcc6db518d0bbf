package postgres

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/shardsql/schema"
)

//go:embed describe.sql
var describeSQL string

const slotColumn = "sharding_slot"

// A description is all of the user's tables, sharded or not, in a database that
// need not have been set up. A move reads the lighter [catalog] instead.
type description struct {
	relations []*relation
	byOID     map[uint32]*relation
	byName    map[string]*relation
	installed bool     // the database has been set up
	recorded  bool     // it has the tables of records.sql
	dropped   []string // the key columns of sharded tables that no longer exist
}

// A relation is one of the user's tables.
type relation struct {
	OID          uint32
	Schema, Name string
	Leaves       []string // what holds its rows: itself, or its partitions
	Partitioned  bool
	Unlogged     bool
	Inherited    bool
	Filtered     bool     // row-level security applies to this role
	Owned        bool     // this role may alter it
	Denied       []string // privileges that this role lacks
	Published    bool     // with all its columns, future ones included
	// Leaves that publish these changes, and have no replica identity to do it with.
	Undeletable, Unchangeable []string
	Tracked                   bool // our triggers are enabled
	Spelt                     bool // it has the spellingConstraint
	Ruled                     bool
	Triggers                  events
	Insistent                 []string // triggers of the user's that fire for a replica
	Columns                   []attribute
	Indexes                   []index
	Unproven                  []condition // those that are NOT VALID
	ForeignKeys               []foreignKey

	kind     schema.Kind
	key      string
	ordered  bool
	listed   bool // in sharding.tables
	filled   bool // findFilled has seen a row in it
	replaced bool // it has the name of a sharded table, whose place it took
}

type attribute struct {
	Name, Type string
	Base       string // the type under any domain, as in "int4"
	Loose      bool   // its collation finds different texts equal
	Generated  string // "s" if stored, "v" if virtual
	Identity   string // "a" if it is GENERATED ALWAYS AS IDENTITY
	NotNull    bool
	Labels     bool // it is the slot column, with our default
}

type index struct {
	Name     string
	Unique   bool
	Plain    bool     // neither partial nor on an expression
	Bytewise bool     // it has every row, in two columns, of which the second is in collation C
	Columns  []string // an expression is ""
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

// describe takes the same few queries for any number of tables.
func describe(ctx context.Context, tx pgx.Tx) (*description, error) {
	d := &description{byOID: map[uint32]*relation{}, byName: map[string]*relation{}}
	var err error
	if d.relations, err = readQualified[*relation](ctx, tx, describeSQL); err != nil {
		return nil, err
	}
	for _, r := range d.relations {
		r.kind, d.byOID[r.OID], d.byName[r.String()] = schema.Undeclared, r, r
	}
	err = tx.QueryRow(ctx, `SELECT count(*) FILTER (WHERE tablename = 'tables') > 0, count(*) FILTER (WHERE tablename = 'declared') > 0
		FROM pg_tables WHERE schemaname = 'sharding'`).Scan(&d.installed, &d.recorded)
	if err == nil && d.recorded {
		err = d.readDeclared(ctx, tx)
	}
	if err == nil && d.installed {
		err = d.readSharded(ctx, tx)
	}
	return d, err
}

// readQualified runs a query of the system catalogs so that it spells names
// alike in every database, whatever the search path.
func readQualified[T any](ctx context.Context, tx pgx.Tx, query string) ([]T, error) {
	var path string
	err := tx.QueryRow(ctx, `SELECT old, set_config('search_path', 'pg_catalog', true)
		FROM (SELECT current_setting('search_path') OFFSET 0) before (old)`).Scan(&path, nil)
	if err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, query)
	found, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		return nil, err
	}
	_, err = tx.Exec(ctx, `SELECT set_config('search_path', $1, true)`, path)
	return found, err
}

func (d *description) readDeclared(ctx context.Context, tx pgx.Tx) error {
	var namespace, name, kind, key string
	var ordered bool
	var oid uint32
	rows, _ := tx.Query(ctx, `SELECT schema, name, kind, key, ordered, found::oid FROM sharding.declared`)
	_, err := pgx.ForEachRow(rows, []any{&namespace, &name, &kind, &key, &ordered, &oid}, func() error {
		switch r := cmp.Or(d.byName[quote(namespace, name)], d.byOID[oid]); {
		case r == nil:
		case kind == Reference.String():
			r.kind = Reference
		case kind == Local.String():
			r.kind = Local
		default:
			r.key, r.ordered, r.replaced = key, ordered, true // unless readSharded finds it
		}
		return nil
	})
	return err
}

func (d *description) readSharded(ctx context.Context, tx pgx.Tx) error {
	var oid uint32
	var key string
	var ordered bool
	rows, _ := tx.Query(ctx, `SELECT name::oid, key, to_jsonb(tables) @> '{"ordered": true}' FROM sharding.tables`)
	_, err := pgx.ForEachRow(rows, []any{&oid, &key, &ordered}, func() error {
		if r := d.byOID[oid]; r != nil {
			r.kind, r.key, r.ordered, r.listed, r.replaced = Sharded, key, ordered, true, false
		} else {
			d.dropped = append(d.dropped, key)
		}
		return nil
	})
	return err
}

func (s *Store) describe(ctx context.Context) (d *description, err error) {
	err = s.transact(ctx, reading, func(tx pgx.Tx) error {
		d, err = describe(ctx, tx)
		return err
	})
	return d, err
}

func (d *description) ofKind(kind schema.Kind) []*relation {
	return slices.DeleteFunc(slices.Clone(d.relations), func(r *relation) bool { return r.kind != kind })
}

// neutral returns the tables as package schema takes them.
func (d *description) neutral(counters []*counter) schema.Database {
	counted := map[place]bool{}
	for _, c := range counters {
		for _, p := range c.Fills {
			counted[p] = true
		}
	}
	db := schema.Database{Quote: func(name string) string { return quote(name) }, Err: ErrSchema}
	for _, r := range d.relations {
		t := schema.Table{Name: r.Name, Quoted: r.String(), Kind: r.kind, Key: r.key}
		for _, a := range r.Columns {
			if a.Name != slotColumn {
				t.Columns = append(t.Columns, schema.Column{
					Name: a.Name, Type: a.Type, Generated: a.Generated != "",
					Distinct: a.Base == "uuid" || counted[place{r.OID, a.Name}],
				})
			}
		}
		for _, i := range r.Indexes {
			if i.Unique {
				t.Unique = append(t.Unique, schema.Index{Name: i.Name, Columns: i.Columns})
			}
		}
		for f, parent := range d.parents(r) {
			t.ForeignKeys = append(t.ForeignKeys, schema.ForeignKey{
				Name: f.Name, Parent: parent.String(), Columns: f.Columns, ParentColumns: f.ParentColumns,
			})
		}
		db.Tables = append(db.Tables, t)
	}
	return db
}

// parents yields r's foreign keys, but for those to an extension's tables.
func (d *description) parents(r *relation) iter.Seq2[foreignKey, *relation] {
	return func(yield func(foreignKey, *relation) bool) {
		for _, f := range r.ForeignKeys {
			if parent := d.byOID[f.Parent]; parent != nil && !yield(f, parent) {
				return
			}
		}
	}
}

// String returns the table's name for use in SQL.
func (r *relation) String() string { return quote(r.Schema, r.Name) }

// column returns the zero attribute if there is none of that name.
func (r *relation) column(name string) attribute {
	if i := slices.IndexFunc(r.Columns, func(a attribute) bool { return a.Name == name }); i >= 0 {
		return r.Columns[i]
	}
	return attribute{}
}

func (r *relation) has(column string) bool { return r.column(column).Name != "" }

func (r *relation) adopted() bool { return r.column(slotColumn).NotNull }

func (r *relation) indexed() bool {
	return slices.ContainsFunc(r.Indexes, func(i index) bool { return i.Bytewise && i.Columns[0] == slotColumn })
}

// identity returns columns that tell the rows apart, if there are any.
func (r *relation) identity() ([]string, bool) {
	for _, i := range r.Indexes {
		if i.Unique && i.Plain && !slices.ContainsFunc(i.Columns, func(name string) bool { return !r.column(name).NotNull }) {
			return i.Columns, true
		}
	}
	return nil, false
}

func (r *relation) readable() bool { return !r.Filtered && !slices.Contains(r.Denied, "SELECT") }

func (r *relation) reactsTo(e events) bool { return r.Ruled || r.Triggers&e != 0 }

// stored returns the names of the columns that are not generated, sorted.
func (r *relation) stored() []string {
	var names []string
	for _, a := range r.Columns {
		if a.Generated == "" {
			names = append(names, a.Name)
		}
	}
	slices.Sort(names)
	return names
}

// table returns as much of a sharded table as it takes to name it and its key.
// Before Setup there is no function that orders a key.
func (r *relation) table() *table {
	return &table{OID: r.OID, Schema: r.Schema, Name: r.Name, Key: r.key, Ordered: r.ordered && r.listed}
}

// exact reports whether equal values are spelled alike, unlike 1 and 1.0.
func (a attribute) exact() bool {
	return !a.Loose && slices.Contains([]string{"text", "varchar", "int2", "int4", "int8", "uuid"}, a.Base)
}

// keepsKey reports whether the foreign key itself keeps a row with its parent.
func (f foreignKey) keepsKey(child, parent *relation) bool {
	return child.column(child.key).exact() && parent.column(parent.key).exact() &&
		schema.ForeignKey{Columns: f.Columns, ParentColumns: f.ParentColumns}.Joins(child.key, parent.key)
}

// join returns the condition that a row c refers to a row p.
func (f foreignKey) join() string { return equal("c.", f.Columns, "p.", f.ParentColumns) }

func equal(alias string, columns []string, otherAlias string, others []string) string {
	return fmt.Sprintf("(%s) = (%s)", list(alias, columns), list(otherAlias, others))
}

// list quotes columns. The alias is empty or ends in a dot.
func list(alias string, columns []string) string {
	return commaList(columns, func(_ int, quoted string) string { return alias + quoted })
}

func joined[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}
