package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/topology"
)

// draftCommit returns the document that would commit the move now, or nil.
// Reading and editing a large table takes a while, which a freeze is then spared.
func (t *transfer) draftCommit(ctx context.Context) (*cluster, error) {
	if t.mover.cfg.Concurrency > 1 { // other moves would outdate it
		return nil, nil
	}
	c, err := t.mover.load(ctx)
	if err != nil {
		return nil, err
	}
	move := c.move(t.move)
	if move == nil || move.Phase != topology.Copying {
		return nil, ErrAborted
	}
	if t.source.readdressed(c) || t.target.readdressed(c) {
		return nil, nil
	}
	c.Version++
	return c, c.commit(move)
}

// commit gives the slots to the target. This is the only commit point.
func (t *transfer) commit(ctx context.Context, draft *cluster) (*cluster, error) {
	if draft != nil && t.mover.topology.CompareAndSwap(ctx, draft.Document) == nil {
		return draft, nil
	}
	return t.mover.share(ctx, func(c *cluster) error {
		move := c.move(t.move)
		if move == nil || move.Phase == topology.Aborted {
			return ErrAborted
		}
		if move.Phase == topology.Committed {
			return errUnchanged
		}
		for _, n := range []*node{t.source, t.target} {
			if err := t.requireFrozenAtNewAddress(ctx, c, n); err != nil {
				return err
			}
		}
		return c.commit(move)
	})
}

func (n *node) readdressed(c *cluster) bool {
	member, _ := c.table.Node(n.id)
	return member.Addr != n.addr
}

// requireFrozenAtNewAddress tells another name for a server from a failover,
// after which the mover has been talking to one that clients have left.
func (t *transfer) requireFrozenAtNewAddress(ctx context.Context, c *cluster, old *node) error {
	if !old.readdressed(c) {
		return nil
	}
	n, err := t.mover.nodeOf(ctx, c, old.id)
	if err != nil {
		return err
	}
	fences, err := n.fences(ctx, t.scope.Keyspace)
	if err == nil && !slices.Equal(fences.distinct(t.scope.Slots), []Fence{{t.move.Epoch, Frozen}}) {
		return blame(n.id, fmt.Errorf("%w: it has failed over to another address during the move", ErrUnprepared))
	}
	return err
}
