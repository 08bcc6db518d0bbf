package shardsql

import "fmt"

// A Kind says where a table's rows live.
type Kind uint8

// The kinds of table. Databases save the names.
const (
	Sharded   Kind = iota // each row is on the owner of its key
	Reference             // every node has all the rows
	Local                 // each node has rows of its own, which never move
)

// String returns the kind's name in lower case.
func (k Kind) String() string {
	names := [...]string{"sharded", "reference", "local", "undeclared"}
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
	Kind Kind // Sharded (the default), Reference or Local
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
}
