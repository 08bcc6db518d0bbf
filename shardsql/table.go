package shardsql

import (
	"context"
	"fmt"

	"github.com/sharding/sharding"
)

// A Kind says where a table's rows live.
type Kind uint8

// The kinds of table. Databases save the names.
const (
	Sharded   Kind = iota // each row is on the owner of its key
	Reference             // every node has all the rows
	Local                 // each node has rows of its own, which never move
	// Global rows belong to no key, and statements with no key use them. They are on one
	// node, and move with it. A foreign key cannot join them to sharded rows.
	Global
)

// String returns the kind's name in lower case.
func (k Kind) String() string {
	names := [...]string{"sharded", "reference", "local", "global", "undeclared"}
	if int(k) >= len(names) {
		return fmt.Sprintf("Kind(%d)", k)
	}
	return names[k]
}

// A Table names one of your tables, and says where its rows live. Names are
// exact, as if they were quoted.
type Table struct {
	// Schema is for PostgreSQL alone, where empty means the search path.
	Schema string
	Name   string
	// Key is the column that a sharded table is sharded by. A row's key is that
	// column as text: "42", or a UUID in lower case.
	Key  string
	Kind Kind // Sharded (the default), Reference, Local or Global
	// Ordered is for a layout of key ranges. The column is then an integer, a date
	// or a timestamp, and a row's key is keys.IntText or keys.TimeText of it.
	Ordered bool
	// Unconfined lets a call see all of the node's rows in the table, for the sake of an
	// index or a hint that confinement would sideline. Its writes are checked all the same.
	Unconfined bool
	// HashTags lets a call see and change the rows of every key that has its own key's
	// hash tag, as "{42}:a" and "42" do. It needs a layout with hash tags.
	HashTags bool
	// Distinct names columns in which you keep the values of all nodes apart yourself, such
	// as random tokens. A unique index needs one of these, the key, a UUID or a generated ID.
	// An index on an expression goes by its own name.
	Distinct []string
	// Unique names unique indexes that are to hold across all nodes, each by its own name or that
	// of its one column. Writing such a column takes a few more round trips; other writes take none.
	// An index stays so until it is dropped, or declared Distinct.
	Unique []string
	// Versions marks a local table as a migration tool's record, of which a new node gets a copy.
	// Those of goose, golang-migrate and other common tools need no declaration.
	Versions bool
}

// A Draft is a manifest that an adapter's Suggest has worked out from a schema.
type Draft struct {
	Manifest  string   // in YAML, for package manifest, with the SQL in it
	SQL       string   // adds the keys that tables lack; it may be empty
	Undecided []string // the tables that need a person's choice
}

// A Tool applies your own migrations to one node, for an adapter's Each. Connections
// made with dsn may change any row or table. It must do nothing if they have been applied.
type Tool func(ctx context.Context, node sharding.Node, dsn string) error
