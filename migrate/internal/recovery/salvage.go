package recovery

import (
	"context"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// This file finds, for a write-off, the copies that other nodes have of what one has lost.

// giveToLatestCopy gives slots that the node has lost to the node with the latest whole copy,
// if there is one: both were restored, say, from before the slots moved.
func giveToLatestCopy(ctx context.Context, fl *fleet.Fleet, n *fleet.Node) error {
	c, err := fl.Load(ctx)
	if err != nil || c.Cut() != nil {
		return err
	}
	own, err := n.Fences(ctx, c.Table)
	if err != nil {
		return err
	}
	moving, missing := c.Moving(), map[int]bool{}
	for _, slot := range c.Table.OwnedBy(n.ID) {
		if moving[slot] == nil && !own.At(slot).Whole() {
			missing[slot] = true
		}
	}
	if len(missing) == 0 {
		return nil
	}
	s, err := fl.Survey(ctx, c, c.Layout.Nodes(), fl.Config.CallTimeout)
	if err != nil {
		return err
	}
	takers, latest := map[int]string{}, map[int]uint64{}
	for _, v := range s.Nodes {
		if v.Fences.Latest() > c.Version { // it is another cluster's
			continue
		}
		for i, f := range v.Fences.List {
			if slot := v.Fences.Slots[i]; missing[slot] && f.Whole() && f.Epoch > latest[slot] {
				takers[slot], latest[slot] = v.ID, f.Epoch
			}
		}
	}
	return reassign(ctx, fl, c.Version, takers)
}

// reassign gives slots to other nodes, unless the topology has left the given version.
func reassign(ctx context.Context, fl *fleet.Fleet, version uint64, takers map[int]string) error {
	shares := map[string][]int{}
	for _, slot := range slices.Sorted(maps.Keys(takers)) {
		shares[takers[slot]] = append(shares[takers[slot]], slot)
	}
	_, err := fl.Update(ctx, func(c *cluster.State) error {
		if cluster.All(slices.Collect(maps.Keys(takers)), func(slot int) bool { return c.Table.Owner(slot) == takers[slot] }) {
			return fleet.ErrUnchanged
		} else if c.Version != version {
			return cluster.ErrOvertaken
		}
		for id, slots := range shares {
			next, err := c.Table.Assign(slots, id)
			if err != nil {
				return err
			}
			c.SetTable(next)
		}
		return nil
	})
	return err
}

// resolveRefusal decides who keeps the slots of a move whose owner could not be made to serve them. n is the node being written off.
func resolveRefusal(ctx context.Context, fl *fleet.Fleet, o Outcome, n *fleet.Node, refusal error) (Outcome, error) {
	ownerID, otherID := cluster.Sides(o.Move)
	owner, err := fl.NodeOf(ctx, o.Cluster, ownerID)
	if err != nil {
		return o, err
	}
	other, err := fl.NodeOf(ctx, o.Cluster, otherID)
	if err != nil {
		return o, err
	}
	found, err := fencesOf(ctx, o, owner)
	switch {
	case err != nil:
		return o, err
	case cluster.All(found, func(f protocol.Fence) bool { return f.State == protocol.Frozen && f.Epoch > o.Move.Epoch }):
		// It has lost nothing: a rival write-off froze it again, and was overtaken.
		return salvage(ctx, fl, o, other, owner)
	case n.ID == ownerID && o.Move.Phase == topology.Aborted && slices.Equal(found, []protocol.Fence{protocol.Tracking.At(o.Move.Epoch)}):
		// It was restored to within this move, and has served since. The target's copy lacks those writes, so the owner keeps the slots.
		return o, owner.Advance(ctx, o.Cluster.Scope(o.Move.Slots), protocol.Serving.At(o.Move.Epoch), protocol.Expectation{Fences: found})
	case n.ID == ownerID:
		return salvage(ctx, fl, o, owner, other)
	}
	return o, refusal
}

// salvage replaces a move whose owner has lost the slots. If the other node has
// a copy worth keeping, they go there; otherwise they start again where they are.
// The new epoch shuts out any mover that remembers the old outcome.
func salvage(ctx context.Context, fl *fleet.Fleet, o Outcome, loser, other *fleet.Node) (Outcome, error) {
	found, err := fencesOf(ctx, o, other)
	if err != nil {
		return o, err
	}
	scope := o.Cluster.Scope(o.Move.Slots)
	kept := func(f protocol.Fence) bool {
		return f.State == protocol.Frozen || f.State == protocol.Gone && o.Move.Phase == topology.Committed
	}
	worthKeeping := cluster.All(found, func(f protocol.Fence) bool { return f.Epoch >= o.Move.Epoch && kept(f) })
	if worthKeeping && found[0].State == protocol.Gone { // its purge may have ended
		if worthKeeping, err = other.Holds(ctx, scope); err != nil {
			return o, err
		}
	}
	if !worthKeeping {
		return o, loser.Advance(ctx, scope, protocol.Serving.At(o.Move.Epoch), protocol.Expectation{})
	}
	epoch, err := reserve(ctx, fl)
	if err != nil {
		return o, err
	}
	if err := other.Advance(ctx, scope, protocol.Frozen.At(epoch), protocol.Expectation{Fences: found}); err != nil {
		return o, err
	}
	back := topology.Move{Epoch: epoch, Slots: o.Move.Slots, From: loser.ID, To: other.ID, Phase: topology.Committed}
	c, err := fl.Update(ctx, func(c *cluster.State) error {
		if c.Move(back) != nil {
			return fleet.ErrUnchanged
		}
		move := c.Move(o.Move)
		if move == nil {
			return cluster.ErrOvertaken
		}
		*move = back
		return c.Commit(move)
	})
	if err != nil {
		return o, err
	}
	o = Outcome{Move: back, Cluster: c}
	return o, release(ctx, fl, o)
}

// reserve returns an epoch above every fence so far, which no move will have.
func reserve(ctx context.Context, fl *fleet.Fleet) (uint64, error) {
	c, err := fl.Update(ctx, func(*cluster.State) error { return nil })
	if err != nil {
		return 0, err
	}
	return c.Version, nil
}
