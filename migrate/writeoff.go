package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// WriteOff accepts that a node has lost data for good, and makes its store agree
// with the topology again. The store must answer, and may be empty or old.
//
// The node serves its slots with whatever rows it has. Rows that it holds of
// other nodes' slots are deleted, if their owners serve them. Where an
// unfinished move left another node a copy of what this one lost, that node
// keeps the slots. WriteOff fails with [ErrBusy] beside a live mover, and may be repeated.
func (m *Mover) WriteOff(ctx context.Context, id string) error {
	return m.holding(ctx, keepOut, nil, func(ctx context.Context) error {
		if err := m.writeOff(ctx, id); err != nil {
			return fmt.Errorf("migrate: writing off %q: %w", id, err)
		}
		return nil
	})
}

func (m *Mover) writeOff(ctx context.Context, id string) error {
	c, err := m.load(ctx)
	if err != nil {
		return err
	}
	if _, ok := c.table.Node(id); !ok {
		return fmt.Errorf("%w: there is no such node", ErrInvalid)
	}
	n, err := m.nodeOf(ctx, c, id)
	if err != nil {
		return err
	}
	if err := m.readmit(ctx, c, n); err != nil {
		return err
	}
	// Its own slots come first, since their fresh fences are what says that the loss is accepted.
	if err := m.serveAfresh(ctx, n); err != nil {
		return err
	}
	for _, move := range c.Moves {
		if move.From != id && move.To != id {
			continue
		}
		if err := m.writeOffMove(ctx, n, move); err != nil {
			return fmt.Errorf("%s: %w", describe(move), err)
		}
	}
	if c.cut() != nil {
		if err := m.settleCut(ctx, c, newMeter(m)); err != nil {
			return err
		}
	}
	return m.dropForeignSlots(ctx, n)
}

// readmit refuses another cluster's store, and brings this one's to its format and scheme.
func (m *Mover) readmit(ctx context.Context, c *cluster, n *node) error {
	fences, err := n.fences(ctx, keyspaceOf(c.table))
	switch {
	case err != nil && !errors.Is(err, ErrFenced):
		return err
	case latestEpoch(fences) > c.Version:
		return fmt.Errorf("%w: its fences are newer than the topology; check its address", ErrUnprepared)
	}
	if err := m.requireOwnAddress(ctx, c, n, fences); err != nil {
		return err
	}
	if c.Fencing != nil {
		if err := n.upgrade(ctx); err != nil {
			return err
		}
	}
	if err == nil {
		return nil
	}
	epoch := keyspace.CutEpoch(c.table.Scheme())
	return n.recut(ctx, Cut{Epoch: epoch, From: c.table, To: c.table, Split: c.everySlot()}, unpaced)
}

// requireOwnAddress keeps a write-off from purging another node, reached by a wrong address.
func (m *Mover) requireOwnAddress(ctx context.Context, c *cluster, n *node, fences []Fence) error {
	usurped := map[string]bool{}
	for slot, f := range fences {
		if owner := c.table.Owner(slot); owner != "" && owner != n.id && f.State.Admits() {
			usurped[owner] = true
		}
	}
	for _, id := range slices.Sorted(maps.Keys(usurped)) {
		owner, err := m.nodeOf(ctx, c, id)
		if err != nil {
			return err
		}
		if theirs, err := owner.fences(ctx, keyspaceOf(c.table)); err != nil {
			return err
		} else if slices.Equal(theirs, fences) {
			return fmt.Errorf("%w: it has the very fences of node %q; check its address", ErrUnprepared, id)
		}
	}
	return nil
}

func (c *cluster) everySlot() []int {
	slots := make([]int, c.table.Len())
	for slot := range slots {
		slots[slot] = slot
	}
	return slots
}

// serveAfresh fences the node's slots that are not moving, at a new epoch.
func (m *Mover) serveAfresh(ctx context.Context, n *node) error {
	c, err := m.update(ctx, func(c *cluster) error {
		if c.fencedAt(n.id) > 0 {
			c.Fencing.Epochs[n.id] = firstFence.Epoch
		}
		return nil
	})
	if err != nil {
		return err
	}
	slots, moving := c.table.Owned()[n.id], c.moving()
	if c.before != nil {
		slots = sortedUnion(slots, c.before.Owned()[n.id])
	}
	if slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil }); len(slots) == 0 {
		return nil
	}
	return n.advance(ctx, c.scope(slots), Fence{c.Version, Serving}, Expectation{})
}

