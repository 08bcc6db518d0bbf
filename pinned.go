package sharding

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/hashing"
)

// Pinned sends chosen keys to chosen nodes, and all others where its base
// layout does.
//
// A pin is not a prefix: "megacorp" does not hold "megacorp:order:7". Either
// locate each row by its tenant's ID, or give the base [WithHashTags] and write
// keys as "{megacorp}:order:7", for then a pin holds every key with its tag.
type Pinned struct {
	base Rebalancer
	pins map[string]int // key to node
	tags bool
	// members has the base's nodes, in its order, and then the dedicated ones.
	members
	shared int // how many are the base's
}

// NewPinned returns base with no pins, or base itself if it is a *Pinned. A nil
// or zero base gives the zero Pinned, which is no more usable.
func NewPinned(base Rebalancer) *Pinned {
	if isBlank(base) {
		return new(Pinned)
	}
	if p, ok := base.(*Pinned); ok {
		return p
	}
	p, _ := newPinned(base, nil, nil) // valid, as base is
	return p
}

// NewPinnedFrom returns base with pins, from key to node ID. The dedicated nodes
// are not members of base, and take only the keys pinned to them. Keys that
// share a hash tag must agree on the node.
func NewPinnedFrom(base Rebalancer, dedicated []Node, pins map[string]string) (*Pinned, error) {
	if err := checkBase(base); err != nil {
		return nil, err
	}
	p, err := newPinned(base, dedicated, nil)
	if err != nil {
		return nil, err
	}
	return p.PinAll(pins)
}

func checkBase(base Rebalancer) error {
	if isBlank(base) {
		return errBlankLayout(ErrIncompatible)
	}
	if unpinned(base) != base {
		return fmt.Errorf("%w: %T cannot be a base", ErrIncompatible, base)
	}
	return nil
}

func newPinned(base Rebalancer, dedicated []Node, pins map[string]string) (*Pinned, error) {
	shared := base.Nodes()
	m, err := newMembers(append(shared, slices.SortedFunc(slices.Values(dedicated), compareIDs)...))
	if err != nil {
		return nil, err
	}
	h := base.keyHasher()
	p := &Pinned{base: base, pins: make(map[string]int, len(pins)), tags: h != nil && h.tags, members: m, shared: len(shared)}
	for _, key := range slices.Sorted(maps.Keys(pins)) {
		if !m.has(pins[key]) {
			return nil, fmt.Errorf("%w: %.80q is pinned to %q, which is not among the nodes", ErrPinned, key, pins[key])
		}
		p.pins[key] = m.indexOf[pins[key]]
	}
	return p, nil
}

func unpinned(layout Rebalancer) Rebalancer {
	if p, ok := layout.(*Pinned); ok {
		return p.base
	}
	return layout
}

func (p *Pinned) pinKey(key string) string {
	if p.tags {
		return hashing.Tag(key)
	}
	return key
}

func (p *Pinned) keyHasher() *hasher { return p.base.keyHasher() }

func (p *Pinned) dedicated() []Node { return slices.Clip(p.nodes[p.shared:]) }

// Nodes returns the members in a slice that the caller may change.
func (p *Pinned) Nodes() []Node { return nodesOf(p) }

// Locate returns the ID of the key's owner.
func (p *Pinned) Locate(key string) string { return p.ids[p.owner(key)] }

func (p *Pinned) owner(key string) int {
	if node, pinned := p.pins[p.pinKey(key)]; pinned {
		return node
	}
	return p.base.owner(key)
}

// AppendReplicas appends the base's replicas, or just the owner if the base is
// not a [Replicator]. A pinned key's node leads in place of the first replica
// from its own zone, or else of the last.
func (p *Pinned) AppendReplicas(dst []string, key string, n int) []string {
	if n < 1 {
		return dst
	}
	base, ok := p.base.(Replicator)
	if !ok {
		return append(dst, p.Locate(key))
	}
	start := len(dst)
	dst = base.AppendReplicas(dst, key, n)
	if node, pinned := p.pins[p.pinKey(key)]; pinned {
		p.lead(node, dst[start:])
	}
	return dst
}

// lead puts node in front, keeping the replicas distinct and their zones as varied.
func (p *Pinned) lead(node int, replicas []string) {
	displaced := slices.IndexFunc(replicas, func(id string) bool { return p.zones.of[p.indexOf[id]] == p.zones.of[node] })
	if displaced < 0 {
		displaced = len(replicas) - 1
	}
	if itself := slices.Index(replicas, p.ids[node]); itself >= 0 {
		replicas[itself] = replicas[displaced]
	}
	copy(replicas[1:], replicas[:displaced])
	replicas[0] = p.ids[node]
}

// Base returns the layout of the keys that are not pinned. It lacks the dedicated nodes.
func (p *Pinned) Base() Rebalancer { return p.base }

