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
// other nodes' slots are deleted, if their owners serve them. Where another
// node has a whole copy of slots that this one has lost, that node keeps them.
// WriteOff fails with [ErrBusy] beside a live mover, and may be repeated.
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
	if err := m.cede(ctx, n); err != nil {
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

// readmit refuses another cluster's store, and brings this one's to its scheme.
func (m *Mover) readmit(ctx context.Context, c *cluster, n *node) error {
	fences, err := n.fences(ctx, keyspaceOf(c.table))
	switch {
	case err != nil && !errors.Is(err, ErrFenced):
		return err
	case fences.latest() > c.Version:
		return fmt.Errorf("%w: its fences are newer than the topology; check its address", ErrUnprepared)
	}
	if err := m.requireOwnAddress(ctx, c, n, fences); err != nil {
		return err
	}
	if err == nil {
		return nil
	}
	epoch := keyspace.CutEpoch(c.table.Scheme())
	return n.recut(ctx, Cut{Epoch: epoch, From: c.table, To: c.table, Split: c.everySlot()}, unpaced)
}

// requireOwnAddress keeps a write-off from purging another node, reached by a wrong address.
func (m *Mover) requireOwnAddress(ctx context.Context, c *cluster, n *node, fences fenceList) error {
	usurped := map[string]bool{}
	for i, f := range fences.fences {
		if owner := c.table.Owner(fences.slots[i]); owner != "" && owner != n.id && f.State.Admits() {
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
		} else if theirs.equal(fences) {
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
			c.fencing().Epochs[n.id] = firstFence.Epoch
		}
		return nil
	})
	if err != nil {
		return err
	}
	slots, moving := c.table.OwnedBy(n.id), c.moving()
	if c.before != nil {
		slots = sortedUnion(slots, c.before.OwnedBy(n.id))
	}
	if slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil }); len(slots) == 0 {
		return nil
	}
	epoch := c.Version
	if err := n.advance(ctx, c.scope(slots), Fence{epoch, Serving}, Expectation{}); err != nil {
		return err
	}
	_, err = m.update(ctx, func(c *cluster) error {
		c.noteFenced(n.id, epoch) // so that the disk that was written off cannot return unnoticed
		return nil
	})
	return err
}

func (m *Mover) writeOffMove(ctx context.Context, n *node, move topology.Move) error {
	o, err := m.decide(ctx, move)
	if err != nil || o.finished {
		return err
	}
	if err = m.release(ctx, o); errors.Is(err, ErrUnprepared) {
		o, err = m.rescue(ctx, o, n, err)
	}
	if err != nil {
		return err
	}
	if ownerID, _ := sides(o.move); n.id != ownerID {
		found, err := m.fencesOf(ctx, o, n)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(found, func(f Fence) bool { return f.Epoch > o.move.Epoch }) { // quarantined, which the move's own purge cannot pass
			return m.forget(ctx, o)
		}
		if err := n.advance(ctx, o.cluster.scope(o.move.Slots), Fence{o.move.Epoch, Gone}, Expectation{}); err != nil {
			return err
		}
	}
	return m.settle(ctx, o.move)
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
		fence Fence
	}
	var order []group
	groups, moving := map[group][]int{}, c.moving()
	for slot := range c.table.Len() {
		g := group{c.table.Owner(slot), fences.at(slot)}
		move := moving[slot]
		if g.owner == "" || g.owner == n.id || g.fence.Epoch > c.Version || move != nil && (move.From == n.id || move.To == n.id) {
			continue
		}
		if groups[g] == nil {
			order = append(order, g)
		}
		groups[g] = append(groups[g], slot)
	}
	var errs []error
	for _, g := range order {
		errs = append(errs, m.drop(ctx, c, n, g.owner, g.fence, groups[g]))
	}
	return errors.Join(errs...)
}

func (m *Mover) drop(ctx context.Context, c *cluster, n *node, ownerID string, old Fence, slots []int) error {
	if old.whole() { // which cede would look for, if the owner has none
		if err := m.requireWhole(ctx, c, ownerID, slots); err != nil {
			return err
		}
	}
	scope, epoch := c.scope(slots), old.Epoch
	if old.State == Serving || old.State == Unfenced { // the first has Gone's rank, and the second no epoch
		epoch++
	}
	if err := n.advance(ctx, scope, Fence{epoch, Gone}, Expectation{}); err != nil {
		return err
	}
	if held, err := n.holds(ctx, scope); err != nil || !held {
		return err
	}
	if err := m.requireWhole(ctx, c, ownerID, slots); err != nil {
		return err
	}
	return n.purge(ctx, scope, epoch, unpaced)
}

func (m *Mover) requireWhole(ctx context.Context, c *cluster, ownerID string, slots []int) error {
	owner, err := m.nodeOf(ctx, c, ownerID)
	if err != nil {
		return err
	}
	fences, err := owner.fences(ctx, keyspaceOf(c.table))
	if err != nil {
		return err
	}
	if found := fences.distinct(slots); !all(found, Fence.whole) {
		return lost(owner, slots, found)
	}
	return nil
}
