package sharding

import (
	"fmt"
	"iter"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/ring"
)

// Ring is consistent hashing with virtual nodes: a key belongs to the next
// point clockwise. A node's points depend on its own ID and weight alone, so
// nothing moves between nodes that a change leaves as they were. The order of
// the nodes is ignored.
type Ring struct {
	hasher
	align        uint // shifts the top bit of a hash to bit 63
	circle       *ring.Ring[uint32]
	virtualNodes int
	stages       []stage // nil unless some zones are rare
	members
}

const tokenCount = 1 << 32

// NewRing accepts [WithHash], [WithHashTags] and [WithVirtualNodes].
func NewRing(nodes []Node, opts ...Option) (*Ring, error) {
	s, err := hashingSettings(ringStrategy, opts, virtualNodesOption)
	if err != nil {
		return nil, err
	}
	if err := checkCount(s.virtualNodes, "virtual nodes", pointsForAnyRing); err != nil {
		return nil, err
	}
	return newRing(nodes, s.hasher(), s.virtualNodes)
}

func newRing(nodes []Node, h hasher, virtualNodes int) (*Ring, error) {
	r, total, err := newUnplacedRing(nodes, h, virtualNodes)
	if err != nil {
		return nil, err
	}
	r.place(ring.New(total, r.tokensOf(skipNone)))
	return r, nil
}

// newUnplacedRing returns a ring that has no points yet, and how many it needs.
func newUnplacedRing(nodes []Node, h hasher, virtualNodes int) (*Ring, int, error) {
	m, err := newSortedMembers(nodes)
	if err != nil {
		return nil, 0, err
	}
	r := &Ring{hasher: h, align: uint(64 - h.hash.bits), virtualNodes: virtualNodes, members: m}
	var total uint64
	for node := range m.nodes {
		total += r.pointCount(node)
	}
	if limit := min(max(pointsForAnyRing, pointsPerNode*uint64(len(nodes))), maxPoints); total > limit {
		return nil, 0, fmt.Errorf("%w: %d points, at most %d for %d nodes: lower the weights or the %d virtual nodes",
			ErrLimit, total, limit, len(nodes), virtualNodes)
	}
	return r, int(total), nil
}

func (r *Ring) place(circle *ring.Ring[uint32]) {
	r.circle = circle
	r.stages = r.newStages()
}

// pointCount is weight times virtual nodes, rounded, and at least 1.
func (r *Ring) pointCount(node int) uint64 {
	whole, fraction, n := r.weights[node]/weightScale, r.weights[node]%weightScale, uint64(r.virtualNodes)
	return max(1, whole*n+(fraction*n+weightScale/2)/weightScale)
}

// tokensOf yields each node with its tokens, less the number that it skips at their start.
func (r *Ring) tokensOf(skipped func(node int) uint64) iter.Seq2[int, []uint32] {
	// Points are as coarse as the tokens of a narrow hash, which keeps Shares exact.
	reachable := uint32(^uint64(0) << r.align >> 32)
	return func(yield func(int, []uint32) bool) {
		buffer := make([]uint32, 1024) // a heavy node is yielded in parts
		for node, id := range r.ids {
			skip := skipped(node)
			state := xxhash.Sum64String(id) + skip*hashing.Gamma
			for left := int(r.pointCount(node) - skip); left > 0; left -= len(buffer) {
				tokens := buffer[:min(left, len(buffer))]
				if state = fillTokens(tokens, state, reachable); !yield(node, tokens) {
					return
				}
			}
		}
	}
}

func skipNone(int) uint64 { return 0 }

func fillTokens(tokens []uint32, state uint64, reachable uint32) (next uint64) {
	for i := range tokens {
		state += hashing.Gamma
		tokens[i] = uint32(hashing.Mix(state)>>32) & reachable
	}
	return state
}

// Token returns the key's position on the ring, as [Move.Tokens] counts it.
func (r *Ring) Token(key string) uint32 { return uint32(r.sum(key) << (r.align & 63) >> 32) }

// Nodes returns the members in a slice that the caller may change.
func (r *Ring) Nodes() []Node { return nodesOf(r) }

// Locate returns the ID of the key's owner.
func (r *Ring) Locate(key string) string {
	if r.plainXXHash {
		return r.ids[r.circle.Owner(uint32(xxhash.Sum64String(key)>>32))]
	}
	return r.ids[r.circle.Owner(r.Token(key))]
}

func (r *Ring) owner(key string) int { return int(r.circle.Owner(r.Token(key))) }

// AppendReplicas appends up to n distinct IDs in clockwise order, except that
// no zone is used again before every other has had its turn.
func (r *Ring) AppendReplicas(dst []string, key string, n int) []string {
	if n < 1 {
		return dst
	}
	if r.stages != nil {
		return r.appendByStages(dst, r.Token(key), n)
	}
	points, i := r.circle.Points(), r.circle.Search(r.Token(key))
	if n == 3 && r.zones.single() && i+3 <= len(points) {
		// The usual request is nearly always answered by the next three points.
		if a, b, c := points[i].Node, points[i+1].Node, points[i+2].Node; a != b && a != c && b != c {
			return append(dst, r.ids[a], r.ids[b], r.ids[c])
		}
	}
	var p picker
	for p.start(&r.members, n); !p.done(); i++ {
		if i == len(points) {
			i = 0
		}
		p.offer(int(points[i].Node))
	}
	return p.finish(dst)
}

// Shares returns the exact part of the ring that each node owns, by ID.
func (r *Ring) Shares() map[string]float64 {
	shares := make(map[string]float64, len(r.ids))
	for node, tokens := range r.tokensOwned() {
		shares[r.ids[node]] = float64(tokens) / tokenCount
	}
	return shares
}

func (r *Ring) tokensOwned() []int64 {
	owned, points := make([]int64, len(r.ids)), r.circle.Points()
	previous := int64(points[len(points)-1].Token) - tokenCount
	for _, p := range points {
		owned[p.Node] += int64(p.Token) - previous
		previous = int64(p.Token)
	}
	return owned
}

// Rebalance plans the change to nodes, the whole new membership.
func (r *Ring) Rebalance(nodes []Node) (*Plan, error) {
	to, total, err := newUnplacedRing(nodes, r.hasher, r.virtualNodes)
	if err != nil {
		return nil, err
	}
	to.place(r.circleFor(to, total))
	// A service that follows its endpoints wants only To, so the rest waits until it is asked for.
	return &Plan{From: r, To: to, change: sync.OnceValue(func() change { return diffRings(r, to) })}, nil
}

// MarshalJSON saves the layout for [Unmarshal].
func (r Ring) MarshalJSON() ([]byte, error) { return r.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into r, which must not be in use yet.
func (r *Ring) UnmarshalJSON(data []byte) error { return unmarshalInto(r, data) }

// Fingerprint implements [Rebalancer].
func (r *Ring) Fingerprint() string { return r.saved().fingerprint() }

func (r *Ring) saved() savedLayout {
	s := newSavedLayout(ringStrategy, &r.members, &r.hasher)
	s.VirtualNodes = r.virtualNodes
	return s
}
