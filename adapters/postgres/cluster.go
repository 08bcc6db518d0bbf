package postgres

import (
	"context"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// A member is one node of a cluster.
type member struct {
	sharding.Node
	*Store
}

// exclusively runs fn on all the nodes, in the order of their IDs, while no move can start.
func exclusively(ctx context.Context, mover *migrate.Mover, fn func(context.Context, []member) error) error {
	return mover.Exclusively(ctx, func(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
		members := make([]member, len(nodes))
		for i, node := range nodes {
			store, ok := stores[i].(*Store)
			if !ok {
				return fmt.Errorf("%w: node %q has a store of type %T, not a *postgres.Store", migrate.ErrInvalid, node.ID, stores[i])
			}
			members[i] = member{node, store}
		}
		return fn(ctx, members)
	})
}

// each stops at the first error, and names the node.
func each(members []member, fn func(member) error) error {
	for _, m := range members {
		if err := fn(m); err != nil {
			return fmt.Errorf("node %q: %w", m.ID, err)
		}
	}
	return nil
}
