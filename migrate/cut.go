package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// cut gives the cluster the shape that choose asks for, if it asks for one.
//
// The document changes first, and the stores follow, each in one step. Until
// all have, a client that the new keyspace gets refused tries the old. So no
// request waits, even if the mover dies, and a cut is never undone.
func (m *Mover) cut(ctx context.Context, choose func(*keyspace.Table) (*keyspace.Table, error), meter *meter) (*cluster, error) {
	c, err := m.update(ctx, func(c *cluster) error {
		shape, err := choose(c.table)
		switch {
		case err != nil:
			return err
		case shape == nil:
			return errUnchanged
		case c.busy():
			return errOvertaken
		}
		next, err := c.table.Cut(shape, c.Version+1)
		if err != nil {
			return fmt.Errorf("%w plan: %w", ErrInvalid, err)
		}
		c.fencing().Cut = &keyspace.Cut{Epoch: c.Version + 1, Before: c.table}
		c.before = c.table
		c.setTable(next)
		return nil
	})
	if err != nil || c.cut() == nil {
		return c, err
	}
	if err := m.settleCut(ctx, c, meter); err != nil {
		return nil, err
	}
	return m.load(ctx)
}

var errCannotCut = fmt.Errorf("%w plan: its store cannot change pins, ranges or the slot count", ErrInvalid)

// settleCut has every store follow the document's cut, and then removes it.
func (m *Mover) settleCut(ctx context.Context, c *cluster, meter *meter) error {
	epoch := c.cut().Epoch
	g := meter.gauge(topology.Move{Epoch: epoch})
	defer g.close()
	g.step(StepCutting)
	split, err := c.before.Split(c.table)
	if err != nil {
		return err
	}
	splitOn := map[string][]int{}
	for _, slot := range split {
		splitOn[c.before.Owner(slot)] = append(splitOn[c.before.Owner(slot)], slot)
	}
	before, after := c.before.Owned(), c.table.Owned()
	failure := independently(c.Layout.Nodes(), func(_ int, member sharding.Node) error {
		n, err := m.node(ctx, member)
		if err != nil {
			return err
		}
		cut := Cut{
			Epoch: epoch, From: keyspaceOf(c.before), To: c.table,
			Old: before[n.id], New: after[n.id], Split: splitOn[n.id], Gentle: meter.throttle.gentle(),
		}
		if len(cut.Old) == 0 { // no fence is checked, and rows that a restore brought back must stay where Verify looks
			cut.Split = split
		}
		if err := m.requireUnforgotten(ctx, c, n); err != nil {
			return err
		}
		if err := n.recut(ctx, cut, g.relabelled); err != nil {
			return err
		}
		return n.awaitStandbys(ctx, m.cfg.StandbyTimeout)
	})
	_, err = m.update(ctx, func(c *cluster) error {
		switch {
		case c.cut() == nil || c.cut().Epoch != epoch: // another mover has finished it
			return errUnchanged
		case failure != nil:
			return errOvertaken // in place of the failure, which the update would retry
		}
		c.fencing().Cut, c.before = nil, nil
		return nil
	})
	if errors.Is(err, errOvertaken) {
		err = failure
	}
	if err != nil {
		return RemedyRecover.Errorf("migrate: cut %d is left unfinished: %w", epoch, err)
	}
	return nil
}

// requireUnforgotten keeps a cut's new fences from hiding that a node has lost older ones.
func (m *Mover) requireUnforgotten(ctx context.Context, c *cluster, n *node) error {
	_, err := m.fencesOf(ctx, outcome{cluster: &cluster{Document: c.Document, table: c.before}}, n)
	if errors.Is(err, ErrFenced) { // it has begun the cut, or Recut will refuse
		return nil
	}
	return err
}

func (n *node) recut(ctx context.Context, cut Cut, pace pacer) error {
	if n.cutter == nil {
		return blame(n.id, errCannotCut)
	}
	err := paced(ctx, n.batchTimeout(), pace, func(ctx context.Context, pace pacer) error {
		cut.Pace = pace
		return n.cutter.Recut(ctx, cut)
	})
	if errors.Is(err, ErrFenced) {
		err = fmt.Errorf("%w: %w; %s", ErrUnprepared, err, restoreOrWriteOff)
	}
	return n.failure("following the cut", err)
}

func unpaced(context.Context, int) error { return nil }
