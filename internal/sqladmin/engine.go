// Package sqladmin has each workflow of an SQL cluster's life once: setting up,
// adopting, inspecting, migrating, copying reference tables, giving out IDs, preparing
// nodes and tearing down. An [Engine] supplies the steps, in its server's SQL.
package sqladmin

import (
	"context"
	"errors"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// An Engine is one kind of SQL server.
type Engine interface {
	// Open does no I/O. The database is not held to the mover's standard of durability.
	Open(dsn string) (Database, error)
	// DatabaseOf returns the database behind a store, if that is one of the engine's.
	DatabaseOf(migrate.Store) (Database, bool)
	// Compile checks a script, with no I/O.
	Compile(Script) (Migration, error)
}

// A Database is one node, or a database that is to become one. Wherever a method
// takes another Database, that is of the same engine.
type Database interface {
	// Define calls fn while no other process changes the library's objects. Where DDL
	// has transactions it is one, and fn may be called again after a wait for a lock.
	Define(ctx context.Context, fn func(Definer) error) error
	// Read calls fn with the database as it would be if the planned tables were
	// declared. It changes nothing, and works before the database is set up.
	Read(ctx context.Context, planned []shardsql.Table, fn func(Snapshot) error) error
	// Adopt confines calls to their keys' rows, unless it finds rows that are out of place.
	Adopt(ctx context.Context, place Placement) ([]migrate.Problem, error)
	// Unadopt undoes Adopt.
	Unadopt(ctx context.Context) error
	// ForgetMigration deletes a migration's record, if there is one, and undoes nothing.
	ForgetMigration(ctx context.Context, name string) error
	// UniqueValues yields an index's values in up to limit rows of the scope's slots, each
	// as a text that is equal if the values are, and as one for people.
	UniqueValues(ctx context.Context, table, index string, scope migrate.Scope, limit int, yield func(identity, shown string)) error
	// CopyReference gives these reference tables the source's rows, in one transaction.
	// It refuses to take away a row that another table refers to.
	CopyReference(ctx context.Context, source Database, tables []string) error
	// Template reads what a new node takes from this one, which dsn leads to.
	Template(ctx context.Context, dsn string) (Template, error)
	// Texts yields each row of a table or a named subquery as a text, which is equal if these quoted columns are.
	Texts(ctx context.Context, table string, columns []string, yield func(string)) error
	// Empty deletes all the rows of some global tables, on a node that does not have those.
	Empty(ctx context.Context, tables []string) error
	// ToolDSN returns dsn for a [shardsql.Tool]: with the maintenance setting, or else unable to write.
	ToolDSN(ctx context.Context, dsn string, readOnly bool) (string, error)
	// BeginMigration records an unfinished migration, unless there is one of that name.
	BeginMigration(ctx context.Context, name string) error
	ClaimKeeper
	IDGenerator
	Close()
}

// A Definer changes the library's objects in one database.
type Definer interface {
	// Declare takes note of the tables, and returns what forbids that. It changes nothing.
	Declare(ctx context.Context, tables []shardsql.Table) ([]migrate.Problem, error)
	// Install creates what is missing of the library's objects and of the declared tables' guards.
	Install(ctx context.Context) error
	// Moving reports whether any slot is arriving or leaving.
	Moving(ctx context.Context) (bool, error)
	// Unpurged returns a table that still has rows of slots that have left, or "".
	Unpurged(ctx context.Context) (string, error)
	// Uninstall removes all that Install added.
	Uninstall(ctx context.Context) error
}

// A Snapshot is a database that is being read.
type Snapshot interface {
	Survey() *Survey
	// Problems returns what only the engine can tell: about the server, the account's
	// rights, the guard, and the rows that are to leave.
	Problems(ctx context.Context, in migrate.Inspection) ([]migrate.Problem, error)
	// Fences returns the states of the slots that have been fenced.
	Fences(ctx context.Context) (map[int]migrate.State, error)
	// CountKeys yields the number of rows that each key has in each sharded table. Those of
	// a global table count as [migrate.GlobalKey]'s.
	CountKeys(ctx context.Context, yield func(KeyCount)) error
	// Filled returns those of the tables that have a row.
	Filled(ctx context.Context, tables []string) ([]string, error)
	// Exists reports whether a query has a row.
	Exists(ctx context.Context, query string) (bool, error)
	// AddKey returns a script for the server's own client that gives a table its key. It is
	// safe under traffic, and may be repeated.
	AddKey(sqlschema.NewKey) string
}

// A Survey is what the workflows know of a database. Tables go by their quoted names.
type Survey struct {
	Schema    sqlschema.Database
	Refused   []migrate.Problem // of the planned tables
	Reference map[string]string // a digest of each reference table's rows
	// Shared has digests of all else that must be equal on all nodes, by names for people.
	Shared map[string]string
	Ledger Ledger
	Scheme string // empty until the database has had a fence
	Strict bool

	// IDs has each generator of a sharded table's IDs, by a name for people, and
	// whether anything keeps its values from those of other nodes.
	IDs map[string]bool

	Versions  map[string]string // a digest of the rows of each table that is a migration tool's record
	Adopted   bool              // calls are confined
	Awaiting  []string          // the sharded and global tables that have not been adopted
	Unclaimed []string          // the claimed indexes that [ClaimKeeper.MarkClaimed] has not vouched for here
}

// ErrNoDatabase is in the error of a server that answers, and lacks the database.
var ErrNoDatabase = errors.New("the database does not exist")

func survey(ctx context.Context, db Database) (found *Survey, err error) {
	err = db.Read(ctx, nil, func(s Snapshot) error {
		found = s.Survey()
		return nil
	})
	return found, err
}
