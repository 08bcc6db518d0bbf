package balance

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/sharding/sharding"
)

// BoundedConfig configures a [Bounded]. The zero value works.
type BoundedConfig struct {
	// Factor is how far above the mean load a node may go: at least 1, and 1.25
	// by default. A lower factor evens load and costs cache hits.
	Factor float64
	// Health, if set, keeps requests away from nodes that are down.
	Health *Health
}

// Bounded is consistent hashing with bounded loads (Mirrokni, Thorup and
// Zadimoghaddam, 2018). A request goes to its key's owner unless that node is
// full, and then to the next in the key's replica list. Any node must be able
// to serve any key.
type Bounded struct {
	factor float64
	health *Health

	mu      sync.Mutex
	layout  sharding.Replicator
	members []*member
	byID    map[string]*member
	load    int     // of all members
	weight  float64 // of all members
	seen    *outages
	down    []*member // according to seen
}

// A member's fields are guarded by its owner's lock.
type member struct {
	owner   *Bounded
	id      string
	weight  float64
	load    int
	down    bool
	removed bool
}

// NewBounded returns a Bounded with no load. The layout is best a Ring or a
// Rendezvous, whose replica lists go through every node.
func NewBounded(layout sharding.Replicator, cfg BoundedConfig) (*Bounded, error) {
	b := &Bounded{factor: cmp.Or(cfg.Factor, 1.25), health: cfg.Health}
	if !(b.factor >= 1) || math.IsInf(b.factor, 1) {
		return nil, fmt.Errorf("%w: Factor is %v, want a number from 1 up", ErrInvalid, cfg.Factor)
	}
	if err := b.Update(layout); err != nil {
		return nil, err
	}
	return b, nil
}

// Update changes the layout. Nodes that stay keep their load. The load of a
// node that leaves stops counting, and its leases may still be released.
func (b *Bounded) Update(layout sharding.Replicator) error {
	if layout == nil {
		return errNoLayout
	}
	nodes := layout.Nodes()
	weights, err := weightsOf(nodes)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		m.removed = true
	}
	old := b.byID
	b.layout, b.members, b.byID = layout, nil, make(map[string]*member, len(nodes))
	b.load, b.weight = 0, 0
	for i, node := range nodes {
		m := cmp.Or(old[node.ID], &member{owner: b, id: node.ID})
		m.weight, m.removed = weights[i], false
		b.members, b.byID[m.id] = append(b.members, m), m
		b.load += m.load
		b.weight += m.weight
	}
	b.see(b.health.snapshot())
	return nil
}

// see notes which members are down, so that a request pays nothing for the
// outages of nodes that are not members.
func (b *Bounded) see(outages *outages) {
	b.seen, b.down = outages, nil
	for _, m := range b.members {
		if m.down = !outages.up(m.id); m.down {
			b.down = append(b.down, m)
		}
	}
}

// Acquire picks a node for key and counts the request, in one step. It never
// takes a node above ceil(Factor × mean). The mean counts this request, is taken
// over the nodes that are up, and is scaled by the node's weight.
//
// If all of key's replica list is full or down, Acquire takes the least loaded
// node. It fails, with [ErrUnavailable], only if every node is down.
func (b *Bounded) Acquire(key string) (*Lease, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if outages := b.health.snapshot(); outages != b.seen {
		b.see(outages)
	}
	m := b.pick(key)
	if m == nil {
		return nil, fmt.Errorf("%w: every node is down", ErrUnavailable)
	}
	m.load++
	b.load++
	return &Lease{node: m.id, counter: m}, nil
}

func (b *Bounded) pick(key string) *member {
	load, weight := b.load+1, b.weight
	for _, m := range b.down {
		load -= m.load
		weight -= m.weight
	}
	// load+1 <= ceil(x) just when load < x. In floating point 1.1 × 50 is a
	// little over 55, so x is shaved to keep a 56th request out.
	perWeight := b.factor * float64(load) / weight * (1 - 1e-12)
	var m *member
	if _, ok := firstReplica(b.layout, key, func(id string) bool {
		m = b.byID[id]
		return !m.down && float64(m.load) < perWeight*m.weight
	}); ok {
		return m
	}
	return b.leastLoaded()
}

func (b *Bounded) leastLoaded() *member {
	var least *member
	for _, m := range b.members {
		if !m.down && (least == nil || float64(m.load)/m.weight < float64(least.load)/least.weight) {
			least = m
		}
	}
	return least
}

func (m *member) release() {
	m.owner.mu.Lock()
	defer m.owner.mu.Unlock()
	m.load--
	if !m.removed {
		m.owner.load--
	}
}

// Load returns the number of requests in flight on a node, or 0 if it is not a member.
func (b *Bounded) Load(id string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m := b.byID[id]; m != nil {
		return m.load
	}
	return 0
}
