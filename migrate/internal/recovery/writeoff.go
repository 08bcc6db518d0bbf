package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// WriteOff makes a node that has lost data agree with the topology again.
func WriteOff(ctx context.Context, fl *fleet.Fleet, id string) error {
	c, err := fl.Load(ctx)
	if err != nil {
		return err
	}
	if _, ok := c.Table.Node(id); !ok {
		return fmt.Errorf("%w: there is no such node", protocol.ErrInvalid)
	}
	n, err := fl.NodeOf(ctx, c, id)
	if err != nil {
		return err
	}
	if err := admit(ctx, fl, c, n); err != nil {
		return err
	}
	if err := giveToLatestCopy(ctx, fl, n); err != nil {
		return err
	}
	// Its own slots come first: until they have new fences, the steps below refuse the node as rewound.
	if err := serveAtNewEpoch(ctx, fl, n); err != nil {
		return err
	}
	for _, move := range c.Moves {
		if move.From != id && move.To != id {
			continue
		}
		if err := writeOffMove(ctx, fl, n, move); err != nil {
			return fmt.Errorf("%s: %w", cluster.Describe(move), err)
		}
	}
	if c.Cut() != nil {
		if err := SettleCut(ctx, fl, c, progress.NewMeter(fl)); err != nil {
			return err
		}
	}
	return dropForeignSlots(ctx, fl, n)
}

// admit refuses another cluster's store, and brings this one's to its scheme.
func admit(ctx context.Context, fl *fleet.Fleet, c *cluster.State, n *fleet.Node) error {
	fences, err := n.Fences(ctx, c.Table)
	switch {
	case err != nil && !errors.Is(err, protocol.ErrFenced):
		return err
	case fences.Latest() > c.Version:
		return fmt.Errorf("%w: its fences are newer than the topology; check its address", protocol.ErrUnprepared)
	}
	if err := requireOwnAddress(ctx, fl, c, n, fences); err != nil {
		return err
	}
	if err == nil {
		return nil
	}
	return takeScheme(ctx, c, n)
}

// takeScheme has a node follow the cuts that it has missed.
func takeScheme(ctx context.Context, c *cluster.State, n *fleet.Node) error {
	epoch := keyspace.CutEpoch(c.Table.Scheme())
	return n.Recut(ctx, protocol.Cut{Epoch: epoch, From: c.Table, To: c.Table, Split: everySlot(c)}, fleet.Unpaced)
}

// requireOwnAddress keeps a write-off from purging another node, reached by a wrong address.
func requireOwnAddress(ctx context.Context, fl *fleet.Fleet, c *cluster.State, n *fleet.Node, fences cluster.Fences) error {
	otherOwners := map[string]bool{}
	for i, f := range fences.List {
		if owner := c.Table.Owner(fences.Slots[i]); owner != "" && owner != n.ID && f.State.Admits() {
			otherOwners[owner] = true
		}
	}
	for _, id := range slices.Sorted(maps.Keys(otherOwners)) {
		owner, err := fl.NodeOf(ctx, c, id)
		if err != nil {
			return err
		}
		if theirs, err := owner.Fences(ctx, c.Table); err != nil {
			return err
		} else if theirs.Equal(fences) {
			return fmt.Errorf("%w: it has the very fences of node %q; check its address", protocol.ErrUnprepared, id)
		}
	}
	return nil
}

func everySlot(c *cluster.State) []int {
	slots := make([]int, c.Table.Len())
	for slot := range slots {
		slots[slot] = slot
	}
	return slots
}

// serveAtNewEpoch fences the node's slots that are not moving, at a new epoch.
func serveAtNewEpoch(ctx context.Context, fl *fleet.Fleet, n *fleet.Node) error {
	c, err := fl.Update(ctx, func(c *cluster.State) error {
		if c.FencedAt(n.ID) > 0 {
			c.Record().Epochs[n.ID] = cluster.FirstFence.Epoch
		}
		return nil
	})
	if err != nil {
		return err
	}
	slots, moving := c.Table.OwnedBy(n.ID), c.Moving()
	if c.Before != nil {
		slots = cluster.Union(slots, c.Before.OwnedBy(n.ID))
	}
	if slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil }); len(slots) == 0 {
		return nil
	}
	epoch := c.Version
	if err := n.Advance(ctx, c.Scope(slots), protocol.Serving.At(epoch), protocol.Expectation{}); err != nil {
		return err
	}
	_, err = fl.Update(ctx, func(c *cluster.State) error {
		c.NoteFenced(n.ID, epoch) // so that the disk that was written off cannot return unnoticed
		return nil
	})
	return err
}

