package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/recovery"
	"github.com/sharding/sharding/topology"
)

// Init prepares a new cluster: it saves layout as the topology's first document and
// fences each store to serve its slots. Rows already there must be on their owners.
// SQL databases that need no adopting also get generated IDs of their own.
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
	given, err := cluster.TableOf(layout)
	if err != nil {
		return err
	}
	c, err := m.fleet.Load(ctx)
	switch {
	case errors.Is(err, topology.ErrNotFound):
		c, err = m.create(ctx, given)
	case errors.Is(err, ErrNeedsUpgrade):
		c, err = m.adoptDocument(ctx)
	}
	if err != nil {
		return err
	}
	if c.Table.Kind() != given.Kind() || c.Table.Plain() != nil && c.Table.Scheme() != given.Scheme() {
		return fmt.Errorf("%w layout: its slot scheme is %q, and the topology's %q", ErrInvalid, given.Scheme(), c.Table.Scheme())
	}
	if !c.Unfenced() || c.Busy() {
		return m.fleet.RequireNoContradiction(ctx, c, c.Layout.Nodes())
	}
	if err := m.found(ctx, c); err != nil {
		return err
	}
	return m.fenceFirst(ctx, c)
}

// found runs a [Founder] under the cluster's lock, unless another instance finishes Init first.
func (m *Mover) found(ctx context.Context, c *cluster.State) error {
	members := c.Layout.Nodes()
	if len(members) == 1 {
		return nil
	}
	first, err := m.fleet.NodeOf(ctx, c, members[0].ID)
	if err != nil || first.Founder == nil {
		return err
	}
	busy := func(err error) bool { return errors.Is(err, ErrBusy) }
	return retry.Backoff{First: 50 * time.Millisecond, Factor: 2, Max: time.Second, Jitter: true}.Do(ctx, busy, func() error {
		if now, err := m.fleet.Load(ctx); err != nil || !now.Unfenced() {
			return err
		}
		return m.Exclusively(ctx, first.Founder.Found)
	})
}

// create saves the first document, unless another instance is quicker. It tries
// the stores first, so that a mistyped address is not saved.
func (m *Mover) create(ctx context.Context, given *keyspace.Table) (*cluster.State, error) {
	first, err := given.First()
	if err = cmp.Or(err, secret.CheckNodes(given.Layout().Nodes(), nil)); err != nil {
		return nil, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	c := &cluster.State{Document: topology.Document{Fencing: &topology.Fencing{}}}
	c.SetTable(first)
	fenced, failure := m.anyFenced(ctx, c)
	if failure == nil && fenced == "" {
		return m.save(ctx, c)
	}
	switch c, err = m.fleet.Load(ctx); {
	case !errors.Is(err, topology.ErrNotFound):
		return c, err
	case fenced != "":
		return nil, fmt.Errorf("%w: node %q has fences, but there is no document; has the topology been lost?", ErrUnprepared, fenced)
	}
	return nil, fmt.Errorf("migrate: %w", failure)
}

// save swaps in c as the next version, unless a rival is quicker, and returns the topology as it then is.
func (m *Mover) save(ctx context.Context, c *cluster.State) (*cluster.State, error) {
	c.Version++
	err := calls.RetryWithin(ctx, m.fleet.Config.CallTimeout, func(ctx context.Context) error {
		if err := m.fleet.Topology.CompareAndSwap(ctx, c.Document); !errors.Is(err, topology.ErrConflict) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m.fleet.Load(ctx)
}

// anyFenced returns a node that has a fence, and the failures of those that could not say.
func (m *Mover) anyFenced(ctx context.Context, c *cluster.State) (string, error) {
	members := c.Layout.Nodes()
	fenced := make([]string, len(members))
	err := calls.Parallel(members, func(i int, member sharding.Node) error {
		state := m.fleet.ReadNode(ctx, c, member, m.fleet.Config.CallTimeout)
		if state.Fences.Latest() > 0 || errors.Is(state.Err, ErrFenced) {
			fenced[i] = member.ID
		}
		return state.Err
	})
	return cmp.Or(fenced...), err
}

func (m *Mover) fenceFirst(ctx context.Context, c *cluster.State) error {
	owned := c.Table.Owned()
	err := m.fleet.OnEach(ctx, c.Layout.Nodes(), func(_ int, n *fleet.Node) error {
		if len(owned[n.ID]) == 0 {
			return nil
		}
		err := n.Advance(ctx, c.Scope(owned[n.ID]), cluster.FirstFence, Expectation{})
		if errors.Is(err, ErrFenced) { // others have finished, and begun moving slots
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return m.confirmFenced(ctx, c)
}

// confirmFenced is Init's last step, after which no store is taken for a new one.
func (m *Mover) confirmFenced(ctx context.Context, c *cluster.State) error {
	// Two nodes may have been given one address.
	if err := m.fleet.RequireSound(ctx, c, c.Layout.Nodes()); err != nil {
		return err
	}
	_, err := m.fleet.Update(ctx, func(c *cluster.State) error {
		if !c.Unfenced() {
			return fleet.ErrUnchanged
		}
		c.MarkFenced()
		return nil
	})
	return err
}

// Exclusively calls fn with every node, in order of ID, and its store, while no
// keys move: for a schema change, say. It finishes what a dead mover has left,
// and fails with [ErrBusy] beside a live one. Meanwhile even [Mover.Run] gives way.
//
// The lock is a heartbeat, so it needs a topology store that keeps
// [topology.Notes], and fn's context ends once it is seen to be lost. Without it a move stays
// safe, because a [Stamper] makes it abort.
func (m *Mover) Exclusively(ctx context.Context, fn func(ctx context.Context, nodes []sharding.Node, stores []Store) error) error {
	return heartbeat.Hold(ctx, m.fleet, heartbeat.Exclusive, nil, func(ctx context.Context) error {
		if err := recovery.All(ctx, m.fleet); err != nil {
			return err
		}
		c, err := m.fleet.Load(ctx)
		if err != nil {
			return err
		}
		members := slices.SortedFunc(slices.Values(c.Layout.Nodes()), func(a, b sharding.Node) int { return cmp.Compare(a.ID, b.ID) })
		stores := make([]Store, len(members))
		err = m.fleet.OnEach(ctx, members, func(i int, n *fleet.Node) error {
			stores[i] = n.Store
			return nil
		})
		if err != nil {
			return err
		}
		return fn(ctx, members, stores)
	})
}