func (m *Mover) writeOffMove(ctx context.Context, n *node, move topology.Move) error {
	o, err := m.decide(ctx, move)
	if err != nil || o.finished {
		return err
	}
	ownerID, otherID := sides(o.move)
	if err := m.release(ctx, o); err != nil && (n.id != ownerID || !errors.Is(err, ErrUnprepared)) {
		return err
	} else if err != nil {
		other, err := m.nodeOf(ctx, o.cluster, otherID)
		if err != nil {
			return err
		}
		if o, err = m.salvage(ctx, o, n, other); err != nil {
			return err
		}
	}
	if ownerID, _ = sides(o.move); n.id != ownerID {
		found, err := m.fencesOf(ctx, o, n)
		if err != nil {
			return err
		}
		if latest := latestEpoch(found); latest > o.move.Epoch { // quarantined, which the move's own purge cannot pass
			return m.forget(ctx, o.move.Epoch)
		}
		if err := n.advance(ctx, o.cluster.scope(o.move.Slots), Fence{o.move.Epoch, Gone}, Expectation{}); err != nil {
			return err
		}
	}
	return m.settle(ctx, o.move)
}

// salvage replaces a move whose owner has lost the slots. If the other node has
// a copy worth keeping, they go there; otherwise they start again where they are.
// The new epoch shuts out any mover that remembers the old outcome.
func (m *Mover) salvage(ctx context.Context, o outcome, loser, other *node) (outcome, error) {
	found, err := m.fencesOf(ctx, o, other)
	if err != nil {
		return o, err
	}
	scope := o.cluster.scope(o.move.Slots)
	kept := func(f Fence) bool { return f.State == Frozen || f.State == Gone && o.move.Phase == topology.Committed }
	if !all(found, func(f Fence) bool { return f.Epoch >= o.move.Epoch && kept(f) }) {
		return o, loser.advance(ctx, scope, Fence{o.move.Epoch, Serving}, Expectation{})
	}
	epoch, err := m.reserve(ctx)
	if err != nil {
		return o, err
	}
	if err := other.advance(ctx, scope, Fence{epoch, Frozen}, Expectation{Fences: found}); err != nil {
		return o, err
	}
	back := topology.Move{Epoch: epoch, Slots: o.move.Slots, From: loser.id, To: other.id, Phase: topology.Committed}
	c, err := m.update(ctx, func(c *cluster) error {
		if c.move(epoch) != nil {
			return errUnchanged
		}
		move := c.move(o.move.Epoch)
		if move == nil {
			return errOvertaken
		}
		*move = back
		return c.commit(move)
	})
	if err != nil {
		return o, err
	}
	o = outcome{move: back, cluster: c}
	return o, m.release(ctx, o)
}

// dropForeignSlots shuts the node out of slots that it does not own, and purges them.
func (m *Mover) dropForeignSlots(ctx context.Context, n *node) error {
	c, err := m.load(ctx)
	if err != nil {
		return err
	}
	fences, err := n.fences(ctx, keyspaceOf(c.table))
	if err != nil {
		return err
	}
	type group struct {
		owner string
		epoch uint64
	}
	groups, moving := map[group][]int{}, c.moving()
	for slot, f := range fences {
		owner := c.table.Owner(slot)
		if move := moving[slot]; owner == "" || owner == n.id || move != nil && (move.From == n.id || move.To == n.id) {
			continue
		}
		if f.State == Serving || f.State == Unfenced { // the first has Gone's rank, and the second no epoch
			f.Epoch++
		}
		groups[group{owner, f.Epoch}] = append(groups[group{owner, f.Epoch}], slot)
	}
	var errs []error
	for g, slots := range groups {
		errs = append(errs, m.drop(ctx, c, n, g.owner, g.epoch, slots))
	}
	return errors.Join(errs...)
}

func (m *Mover) drop(ctx context.Context, c *cluster, n *node, ownerID string, epoch uint64, slots []int) error {
	scope := c.scope(slots)
	if err := n.advance(ctx, scope, Fence{epoch, Gone}, Expectation{}); err != nil {
		return err
	}
	if held, err := n.holds(ctx, scope); err != nil || !held {
		return err
	}
	owner, err := m.nodeOf(ctx, c, ownerID)
	if err != nil {
		return err
	}
	fences, err := owner.fences(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	if found := distinct(fences, slots); !all(found, func(f Fence) bool { return f.State.Admits() }) {
		return lost(owner, slots, found)
	}
	return n.purge(ctx, scope, epoch, unpaced)
}
