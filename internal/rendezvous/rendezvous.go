package rendezvous

import (
	"iter"
	"slices"
	"sync"

	"github.com/sharding/sharding/internal/hashing"
)

// lanes is the number of nodes that the vector kernel scores at once.
const lanes = 8

// A block holds the halves of the seeds of consecutive nodes.
type block struct{ low, high [lanes]uint32 }

// A class is the nodes of one weight. They compete on score alone, so only
// their winner needs a logarithm.
type class struct {
	weight uint64
	nodes  []int   // ascending
	blocks []block // spare lanes repeat their block's first node, which wins the tie
}

// A Field is a set of competing nodes, known by index.
type Field struct {
	classes []class
	size    int
}

// New returns the field of the nodes with these seeds and positive weights.
func New(seeds, weights []uint64) *Field {
	f := &Field{size: len(seeds)}
	byWeight := map[uint64]int{}
	for node, weight := range weights {
		if _, ok := byWeight[weight]; !ok {
			byWeight[weight] = len(f.classes)
			f.classes = append(f.classes, class{weight: weight})
		}
		f.classes[byWeight[weight]].add(node, seeds[node])
	}
	return f
}

func (c *class) add(node int, seed uint64) {
	lane, end := len(c.nodes)%lanes, len(c.nodes)%lanes+1
	if lane == 0 {
		c.blocks = append(c.blocks, block{})
		end = lanes
	}
	for b := &c.blocks[len(c.blocks)-1]; lane < end; lane++ {
		b.low[lane], b.high[lane] = uint32(seed), uint32(seed>>32)
	}
	c.nodes = append(c.nodes, node)
}

// Winner returns the node that owns hash.
func (f *Field) Winner(hash uint64) int {
	key := hashing.Mix(hash)
	if len(f.classes) == 1 {
		member, _ := f.classes[0].highest(key)
		return member
	}
	var best bid
	for i := range f.classes {
		c := &f.classes[i]
		member, score := c.highest(key)
		if b := c.bid(member, score); i == 0 || b.beats(best) {
			best = b
		}
	}
	return best.node
}

// WinnerAmong returns the node that would own hash if only the eligible nodes
// competed. There must be one.
func (f *Field) WinnerAmong(hash uint64, eligible func(node int) bool) int {
	key := hashing.Mix(hash)
	best := bid{node: -1}
	for i := range f.classes {
		c := &f.classes[i]
		member, highest := -1, int64(-1)
		for m, node := range c.nodes {
			if s := int64(c.score(key, m)); s > highest && eligible(node) {
				member, highest = m, s
			}
		}
		if member < 0 {
			continue
		}
		if b := c.bid(member, uint32(highest)); best.node < 0 || b.beats(best) {
			best = b
		}
	}
	return best.node
}

var bidLists = sync.Pool{New: func() any { return new([]bid) }}

// Ranking yields every node, from the one that owns hash to the last in line.
func (f *Field) Ranking(hash uint64) iter.Seq[int] {
	return func(yield func(node int) bool) {
		bids := bidLists.Get().(*[]bid)
		if cap(*bids) < f.size {
			*bids = make([]bid, 0, f.size)
		}
		for _, b := range f.sortedBids(hashing.Mix(hash), *bids) {
			if !yield(b.node) {
				break
			}
		}
		bidLists.Put(bids)
	}
}

func (f *Field) sortedBids(key uint64, bids []bid) []bid {
	for i := range f.classes {
		c := &f.classes[i]
		for member := range c.nodes {
			bids = append(bids, c.bid(member, c.score(key, member)))
		}
	}
	slices.SortFunc(bids, func(a, b bid) int {
		switch {
		case a.beats(b):
			return -1
		case b.beats(a):
			return 1
		}
		return 0
	})
	return bids
}

func (c *class) score(key uint64, member int) uint32 {
	b, lane := &c.blocks[uint(member)/lanes], uint(member)%lanes
	return score(key, b.low[lane], b.high[lane])
}

func (c *class) bid(member int, score uint32) bid {
	return bid{node: c.nodes[member], cost: cost(score), weight: c.weight}
}

// highestPortable returns the first member with the highest score, and that score.
func (c *class) highestPortable(key uint64) (member int, score uint32) {
	// One maximum over score and inverted index together needs no branch.
	var best uint64
	for m := range c.nodes {
		best = max(best, uint64(c.score(key, m))<<32|uint64(^uint32(m)))
	}
	return int(^uint32(best)), uint32(best >> 32)
}
