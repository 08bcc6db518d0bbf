package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/topology"
)

// This file alone knows a topology of format 1, which has no Fencing.

// format is that of every other topology that a mover sees.
const format = 2

// Upgrade raises every store, and then the topology, to the newest format, and
// then finishes or aborts the moves that were left under way. Instances that know
// only an older format are shut out. It fails with [ErrBusy] beside a live mover,
// and may be repeated.
//
// A store in an older format refuses to open, unless it is opened lazily: by an
// adapter's Opener, or with its Config.Lazy.
func (m *Mover) Upgrade(ctx context.Context) error {
	return m.holding(ctx, keepOut, nil, func(ctx context.Context) error {
		c, old, err := m.loadAnyFormat(ctx)
		if err != nil {
			return err
		}
		err = m.onEach(ctx, c.Layout.Nodes(), func(_ int, n *node) error {
			if err := n.upgrade(ctx); !errors.Is(err, ErrUnprepared) {
				return err
			}
			return nil // it has been emptied, and can be written off only after the upgrade
		})
		if err == nil && old {
			err = m.upgradeTopology(ctx, c)
		}
		if err != nil {
			return err
		}
		return m.Recover(ctx)
	})
}

// loadAnyFormat gives an old document an empty Fencing, in memory only.
func (m *Mover) loadAnyFormat(ctx context.Context) (c *cluster, old bool, err error) {
	var doc topology.Document
	err = within(ctx, m.cfg.CallTimeout, func(ctx context.Context) error {
		return retry(ctx, func() (err error) {
			doc, err = m.topology.Load(ctx)
			return err
		})
	})
	if err != nil {
		return nil, false, err
	}
	old, doc.Fencing = doc.Fencing == nil, cmp.Or(doc.Fencing, &topology.Fencing{})
	c, err = clusterOf(doc)
	return c, old, err
}

func (m *Mover) upgradeTopology(ctx context.Context, c *cluster) error {
	for _, move := range c.Moves {
		if err := m.seal(ctx, c, move); err != nil {
			return fmt.Errorf("migrate: %s: %w", describe(move), err)
		}
	}
	if c.Version > 1 { // the first is left by an Init that did not finish
		c.markFenced()
	}
	c, err := m.saveFencing(ctx, c)
	if err != nil || !c.unfenced() {
		return err
	}
	return m.fenceFirst(ctx, c)
}

// seal freezes the target of a move that was committed without that step, if its
// copy equals the frozen source's. Otherwise recovery refuses to purge the source.
func (m *Mover) seal(ctx context.Context, c *cluster, move topology.Move) (err error) {
	if move.Phase != topology.Committed {
		return nil
	}
	t := &transfer{mover: m, scope: c.scope(move.Slots), move: move}
	if t.source, err = m.nodeOf(ctx, c, move.From); err != nil {
		return err
	}
	if t.target, err = m.nodeOf(ctx, c, move.To); err != nil {
		return err
	}
	for n, state := range map[*node]State{t.source: Frozen, t.target: Importing} {
		fences, err := n.fences(ctx, t.scope.Keyspace)
		if err != nil && !errors.Is(err, ErrUnprepared) {
			return err
		} else if !slices.Equal(fences.distinct(move.Slots), []Fence{{move.Epoch, state}}) {
			return nil
		}
	}
	if err = (comparison{transfer: t}).all(ctx); err == nil {
		err = t.advance(ctx, t.target, Frozen, over(move.Epoch, Importing))
	}
	if errors.Is(err, ErrMismatch) {
		return nil
	}
	return err
}

// adoptDocument lets Init begin a cluster from a document that was written for
// routing alone. If a store has fences, the document is an old cluster's instead.
func (m *Mover) adoptDocument(ctx context.Context) (*cluster, error) {
	c, old, err := m.loadAnyFormat(ctx)
	if err != nil || !old {
		return c, err
	}
	switch fenced, err := m.anyFenced(ctx, c); {
	case fenced != "" || c.busy():
		return m.load(ctx) // which refuses, unless another instance's Init has been quicker
	case err != nil:
		return nil, fmt.Errorf("migrate: %w", err)
	}
	return m.saveFencing(ctx, c)
}

// saveFencing swaps in c, and returns the topology as it then is.
func (m *Mover) saveFencing(ctx context.Context, c *cluster) (*cluster, error) {
	c.Version++
	failure := within(ctx, m.cfg.CallTimeout, func(ctx context.Context) error { return m.topology.CompareAndSwap(ctx, c.Document) })
	saved, err := m.load(ctx)
	if err != nil {
		return nil, cmp.Or(failure, err)
	}
	return saved, nil
}
