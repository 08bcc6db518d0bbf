package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// firstFence is below the fence of any move, so a late Init can undo nothing.
var firstFence = Fence{Epoch: 1, State: Serving}

// Init prepares a new cluster: it saves layout as the
// topology's first document and fences each store to serve its slots. Rows
// already there must be on their owners.
//
// It is safe to repeat, after a crash or whenever an instance starts. Once there
// is a document, its layout counts, and the argument need only have the same
// slot scheme. Init then only checks, and passes over nodes that are down: it
// fails with [ErrUnprepared] if a store's fences contradict the document, or if
// the stores have fences and the document is lost.
func (m *Mover) Init(ctx context.Context, layout *sharding.Slots) error {
	return m.InitLayout(ctx, layout)
}

// InitLayout is [Mover.Init] for any table: slots or key ranges, with or without pins.
func (m *Mover) InitLayout(ctx context.Context, layout sharding.Rebalancer) error {
	given, err := tableOf(layout)
	if err != nil {
		return err
	}
	c, err := m.load(ctx)
	switch {
	case errors.Is(err, topology.ErrNotFound):
		c, err = m.create(ctx, given)
	case errors.Is(err, ErrNeedsUpgrade):
		c, err = m.adoptDocument(ctx)
	}
	if err != nil {
		return err
	}
	if c.table.Kind() != given.Kind() || c.table.Plain() != nil && c.table.Scheme() != given.Scheme() {
		return fmt.Errorf("%w layout: its slot scheme is %q, and the topology's %q", ErrInvalid, given.Scheme(), c.table.Scheme())
	}
	if !c.unfenced() || c.busy() {
		return m.requireNoContradiction(ctx, c, c.Layout.Nodes())
	}
	return m.fenceFirst(ctx, c)
}

// create saves the first document, unless another instance is quicker. It tries
// the stores first, so that a mistyped address is not saved.
func (m *Mover) create(ctx context.Context, given *keyspace.Table) (*cluster, error) {
	first, err := given.First()
	if err != nil {
		return nil, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	c := &cluster{Document: topology.Document{Version: 1, Fencing: &topology.Fencing{}}}
	c.setTable(first)
	fenced, failure := m.anyFenced(ctx, c)
	if failure == nil && fenced == "" {
		err = within(ctx, m.cfg.CallTimeout, func(ctx context.Context) error {
			return retry(ctx, func() error {
				if err := m.topology.CompareAndSwap(ctx, c.Document); !errors.Is(err, topology.ErrConflict) {
					return err
				}
				return nil
			})
		})
		if err != nil {
			return nil, err
		}
	}
	c, err = m.load(ctx)
	switch {
	case !errors.Is(err, topology.ErrNotFound):
		return c, err
	case fenced != "":
		return nil, fmt.Errorf("%w: node %q has fences, but there is no document; has the topology been lost?", ErrUnprepared, fenced)
	}
	return nil, fmt.Errorf("migrate: %w", cmp.Or(failure, err))
}

// anyFenced returns a node that has a fence, and the failures of those that could not say.
func (m *Mover) anyFenced(ctx context.Context, c *cluster) (string, error) {
	members := c.Layout.Nodes()
	fenced := make([]string, len(members))
	err := independently(members, func(i int, member sharding.Node) error {
		sight := m.look(ctx, c, member, m.cfg.CallTimeout)
		if sight.fences.latest() > 0 || errors.Is(sight.err, ErrFenced) {
			fenced[i] = member.ID
		}
		return sight.err
	})
	return cmp.Or(fenced...), err
}

func (m *Mover) fenceFirst(ctx context.Context, c *cluster) error {
	owned := c.table.Owned()
	err := independently(c.Layout.Nodes(), func(_ int, member sharding.Node) error {
		n, err := m.node(ctx, member)
		if err == nil {
			err = n.upgrade(ctx)
		}
		if err != nil || len(owned[n.id]) == 0 {
			return err
		}
		err = n.advance(ctx, c.scope(owned[n.id]), firstFence, Expectation{})
		if errors.Is(err, ErrFenced) { // others have finished, and begun moving slots
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return m.confirmFenced(ctx, c)
}

// confirmFenced is Init's last step, after which no store is taken for a new one.
func (m *Mover) confirmFenced(ctx context.Context, c *cluster) error {
	// Two nodes may have been given one address.
	if err := m.requireSound(ctx, c, c.Layout.Nodes()); err != nil {
		return err
	}
	_, err := m.update(ctx, func(c *cluster) error {
		if !c.unfenced() {
			return errUnchanged
		}
		c.markFenced()
		return nil
	})
	return err
}

// markFenced records that every owner has fences.
func (c *cluster) markFenced() {
	c.fencing().Epochs = map[string]uint64{}
	for id := range c.table.Owned() {
		c.noteFenced(id, firstFence.Epoch)
	}
}

// Exclusively calls fn with every node, in order of ID, and its store, while no
// keys move: for a schema change, say. It finishes what a dead mover has left,
// and fails with [ErrBusy] beside a live one. Meanwhile even [Mover.Run] gives way.
//
// The lock is a heartbeat, so it needs a topology store that keeps
// [topology.Notes], and fn's context ends once it is seen to be lost. Without it a move stays
// safe, because a [Stamper] makes it abort.
func (m *Mover) Exclusively(ctx context.Context, fn func(ctx context.Context, nodes []sharding.Node, stores []Store) error) error {
	return m.holding(ctx, keepOut, nil, func(ctx context.Context) error {
		if err := m.recoverAll(ctx); err != nil {
			return err
		}
		c, err := m.load(ctx)
		if err != nil {
			return err
		}
		members := slices.SortedFunc(slices.Values(c.Layout.Nodes()), func(a, b sharding.Node) int { return cmp.Compare(a.ID, b.ID) })
		stores := make([]Store, len(members))
		err = m.onEach(ctx, members, func(i int, n *node) error {
			stores[i] = n.store
			return nil
		})
		if err != nil {
			return err
		}
		return fn(ctx, members, stores)
	})
}

// onEach opens the members and calls fn on them, all at once.
func (m *Mover) onEach(ctx context.Context, members []sharding.Node, fn func(i int, n *node) error) error {
	err := independently(members, func(i int, member sharding.Node) error {
		n, err := m.node(ctx, member)
		if err != nil {
			return err
		}
		return fn(i, n)
	})
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}
