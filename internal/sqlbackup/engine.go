// Package sqlbackup backs up and restores an SQL cluster, and restores, exports and erases
// one tenant. An [Engine] runs its server's own tools, and reads what they write.
package sqlbackup

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/topology"
)

// An Engine is one kind of SQL server.
type Engine interface {
	sqladmin.Engine
	// Name is saved in a backup.
	Name() string
	// Dump writes one instant of a node, without any topology or ownership records that it holds.
	Dump(ctx context.Context, dsn string, w io.Writer) error
	// AnyTable returns one of the tables that Dump would write, or "". It fails if Load cannot begin.
	AnyTable(ctx context.Context, dsn string) (string, error)
	// Load makes an empty database a node like the one that was dumped, and refers to nothing in that one.
	Load(ctx context.Context, dsn string, dump io.Reader) error
	// Describe returns a node's tables, as they are for one key.
	Describe(ctx context.Context, dsn, key string) (*Tables, error)
}

// Tables are a node's tables, which go by their quoted names, as they are for one key.
type Tables struct {
	sqlschema.Database
	// Lead goes before a statement, and Qualifier before a name in it, so that a guarded
	// call reaches the table itself, with all its columns.
	Lead, Qualifier string
	// Exact has expressions for the columns, by table and name, that the server would print rounded.
	Exact map[[2]string]string
	// Where has, for each sharded table, the condition that a row has the key.
	Where map[string]string
	// Begin has statements after which a guarded call sees all those rows, and understands a dump's values.
	Begin []string
	// Silence is a statement after which it checks no foreign key, and fires none of the user's triggers.
	Silence string
	// Triggers reports whether the user has any on a sharded table. Unsilenced names one that fires regardless.
	Triggers   bool
	Unsilenced string
	// Find yields the key's rows in a dump. A row is inserted by its prefix and then its tuple, and
	// rows with one prefix may share a statement.
	Find func(dump io.Reader, yield func(table, prefix, tuple string) error) error
}

// A Cluster is how an adapter reaches one.
type Cluster struct {
	Engine
	Topology topology.Store
	DSN      func(sharding.Node) string
	OpenDB   func(context.Context) (*sql.DB, error)
	// OpenStore does no I/O.
	OpenStore func(sharding.Node) (sqladmin.Store, error)
}

// Run runs one of a server's tools, and puts what it complains of in the error.
func Run(tool *exec.Cmd) error {
	var complaint bytes.Buffer
	tool.Stderr = &complaint
	if err := tool.Run(); err != nil {
		said := bytes.TrimSpace(complaint.Bytes())
		return fmt.Errorf("running %s: %w\n%s", filepath.Base(tool.Path), err, said[max(0, len(said)-2000):]) // it may quote a long statement first
	}
	return nil
}
