package balance

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sharding/sharding"
)

// BoundedConfig configures a [Bounded]. The zero value works.
type BoundedConfig struct {
	// Factor, from 1 up, makes the bound exact: no node is taken above
	// ceil(Factor × mean) requests in flight. Unless each node has dozens, that
	// turns many requests away from their owners by mere chance. Zero bounds
	// loads as a [Pool] does, at 1.25 times the mean with room for chance.
	Factor float64
	// Health, if set, keeps requests away from nodes that are down.
	Health *Health
}

// Bounded is consistent hashing with bounded loads (Mirrokni, Thorup and
// Zadimoghaddam, 2018). A request goes to its key's owner unless that node is
// full, and then to the next in the key's replica list. Any node must be able
// to serve any key.
type Bounded struct {
	loads  loads
	health *Health

	mu   sync.Mutex              // serializes changes to loads
	seen atomic.Pointer[outages] // the health that loads has been told of
}

// NewBounded returns a Bounded with no load.
func NewBounded(layout sharding.Replicator, cfg BoundedConfig) (*Bounded, error) {
	bound, err := newBound(cfg.Factor, cfg.Factor != 0)
	if err != nil {
		return nil, err
	}
	b := &Bounded{health: cfg.Health}
	b.loads.init(bound)
	if err := b.Update(layout); err != nil {
		return nil, err
	}
	return b, nil
}

// Update changes the layout. Nodes that stay at their address keep their load.
// The load of a node that leaves stops counting, and its leases may still be released.
func (b *Bounded) Update(layout sharding.Replicator) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, _, err := b.loads.setLayout(layout, b.seen.Load().spares)
	return err
}

func (o *outages) spares(m *member) bool { return o.up(m.node.ID) }

// seeHealth notes which members are down, so that a request pays nothing for
// the outages of nodes that are not members.
func (b *Bounded) seeHealth() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if outages := b.health.snapshot(); outages != b.seen.Load() {
		b.loads.setHealth(outages.spares)
		b.seen.Store(outages)
	}
}

// Acquire picks a node for key and counts the request, in one step. The mean
// that bounds a node counts this request, is taken over the nodes that are up,
// and is scaled by the node's weight.
//
// It fails, with [ErrUnavailable], only if every node that could take key is down.
func (b *Bounded) Acquire(key string) (*Lease, error) {
	if b.health.snapshot() != b.seen.Load() {
		b.seeHealth()
	}
	c, node := b.loads.acquire(b.loads.owner(key), key, nil)
	if c == nil {
		return nil, errEveryNodeDown
	}
	return &Lease{node: node.ID, counter: c}, nil
}

var errEveryNodeDown = fmt.Errorf("%w: every node is down", ErrUnavailable)

// Load returns the number of requests in flight on a node, or 0 if it is not a member.
func (b *Bounded) Load(id string) int {
	if m := b.loads.view.Load().member(id); m != nil {
		return m.inFlight()
	}
	return 0
}