func writeOffMove(ctx context.Context, fl *fleet.Fleet, n *fleet.Node, move topology.Move) error {
	o, err := Decide(ctx, fl, move)
	if err != nil || o.finished {
		return err
	}
	if err = release(ctx, fl, o); errors.Is(err, protocol.ErrUnprepared) {
		o, err = resolveRefusal(ctx, fl, o, n, err)
	}
	if err != nil {
		return err
	}
	if ownerID, _ := cluster.Sides(o.Move); n.ID != ownerID {
		found, err := fencesOf(ctx, o, n)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(found, func(f protocol.Fence) bool { return f.Epoch > o.Move.Epoch }) { // quarantined, which the move's own purge cannot pass
			return forget(ctx, fl, o)
		}
		if err := n.Advance(ctx, o.Cluster.Scope(o.Move.Slots), protocol.Gone.At(o.Move.Epoch), protocol.Expectation{}); err != nil {
			return err
		}
	}
	return Settle(ctx, fl, o.Move)
}

// dropForeignSlots shuts the node out of slots that it does not own, and purges them.
func dropForeignSlots(ctx context.Context, fl *fleet.Fleet, n *fleet.Node) error {
	c, err := fl.Load(ctx)
	if err != nil {
		return err
	}
	fences, err := n.Fences(ctx, c.Table)
	if err != nil {
		return err
	}
	type group struct {
		owner string
		fence protocol.Fence
	}
	var order []group
	groups, moving := map[group][]int{}, c.Moving()
	for slot := range c.Table.Len() {
		g := group{c.Table.Owner(slot), fences.At(slot)}
		move := moving[slot]
		if g.owner == "" || g.owner == n.ID || g.fence.Epoch > c.Version || move != nil && (move.From == n.ID || move.To == n.ID) {
			continue
		}
		if groups[g] == nil {
			order = append(order, g)
		}
		groups[g] = append(groups[g], slot)
	}
	var errs []error
	for _, g := range order {
		errs = append(errs, drop(ctx, fl, c, n, g.owner, g.fence, groups[g]))
	}
	return errors.Join(errs...)
}

func drop(ctx context.Context, fl *fleet.Fleet, c *cluster.State, n *fleet.Node, ownerID string, old protocol.Fence, slots []int) error {
	if old.Whole() { // this may be the last whole copy, which writing off the owner would need
		if err := requireWhole(ctx, fl, c, ownerID, slots); err != nil {
			return err
		}
	}
	scope, epoch := c.Scope(slots), old.Epoch
	if old.State == protocol.Serving || old.State == protocol.Unfenced { // Gone cannot follow Serving in one epoch, and Unfenced has none
		epoch++
	}
	if err := n.Advance(ctx, scope, protocol.Gone.At(epoch), protocol.Expectation{}); err != nil {
		return err
	}
	if held, err := n.Holds(ctx, scope); err != nil || !held {
		return err
	}
	if err := requireWhole(ctx, fl, c, ownerID, slots); err != nil {
		return err
	}
	return n.Purge(ctx, scope, epoch, fleet.Unpaced)
}

func requireWhole(ctx context.Context, fl *fleet.Fleet, c *cluster.State, ownerID string, slots []int) error {
	owner, err := fl.NodeOf(ctx, c, ownerID)
	if err != nil {
		return err
	}
	fences, err := owner.Fences(ctx, c.Table)
	if err != nil {
		return err
	}
	if found := fences.Distinct(slots); !cluster.All(found, protocol.Fence.Whole) {
		return lost(owner, slots, found)
	}
	return nil
}
