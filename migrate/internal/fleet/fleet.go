// Package fleet is a mover's access to a cluster. It opens the nodes, gives their calls
// deadlines and retries, and reads and edits the topology.
package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// Config is migrate.Config, which describes the fields, with the defaults filled in.
type Config struct {
	Concurrency                   int
	SlotsPerMove                  int
	RowsPerSecond, BytesPerSecond float64
	MaxSlowdown                   float64
	MaxStandbyLag                 time.Duration
	MaxLag                        int
	CatchUpTimeout                time.Duration
	FreezeTimeout                 time.Duration
	StandbyTimeout                time.Duration
	CallTimeout                   time.Duration
	CompareKeys                   bool
	Progress                      func(protocol.Progress)
	Events                        func(protocol.Event)
	Logger                        *slog.Logger
	Options                       []sharding.Option
}

// A Fleet is a mover's connection to the topology store and the nodes. It is safe for concurrent use.
type Fleet struct {
	Topology topology.Store
	Config   Config

	reporting sync.Mutex // held while a callback of the user's runs
	editor    editor

	open func(sharding.Node) (protocol.Store, error)
	turn *semaphore.Weighted // held by a call of open

	mu    sync.Mutex
	nodes map[sharding.Node]*opening // by ID and address
}

// New opens nothing yet.
func New(topo topology.Store, open func(sharding.Node) (protocol.Store, error), cfg Config) *Fleet {
	return &Fleet{Topology: topo, Config: cfg, open: open, turn: semaphore.NewWeighted(1), nodes: map[sharding.Node]*opening{}}
}

// opening is one call of the mover's open function, which cannot be cancelled.
type opening struct {
	done chan struct{}
	node *Node
	err  error
}

// Node opens a member's store, unless that was done already for this address.
func (fl *Fleet) Node(ctx context.Context, member sharding.Node) (*Node, error) {
	key := sharding.Node{ID: member.ID, Addr: member.Addr}
	fl.mu.Lock()
	o := fl.nodes[key]
	if o == nil {
		o = &opening{done: make(chan struct{}), err: panics.ErrGoexit}
		fl.nodes[key] = o
		go fl.connect(key, member, o)
	}
	fl.mu.Unlock()

	err := calls.Within(ctx, fl.Config.CallTimeout, func(ctx context.Context) error {
		select {
		case <-o.done:
			return o.err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return nil, cluster.Blame(member.ID, fmt.Errorf("opening: %w", err))
	}
	return o.node, nil
}

// IfOpen returns a member's node if it has been opened, and otherwise nil.
func (fl *Fleet) IfOpen(member sharding.Node) *Node {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if o := fl.nodes[sharding.Node{ID: member.ID, Addr: member.Addr}]; o != nil {
		select {
		case <-o.done:
			return o.node
		default:
		}
	}
	return nil
}

func (fl *Fleet) connect(key, member sharding.Node, o *opening) {
	defer func() {
		if o.err != nil {
			fl.mu.Lock()
			delete(fl.nodes, key)
			fl.mu.Unlock()
		}
		close(o.done)
	}()
	// Users are promised that calls of open take turns, so only a hung one is overtaken.
	_ = fl.turn.Acquire(context.Background(), 1) // it fails only when its context ends
	pass := sync.OnceFunc(func() { fl.turn.Release(1) })
	defer pass()
	defer time.AfterFunc(500*time.Millisecond, pass).Stop()

	o.err = panics.Catch(func() error {
		s, err := fl.open(member)
		if err == nil {
			o.node = fl.newNode(member, s)
		}
		return err
	})
}

// NodeOf opens the member with an ID.
func (fl *Fleet) NodeOf(ctx context.Context, c *cluster.State, id string) (*Node, error) {
	member, err := c.Member(id)
	if err != nil {
		return nil, err
	}
	return fl.Node(ctx, member)
}

// OnEach opens the members and calls fn on them, all at once.
func (fl *Fleet) OnEach(ctx context.Context, members []sharding.Node, fn func(i int, n *Node) error) error {
	err := calls.Parallel(members, func(i int, member sharding.Node) error {
		n, err := fl.Node(ctx, member)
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
