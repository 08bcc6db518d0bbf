package transfer

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// draftCommit returns the document that would commit the move now, or nil.
// Reading and editing a large table takes a while, so it is done before the freeze.
func (t *transfer) draftCommit(ctx context.Context) (*cluster.State, error) {
	if t.fleet.Config.Concurrency > 1 { // other moves would outdate it
		return nil, nil
	}
	c, err := t.fleet.Load(ctx)
	if err != nil {
		return nil, err
	}
	move := c.Move(t.move)
	if move == nil || move.Phase != topology.Copying {
		return nil, protocol.ErrAborted
	}
	if t.source.Readdressed(c) || t.target.Readdressed(c) {
		return nil, nil
	}
	c.Version++
	return c, c.Commit(move)
}

// commit gives the slots to the target. This is the only commit point.
func (t *transfer) commit(ctx context.Context, draft *cluster.State) (*cluster.State, error) {
	if draft != nil && t.fleet.Topology.CompareAndSwap(ctx, draft.Document) == nil {
		return draft, nil
	}
	return t.fleet.UpdateBatched(ctx, func(c *cluster.State) error {
		move := c.Move(t.move)
		if move == nil || move.Phase == topology.Aborted {
			return protocol.ErrAborted
		}
		if move.Phase == topology.Committed {
			return fleet.ErrUnchanged
		}
		for _, n := range []*fleet.Node{t.source, t.target} {
			if err := t.requireFrozenAtNewAddress(ctx, c, n); err != nil {
				return err
			}
		}
		return c.Commit(move)
	})
}

// requireFrozenAtNewAddress deals with a node that was readdressed during the move. If the
// new address is the same server, its slots are frozen too. If they are not, it has failed
// over, and clients have been writing to a server that the mover did not copy.
func (t *transfer) requireFrozenAtNewAddress(ctx context.Context, c *cluster.State, old *fleet.Node) error {
	if !old.Readdressed(c) {
		return nil
	}
	n, err := t.fleet.NodeOf(ctx, c, old.ID)
	if err != nil {
		return err
	}
	fences, err := n.Fences(ctx, t.scope.Keyspace)
	if err == nil && !slices.Equal(fences.Distinct(t.scope.Slots), []protocol.Fence{protocol.Frozen.At(t.move.Epoch)}) {
		return cluster.Blame(n.ID, fmt.Errorf("%w: it has failed over to another address during the move", protocol.ErrUnprepared))
	}
	return err
}
