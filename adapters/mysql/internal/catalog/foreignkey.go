package catalog

import (
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// The mover writes with foreign keys off. One between sharded tables holds on the
// target if no row refers to another key's, which the source checks. For any
// other, the source says which rows it needs, and the target looks for them.

// Join returns the condition that one row refers to another, given their aliases.
func (r *ForeignKey) Join(child, parent string) string {
	pairs := make([]string, len(r.Columns))
	for i := range pairs {
		pairs[i] = child + "." + mydb.Quote(r.Columns[i]) + " = " + parent + "." + mydb.Quote(r.ParentColumns[i])
	}
	return strings.Join(pairs, " AND ")
}

// MayCross reports whether the foreign key lets a row refer to one of another key.
func (r *ForeignKey) MayCross() bool {
	return r.Child.Sharded() && r.Parent.Sharded() && !r.Joins(r.Child.KeyName, r.Parent.KeyName)
}
