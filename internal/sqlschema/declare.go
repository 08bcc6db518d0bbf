package sqlschema

import (
	"fmt"

	"github.com/sharding/sharding/shardsql"
)

// CheckDeclaration returns what forbids declaring a table anew, whatever its columns
// are, or "". was is how it is declared now.
func CheckDeclaration(was, given shardsql.Table) (fault string) {
	switch {
	case given.Kind > Global:
		return fmt.Sprintf("cannot be of kind %s", given.Kind)
	case given.Kind != Sharded && (given.Key != "" || given.Ordered):
		return fmt.Sprintf("is to be %s, and so takes no key", given.Kind)
	case was.Kind != Sharded:
		return ""
	case given.Kind != Sharded:
		return fmt.Sprintf("is sharded by %q, and cannot become %s", was.Key, given.Kind)
	case given.Key != was.Key:
		return fmt.Sprintf("is sharded by %q, not %q", was.Key, given.Key)
	case given.Ordered != was.Ordered:
		return fmt.Sprintf("was set up with Ordered %t, and its keys cannot change", was.Ordered)
	}
	return ""
}

// Names returns the quoted names of the tables of a kind.
func (d Database) Names(kind shardsql.Kind) (names []string) {
	for _, t := range d.Tables {
		if t.Kind == kind {
			names = append(names, t.Quoted)
		}
	}
	return names
}
