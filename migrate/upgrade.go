package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/transfer"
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
	return heartbeat.Hold(ctx, m.fleet, heartbeat.Exclusive, nil, func(ctx context.Context) error {
		c, old, err := m.loadAnyFormat(ctx)
		if err != nil {
			return err
		}
		err = m.fleet.OnEach(ctx, c.Layout.Nodes(), func(_ int, n *fleet.Node) error {
			if err := n.Upgrade(ctx); !errors.Is(err, ErrUnprepared) {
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
func (m *Mover) loadAnyFormat(ctx context.Context) (c *cluster.State, old bool, err error) {
	var doc topology.Document
	err = calls.RetryWithin(ctx, m.fleet.Config.CallTimeout, func(ctx context.Context) (err error) {
		doc, err = m.fleet.Topology.Load(ctx)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	old, doc.Fencing = doc.Fencing == nil, cmp.Or(doc.Fencing, &topology.Fencing{})
	c, err = cluster.Of(doc)
	return c, old, err
}

func (m *Mover) upgradeTopology(ctx context.Context, c *cluster.State) error {
	for _, move := range c.Moves {
		if err := transfer.Seal(ctx, m.fleet, c, move); err != nil {
			return fmt.Errorf("migrate: %s: %w", cluster.Describe(move), err)
		}
	}
	if c.Version > 1 { // the first is left by an Init that did not finish
		c.MarkFenced()
	}
	c, err := m.save(ctx, c)
	if err != nil || !c.Unfenced() {
		return err
	}
	return m.fenceFirst(ctx, c)
}

// adoptDocument lets Init begin a cluster from a document that was written for
// routing alone. If a store has fences, the document is an old cluster's instead.
func (m *Mover) adoptDocument(ctx context.Context) (*cluster.State, error) {
	c, old, err := m.loadAnyFormat(ctx)
	if err != nil || !old {
		return c, err
	}
	switch fenced, err := m.anyFenced(ctx, c); {
	case fenced != "" || c.Busy():
		return m.fleet.Load(ctx) // which refuses, unless another instance's Init has been quicker
	case err != nil:
		return nil, fmt.Errorf("migrate: %w", err)
	}
	return m.save(ctx, c)
}
