package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/topology"
)

// Config tunes a [Mover]. The zero value works.
type Config struct {
	// Concurrency is the most moves under way at once; 1 by default. A move
	// uses one connection to each of its two stores.
	Concurrency int
	// SlotsPerMove is the most slots that are copied, frozen and committed
	// together. The default is what the source's [Store] asks for, or 512.
	SlotsPerMove int
	// RowsPerSecond and BytesPerSecond limit the copying of all moves together;
	// zero means no limit. Catching up with changed keys is never limited.
	RowsPerSecond, BytesPerSecond float64
	// MaxLag is the most changed keys that a move may have left to copy when it
	// starts its last round before the freeze; 256 by default.
	MaxLag int
	// CatchUpTimeout is how long a move may try to get within MaxLag. The
	// default is a minute plus twice the time that its copy took.
	CatchUpTimeout time.Duration
	// FreezeTimeout is how long a move may hold up requests to its slots before
	// it aborts; 2 seconds by default.
	FreezeTimeout time.Duration
	// CompareKeys verifies each copy against a second reading of the source, key
	// by key. It is slower than comparing the copy with what was sent, and also
	// catches writes that bypassed the guard while the slots were copied.
	CompareKeys bool
	// Progress, if set, is called after each batch and each move, one call at a
	// time. It slows the copy, but never a frozen slot.
	Progress func(Progress)
}

func (c Config) validate() error {
	for _, field := range []struct {
		name  string
		value float64
	}{
		{"Concurrency", float64(c.Concurrency)},
		{"SlotsPerMove", float64(c.SlotsPerMove)},
		{"RowsPerSecond", c.RowsPerSecond},
		{"BytesPerSecond", c.BytesPerSecond},
		{"MaxLag", float64(c.MaxLag)},
		{"CatchUpTimeout", c.CatchUpTimeout.Seconds()},
		{"FreezeTimeout", c.FreezeTimeout.Seconds()},
	} {
		if !(field.value >= 0) { // NaN too
			return fmt.Errorf("%w config: %s is %v; it must be zero or more", ErrInvalid, field.name, field.value)
		}
	}
	return nil
}

// A Mover carries out plans. It keeps no state that matters: any mover, in any
// process, can take over from any other. It is safe for concurrent use.
type Mover struct {
	topology topology.Store
	cfg      Config

	mu     sync.Mutex
	open   func(sharding.Node) (Store, error)
	stores map[sharding.Node]Store // by ID and address
}

// NewMover returns a mover for the layout in topo. It calls open when it first
// needs a node, and again if the node's address changes. It never closes a store.
func NewMover[S Store](topo topology.Store, open func(sharding.Node) (S, error), cfg Config) (*Mover, error) {
	if topo == nil || open == nil {
		return nil, fmt.Errorf("%w config: the topology store and open must not be nil", ErrInvalid)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 1)
	cfg.MaxLag = cmp.Or(cfg.MaxLag, 256)
	cfg.FreezeTimeout = cmp.Or(cfg.FreezeTimeout, 2*time.Second)
	return &Mover{
		topology: topo,
		cfg:      cfg,
		open:     func(node sharding.Node) (Store, error) { return open(node) },
		stores:   map[sharding.Node]Store{},
	}, nil
}

func (m *Mover) store(layout *sharding.Slots, id string) (Store, error) {
	node, ok := nodesByID(layout)[id]
	if !ok {
		return nil, fmt.Errorf("%w: node %q is not in the layout", ErrStalePlan, id)
	}
	key := sharding.Node{ID: node.ID, Addr: node.Addr}
	m.mu.Lock()
	defer m.mu.Unlock()
	if store, ok := m.stores[key]; ok {
		return store, nil
	}
	store, err := m.open(node)
	if err != nil {
		return nil, fmt.Errorf("migrate: opening node %q: %w", id, err)
	}
	m.stores[key] = store
	return store, nil
}

// Run moves slots until the topology's layout is plan.To. New nodes join the
// layout first, and those that the plan removes leave it last.
//
// Run begins with [Mover.Recover], so it takes over from any other mover. If it
// fails, or ctx ends, it aborts the moves it was copying and keeps those it had
// committed. To resume, run the same plan again, or plan afresh from the
// topology's layout.
func (m *Mover) Run(ctx context.Context, plan *sharding.Plan) error {
	route, err := newRoute(plan)
	if err != nil {
		return err
	}
	if err := m.Recover(ctx); err != nil {
		return err
	}
	moves, err := m.prepare(ctx, route)
	if err != nil {
		return err
	}

	meter := newMeter(m.cfg, moves)
	meter.report()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(m.cfg.Concurrency)
	for _, move := range moves {
		group.Go(func() error {
			return panics.Catch(func() error { return m.move(groupCtx, move, meter) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return m.editNodes(ctx, route.left)
}

// prepare checks the plan against the topology and the stores, adds its new
// nodes to the layout, and returns the moves that are left to make.
func (m *Mover) prepare(ctx context.Context, route route) ([]topology.Move, error) {
	doc, current, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	moves, err := route.remaining(current)
	if err != nil {
		return nil, err
	}
	joined, err := route.joined(current)
	if err != nil {
		return nil, err
	}
	if err := m.checkStores(ctx, doc.Version, current, joined, moves); err != nil {
		return nil, err
	}
	if moves, err = m.divide(joined, moves); err != nil {
		return nil, err
	}
	return moves, m.editNodes(ctx, func(layout *sharding.Slots, _ []topology.Move) (*sharding.Slots, error) {
		return route.joined(layout)
	})
}

// divide cuts each pair of nodes' move to size. Each pair gets a turn before any
// gets another, to spread the load.
func (m *Mover) divide(layout *sharding.Slots, pairs []topology.Move) ([]topology.Move, error) {
	var turns [][]topology.Move
	for _, move := range pairs {
		source, err := m.store(layout, move.From)
		if err != nil {
			return nil, err
		}
		size := m.cfg.SlotsPerMove
		if sized, ok := source.(interface{ SlotsPerMove() int }); ok && size == 0 {
			size = max(sized.SlotsPerMove(), 0)
		}
		for turn, slots := range slices.Collect(slices.Chunk(move.Slots, cmp.Or(size, 512))) {
			if turn == len(turns) {
				turns = append(turns, nil)
			}
			move.Slots = slots
			turns[turn] = append(turns[turn], move)
		}
	}
	return slices.Concat(turns...), nil
}

// editNodes saves a change of membership, if edit makes one.
func (m *Mover) editNodes(ctx context.Context, edit func(*sharding.Slots, []topology.Move) (*sharding.Slots, error)) error {
	_, _, err := m.update(ctx, func(doc *topology.Document, layout *sharding.Slots) error {
		next, err := edit(layout, doc.Moves)
		if err != nil {
			return err
		}
		if slices.Equal(next.Nodes(), layout.Nodes()) {
			return errUnchanged
		}
		doc.Layout = next
		return nil
	})
	return err
}
