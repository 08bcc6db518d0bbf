package sqladmin

import (
	"context"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// CopyReference makes the reference tables of one database equal to another's.
func CopyReference(ctx context.Context, from, to Database) error {
	source, err := survey(ctx, from)
	if err != nil {
		return err
	}
	return to.CopyReference(ctx, from, source.Schema.Names(sqlschema.Reference))
}

func requireEqualReference(ctx context.Context, members []Member) error {
	var want map[string]string
	return inTurn(members, func(node Member) error {
		s, err := survey(ctx, node)
		if err != nil {
			return err
		}
		if want == nil {
			want = s.Reference
		}
		for _, name := range slices.Sorted(maps.Keys(s.Reference)) {
			if other, both := want[name]; both && other != s.Reference[name] {
				return migrate.RemedyCopyReference.Errorf("%w: it has run on every node, but reference table %s differs from that of node %q",
					sqlschema.ErrSchema, name, members[0].ID)
			}
		}
		return nil
	})
}
