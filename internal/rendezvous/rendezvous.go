package rendezvous

import "github.com/sharding/sharding/internal/hashing"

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

// A Scorer ranks a set of nodes, known by index.
type Scorer struct {
	seeds, weights []uint64
	classes        []class // nil if there are too many to ask each for its winner
	bounds
}

// New returns the scorer of the nodes with these seeds, positive weights and
// zones, which are numbered from 0. It keeps the first two slices.
func New(seeds, weights []uint64, zones []uint16) *Scorer {
	return &Scorer{seeds: seeds, weights: weights, classes: fewClasses(seeds, weights), bounds: newBounds(seeds, weights, zones)}
}

// fewClasses returns nil if a [Search] would find the winner sooner.
func fewClasses(seeds, weights []uint64) []class {
	var classes []class
	byWeight := map[uint64]int{}
	for node, weight := range weights {
		if _, ok := byWeight[weight]; !ok {
			if len(classes) == maxClasses(len(seeds)) {
				return nil
			}
			byWeight[weight] = len(classes)
			classes = append(classes, class{weight: weight})
		}
		classes[byWeight[weight]].add(node, seeds[node])
	}
	return classes
}

// maxClasses is about where asking each class for its winner takes as long as a [Search].
func maxClasses(nodes int) int {
	if vectorized {
		return 2 + nodes/100
	}
	return 8 + nodes/40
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
func (f *Scorer) Winner(hash uint64) int {
	key := hashing.Mix(hash)
	if len(f.classes) == 1 {
		member, _ := f.classes[0].highest(key)
		return member
	}
	if f.classes == nil {
		s := f.Search(hash)
		return s.Next(nil)
	}
	var best candidate
	for i := range f.classes {
		c := &f.classes[i]
		member, score := c.highest(key)
		if b := c.candidate(member, score); i == 0 || b.beats(best) {
			best = b
		}
	}
	return best.node
}

func (f *Scorer) candidate(key uint64, node int) candidate {
	seed := f.seeds[node]
	return candidate{node: node, cost: cost(score(key, uint32(seed), uint32(seed>>32))), weight: f.weights[node]}
}

func (c *class) score(key uint64, member int) uint32 {
	b, lane := &c.blocks[uint(member)/lanes], uint(member)%lanes
	return score(key, b.low[lane], b.high[lane])
}

func (c *class) candidate(member int, score uint32) candidate {
	return candidate{node: c.nodes[member], cost: cost(score), weight: c.weight}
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
