package balance

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
)

// PoolConfig configures a [Pool]. The zero value works, and places keys as
// [sharding.NewRing] does.
type PoolConfig struct {
	// Layout builds the layout of each list of nodes.
	Layout func([]sharding.Node) (sharding.Partitioner, error)
	// Factor is how far above the mean load a node may go before calls pass it by:
	// at least 1, and 1.25 by default. Room for chance is added, so that even keys
	// stay with their owners. With math.Inf(1), load moves no call.
	Factor float64
	// Failures is how many calls in a row must fail to eject a node, 5 by default.
	// One failure to connect is always enough.
	Failures int
	// Cooldown is the time before an ejected node is given a trial call, 1 second
	// by default. It doubles after each trial that fails, up to 8 times as long.
	Cooldown time.Duration
	// OnEvent hears of each event, on the goroutine that caused it, which may be
	// in the middle of a call. It must be safe for concurrent use.
	OnEvent func(Event)
	// Logger, if set, is told of the same events.
	Logger *slog.Logger
}

// A Pool sends each call to the node that owns its key, unless that node is
// failing or has more than its share of the load. Any node must be able to
// serve any key.
type Pool struct {
	loads  loads
	cfg    PoolConfig
	born   time.Time // the origin of trial times
	closed atomic.Bool
	stop   func() // ends the source, if there is one, and waits for it

	mu sync.Mutex // serializes changes of layout and of health
}

// NewPool returns a pool of nodes, all of them up. To take the nodes from DNS
// or a topology, use [Follow].
func NewPool(nodes []sharding.Node, cfg PoolConfig) (*Pool, error) {
	p, err := newPool(cfg)
	if err != nil {
		return nil, err
	}
	if err := p.Update(nodes); err != nil {
		return nil, err
	}
	return p, nil
}

func newPool(cfg PoolConfig) (*Pool, error) {
	bound, err := newBound(cfg.Factor, false)
	switch {
	case err != nil:
		return nil, err
	case cfg.Failures < 0:
		return nil, fmt.Errorf("%w: Failures is %d", ErrInvalid, cfg.Failures)
	case cfg.Cooldown < 0 || cfg.Cooldown > maxCooldown:
		return nil, fmt.Errorf("%w: Cooldown is %v, outside 0 to %v", ErrInvalid, cfg.Cooldown, maxCooldown)
	}
	if cfg.Layout == nil {
		cfg.Layout = func(nodes []sharding.Node) (sharding.Partitioner, error) { return sharding.NewRing(nodes) }
	}
	cfg.Failures, cfg.Cooldown = cmp.Or(cfg.Failures, 5), cmp.Or(cfg.Cooldown, time.Second)
	p := &Pool{cfg: cfg, born: time.Now(), stop: func() {}}
	p.loads.init(bound)
	return p, nil
}

// Update replaces the list of nodes. A node whose ID and Addr stay the same
// keeps its load and health, and calls in flight go on. If the list is empty or
// invalid, nothing changes.
func (p *Pool) Update(nodes []sharding.Node) error {
	if _, err := weightsOf(nodes); err != nil {
		return err
	}
	layout, err := p.cfg.Layout(slices.Clone(nodes))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return p.setLayout(layout)
}

func (p *Pool) setLayout(layout sharding.Partitioner) (err error) {
	p.change(func() (events []Event) {
		if p.closed.Load() {
			err = ErrClosed
			return nil
		}
		var joined, left []*member
		joined, left, err = p.loads.setLayout(layout, (*member).up)
		for _, m := range left {
			events = append(events, Event{Kind: EventLeft, Node: *m.node})
		}
		for _, m := range joined {
			events = append(events, Event{Kind: EventJoined, Node: *m.node})
		}
		return events
	})
	return err
}

// change runs edit under the lock and reports its events afterwards, so that
// OnEvent may use the pool.
func (p *Pool) change(edit func() []Event) {
	events := func() []Event {
		p.mu.Lock()
		defer p.mu.Unlock()
		return edit()
	}()
	for _, e := range events {
		p.emit(e)
	}
}

// A NodeStatus is the state of one node of a [Pool].
type NodeStatus struct {
	Node     sharding.Node
	Up       bool // neither ejected nor marked down
	InFlight int
}

// Status returns the state of each node, in the layout's order.
func (p *Pool) Status() []NodeStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	members := p.loads.view.Load().members
	status := make([]NodeStatus, len(members))
	for i, m := range members {
		status[i] = NodeStatus{Node: *m.node, Up: m.up(), InFlight: m.inFlight()}
	}
	return status
}

// Close stops following the pool's source. Calls in flight go on; later calls
// and updates fail with [ErrClosed]. It must not be called from OnEvent.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.stop()
}
