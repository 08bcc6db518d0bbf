package catalog

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// claimable are the types whose equal values sharding.claimed gives equal digests, by their output functions.
var claimable = []string{
	"text", "varchar", "bpchar", "citext", "int2", "int4", "int8", "numeric", "float4", "float8", "bool", "uuid", "bytea",
	"date", "time", "timestamp", "timestamptz", "enum", "inet", "cidr", "macaddr",
}

func (i Index) is(name string) bool {
	return i.Unique && sqlschema.Index{Name: i.Name, Columns: i.Columns}.Is(name)
}

// checkClaimed returns why an index cannot hold across nodes, if one cannot. A name that was
// declared before may be missing, as it is between two migrations that rebuild its index.
func (r *Relation) checkClaimed(before []string) (fault string) {
	for _, name := range r.Claimed {
		if r.Kind != sqlschema.Sharded {
			return "is not sharded, so its indexes need not be declared unique"
		}
		found := slices.Contains(before, name)
		for _, index := range r.Indexes {
			if !index.is(name) {
				continue
			}
			if found = true; index.Deferrable {
				return fmt.Sprintf("has the deferrable constraint %s, which cannot hold across nodes", pgdb.Quote(index.Name))
			}
			if at := slices.IndexFunc(index.Bases, func(base string) bool { return !slices.Contains(claimable, base) }); at >= 0 {
				return fmt.Sprintf("has index %s, whose values of type %s cannot be compared across nodes; index their text", pgdb.Quote(index.Name), index.Bases[at])
			}
		}
		if !found {
			return fmt.Sprintf("has no unique index that is called %s, or has that column alone", pgdb.Quote(name))
		}
	}
	return ""
}

// ClaimedColumns returns, sorted, those on which the claimed indexes depend.
func (r *Relation) ClaimedColumns() (columns []string) {
	for _, index := range r.Indexes {
		if slices.ContainsFunc(r.Claimed, index.is) {
			columns = append(columns, index.Uses...)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}
