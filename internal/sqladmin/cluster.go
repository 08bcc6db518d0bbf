package sqladmin

import (
	"context"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// A Member is a node with its database.
type Member struct {
	sharding.Node
	Database
}

// exclusively calls fn with all the nodes, in the order of their IDs, while no move can start.
func exclusively(ctx context.Context, e Engine, mover *migrate.Mover, fn func(context.Context, []Member) error) error {
	return mover.Exclusively(ctx, func(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
		members, err := membersOf(e, nodes, stores)
		if err != nil {
			return err
		}
		return fn(ctx, members)
	})
}

func membersOf(e Engine, nodes []sharding.Node, stores []migrate.Store) ([]Member, error) {
	members := make([]Member, len(nodes))
	for i, node := range nodes {
		db, ok := e.DatabaseOf(stores[i])
		if !ok {
			return nil, fmt.Errorf("%w mover: it opens node %q as a %T, not as this adapter's Store", migrate.ErrInvalid, node.ID, stores[i])
		}
		members[i] = Member{node, db}
	}
	return members, nil
}

// inTurn stops at the first error, and names its node.
func inTurn(members []Member, fn func(Member) error) error {
	for _, m := range members {
		if err := fn(m); err != nil {
			return &migrate.NodeError{Node: m.ID, Err: err}
		}
	}
	return nil
}