// WithBase keeps the pins over another base, such as an edited [Pinned.Base].
func (p *Pinned) WithBase(base Rebalancer) (*Pinned, error) {
	if err := checkBase(base); err != nil {
		return nil, err
	}
	next, err := newPinned(base, p.dedicated(), maps.Collect(p.Pins()))
	if err == nil && next.tags != p.tags {
		return nil, fmt.Errorf("%w: only one of the bases uses hash tags, so the pins would hold other keys", ErrIncompatible)
	}
	return next, err
}

// Pins yields each pinned key, in order, with its node's ID.
func (p *Pinned) Pins() iter.Seq2[string, string] {
	return func(yield func(key, id string) bool) {
		for _, key := range slices.Sorted(maps.Keys(p.pins)) {
			if !yield(key, p.ids[p.pins[key]]) {
				return
			}
		}
	}
}

// PinOf returns the pin that holds key, as [Pinned.Pins] spells it: the key
// itself, or its hash tag where the base uses tags.
func (p *Pinned) PinOf(key string) (pin string, ok bool) {
	pin = p.pinKey(key)
	if _, ok = p.pins[pin]; !ok {
		return "", false
	}
	return pin, true
}

// Pin sends key to a member, in place of any earlier pin. No other key moves.
// Each call copies the pins, so give many at once to [Pinned.PinAll].
func (p *Pinned) Pin(key, id string) (*Pinned, error) { return p.PinAll(map[string]string{key: id}) }

// PinAll is [Pinned.Pin] for each key and member's ID in pins. Keys that share
// a hash tag must agree on the node.
func (p *Pinned) PinAll(pins map[string]string) (*Pinned, error) {
	added := make(map[string]int, len(pins))
	for _, key := range slices.Sorted(maps.Keys(pins)) {
		node, err := p.find(pins[key])
		if err != nil {
			return nil, fmt.Errorf("%w (the pin of %.80q)", err, key)
		}
		tag := p.pinKey(key)
		if other, repeated := added[tag]; repeated && other != node {
			return nil, fmt.Errorf("%w: the tag %.80q is pinned to both %q and %q", ErrPinned, tag, p.ids[other], p.ids[node])
		}
		added[tag] = node
	}
	next := *p
	next.pins = maps.Clone(p.pins)
	maps.Copy(next.pins, added)
	return &next, nil
}

// Dedicate pins key to a node that takes only the keys pinned to it. A new
// node joins without moving any other key; a node of the base is rebalanced
// out of it. A member that is given by its ID alone keeps its other fields.
// [Diff] of the layouts before and after says what to move.
func (p *Pinned) Dedicate(key string, node Node) (*Pinned, error) {
	if isBlank(p) {
		return nil, errBlankLayout(ErrNoNodes)
	}
	if member, ok := p.indexOf[node.ID]; ok && node == (Node{ID: node.ID}) {
		node = p.nodes[member]
	}
	isNode := func(other Node) bool { return other.ID == node.ID }
	pins := maps.Collect(p.Pins())
	pins[p.pinKey(key)] = node.ID
	base := p.base
	if rest := slices.DeleteFunc(base.Nodes(), isNode); len(rest) < p.shared {
		plan, err := base.Rebalance(rest)
		if err != nil {
			return nil, fmt.Errorf("%w (with %q dedicated)", err, node.ID)
		}
		base = plan.To
	}
	return newPinned(base, append(slices.DeleteFunc(slices.Clone(p.dedicated()), isNode), node), pins)
}

// Unpin returns key to the base. A dedicated node that is left with no pin
// stays idle until the next Rebalance, which treats it as any other node.
func (p *Pinned) Unpin(key string) (*Pinned, error) {
	key = p.pinKey(key)
	if _, pinned := p.pins[key]; !pinned {
		return nil, fmt.Errorf("%w: %.80q is not pinned", ErrPinned, key)
	}
	next := *p
	next.pins = maps.Clone(p.pins)
	delete(next.pins, key)
	return &next, nil
}

// Rebalance keeps the pins, and rebalances the base over the nodes that are
// not dedicated. The nodes are the whole new membership, dedicated ones
// included: leaving out one with a pin fails with [ErrPinned].
func (p *Pinned) Rebalance(nodes []Node) (*Plan, error) {
	reserved := map[string]bool{}
	for _, node := range p.pins {
		reserved[p.ids[node]] = node >= p.shared
	}
	var shared, dedicated []Node
	for _, node := range nodes {
		if reserved[node.ID] {
			dedicated = append(dedicated, node)
		} else {
			shared = append(shared, node)
		}
	}
	plan, err := p.base.Rebalance(shared)
	if err != nil {
		return nil, err
	}
	to, err := newPinned(plan.To, dedicated, maps.Collect(p.Pins()))
	if err != nil {
		return nil, err
	}
	return Diff(p, to)
}

// MarshalJSON saves the layout, pins included, for [Unmarshal].
func (p Pinned) MarshalJSON() ([]byte, error) { return p.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into p, which must not be in use yet.
func (p *Pinned) UnmarshalJSON(data []byte) error { return unmarshalInto(p, data) }

// Fingerprint implements [Rebalancer].
func (p *Pinned) Fingerprint() string { return p.saved().fingerprint() }
