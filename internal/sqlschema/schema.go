// Package sqlschema describes a database's tables in terms that every SQL engine
// shares, and has the rules that tell whether they can be moved. It does no I/O.
package sqlschema

import (
	"slices"
	"strings"

	"github.com/sharding/sharding/shardsql"
)

// The kinds of table.
const (
	Sharded    = shardsql.Sharded
	Reference  = shardsql.Reference
	Local      = shardsql.Local
	Global     = shardsql.Global
	Undeclared = Global + 1 // nobody has said
)

// A Database describes all the tables of one node.
type Database struct {
	Tables []Table
	// Quote makes the name of a column or a constraint fit for SQL.
	Quote func(name string) string
	// Err becomes the Err of each problem.
	Err error
}

// A Table describes one table. A partitioned table is one, with its partitions.
type Table struct {
	Schema      string // empty if Name alone finds it
	Name        string // bare
	Quoted      string // as SQL takes it; unique in a database, and alike on all nodes
	Kind        shardsql.Kind
	Key         string // the column that a sharded table is sharded by
	Columns     []Column
	Unique      []Index // the primary key first, if there is one
	ForeignKeys []ForeignKey
	// Distinct and Claimed are the Distinct and Unique of its [shardsql.Table].
	Distinct, Claimed []string
}

// A Column is one of a table's columns.
type Column struct {
	Name, Type string
	Generated  bool // computed from the others, and so not copied
	Nullable   bool
	// Distinct says that no two nodes fill it alike: it is a UUID, or an ID that the library keeps apart.
	Distinct bool
}

// An Index is a primary key or a unique index.
type Index struct {
	Name    string
	Columns []string // without expressions
}

// A ForeignKey joins its table's Columns to the ParentColumns of another, or the same.
type ForeignKey struct {
	Name                   string
	ParentName             string // a table's Quoted
	Columns, ParentColumns []string
}

// Joins reports whether the key requires column to equal parentColumn.
func (f ForeignKey) Joins(column, parentColumn string) bool {
	for i := range f.Columns {
		if f.Columns[i] == column && f.ParentColumns[i] == parentColumn {
			return true
		}
	}
	return false
}

func (t Table) column(name string) (Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return t.Columns[i], true
}

func (d Database) byName() map[string]Table {
	tables := make(map[string]Table, len(d.Tables))
	for _, t := range d.Tables {
		tables[t.Quoted] = t
	}
	return tables
}

// Is reports whether a declaration means the index: by its name, or that of its one column.
func (i Index) Is(name string) bool { return name == i.Name || name == i.Shortest() }

// Shortest returns the name by which people are likely to declare the index.
func (i Index) Shortest() string {
	if len(i.Columns) == 1 && i.Columns[0] != "" {
		return i.Columns[0]
	}
	return i.Name
}

// toolTables are where migration tools keep their records.
var toolTables = []string{
	"goose_db_version", "schema_migrations", "schema_version", "gorp_migrations", "flyway_schema_history", "atlas_schema_revisions",
	"databasechangelog", "databasechangeloglock", "alembic_version", "django_migrations", "bun_migrations", "bun_migration_locks", "_prisma_migrations",
}

// OfATool reports whether a table has the name of a common migration tool's own.
func OfATool(name string) bool { return slices.Contains(toolTables, strings.ToLower(name)) }
