package migrate

import (
	"context"
	"maps"
	"slices"

	"github.com/sharding/sharding/topology"
)

// This file finds, for a write-off, the copies that other nodes have of what one has lost.

// cede gives slots that the node has lost to the node with the latest whole copy,
// if there is one: both were restored, say, from before the slots moved.
func (m *Mover) cede(ctx context.Context, n *node) error {
	c, err := m.load(ctx)
	if err != nil || c.cut() != nil {
		return err
	}
	own, err := n.fences(ctx, keyspaceOf(c.table))
	if err != nil {
		return err
	}
	moving, missing := c.moving(), map[int]bool{}
	for _, slot := range c.table.OwnedBy(n.id) {
		if moving[slot] == nil && !own.at(slot).whole() {
			missing[slot] = true
		}
	}
	if len(missing) == 0 {
		return nil
	}
	s, err := m.survey(ctx, c, c.Layout.Nodes(), m.cfg.CallTimeout)
	if err != nil {
		return err
	}
	heirs, latest := map[int]string{}, map[int]uint64{}
	for _, v := range s.sights {
		if v.fences.latest() > c.Version { // it is another cluster's
			continue
		}
		for i, f := range v.fences.fences {
			if slot := v.fences.slots[i]; missing[slot] && f.whole() && f.Epoch > latest[slot] {
				heirs[slot], latest[slot] = v.id, f.Epoch
			}
		}
	}
	return m.reassign(ctx, c.Version, heirs)
}

// reassign gives slots to other nodes, unless the topology has left the given version.
func (m *Mover) reassign(ctx context.Context, version uint64, heirs map[int]string) error {
	shares := map[string][]int{}
	for _, slot := range slices.Sorted(maps.Keys(heirs)) {
		shares[heirs[slot]] = append(shares[heirs[slot]], slot)
	}
	_, err := m.update(ctx, func(c *cluster) error {
		if all(slices.Collect(maps.Keys(heirs)), func(slot int) bool { return c.table.Owner(slot) == heirs[slot] }) {
			return errUnchanged
		} else if c.Version != version {
			return errOvertaken
		}
		for id, slots := range shares {
			next, err := c.table.Assign(slots, id)
			if err != nil {
				return err
			}
			c.setTable(next)
		}
		return nil
	})
	return err
}

// rescue deals with a move whose owner has refused to serve, while n is written off.
func (m *Mover) rescue(ctx context.Context, o outcome, n *node, refusal error) (outcome, error) {
	ownerID, otherID := sides(o.move)
	owner, err := m.nodeOf(ctx, o.cluster, ownerID)
	if err != nil {
		return o, err
	}
	other, err := m.nodeOf(ctx, o.cluster, otherID)
	if err != nil {
		return o, err
	}
	found, err := m.fencesOf(ctx, o, owner)
	switch {
	case err != nil:
		return o, err
	case all(found, func(f Fence) bool { return f.State == Frozen && f.Epoch > o.move.Epoch }):
		// It has lost nothing: a rival write-off froze it again, and was overtaken.
		return m.salvage(ctx, o, other, owner)
	case n.id == ownerID && o.move.Phase == topology.Aborted && slices.Equal(found, []Fence{{o.move.Epoch, Tracking}}):
		// It lacks a part of one move's writes at most, and has been taking others ever since.
		return o, owner.advance(ctx, o.cluster.scope(o.move.Slots), Fence{o.move.Epoch, Serving}, Expectation{Fences: found})
	case n.id == ownerID:
		return m.salvage(ctx, o, owner, other)
	}
	return o, refusal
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
	worthKeeping := all(found, func(f Fence) bool { return f.Epoch >= o.move.Epoch && kept(f) })
	if worthKeeping && found[0].State == Gone { // its purge may have ended
		if worthKeeping, err = other.holds(ctx, scope); err != nil {
			return o, err
		}
	}
	if !worthKeeping {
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
		if c.move(back) != nil {
			return errUnchanged
		}
		move := c.move(o.move)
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
