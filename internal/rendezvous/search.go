package rendezvous

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/sharding/sharding/internal/hashing"
)

// bounds puts a lower bound on every node's cost per weight, with no logarithm.
// The bounds are floats, but they only choose which exact costs to work out, so
// rounding cannot change a result.
//
// A tagged bound is the bits of a bound with its lowest ones replaced by the
// node's index. Tagged bounds are distinct, and ordered as integers.
type bounds struct {
	blocks   []boundBlock
	nodeMask uint32   // the bits of a tagged bound that hold the index
	zoneBits []uint32 // by zone
	// reach times a bound is more than that bound's score can be below the highest.
	reach float64
}

type boundBlock struct {
	block
	scale   [lanes]float32
	zoneBit [lanes]uint32 // 0 in a spare lane
}

const (
	// lightZones is the bit that zones share once the heavier have taken the rest.
	lightZones = 1 << 31
	// noBound and above is what lowestTwo returns for want of a node.
	noBound = 1 << 31
)

func newBounds(seeds, weights []uint64, zones []uint16) bounds {
	b := bounds{
		blocks:   make([]boundBlock, (len(seeds)+lanes-1)/lanes),
		nodeMask: 1<<bits.Len(uint(len(seeds)-1)) - 1,
		zoneBits: zoneBits(weights, zones),
		reach:    (1 + 0x1p-18) * 0x1p-31 / float64(boundScale(slices.Max(weights))),
	}
	for node, seed := range seeds {
		block, lane := &b.blocks[node/lanes], node%lanes
		block.low[lane], block.high[lane] = uint32(seed), uint32(seed>>32)
		block.scale[lane], block.zoneBit[lane] = boundScale(weights[node]), b.zoneBits[zones[node]]
	}
	return b
}

func zoneBits(weights []uint64, zones []uint16) []uint32 {
	totals := make([]float64, int(slices.Max(zones))+1)
	heaviestFirst := make([]uint16, len(totals))
	for node, zone := range zones {
		totals[zone] += float64(weights[node])
		heaviestFirst[zone] = zone
	}
	slices.SortFunc(heaviestFirst, func(a, b uint16) int { return cmp.Compare(totals[b], totals[a]) })
	zoneBits := make([]uint32, len(totals))
	for rank, zone := range heaviestFirst {
		zoneBits[zone] = 1 << min(rank, 31)
	}
	return zoneBits
}

// bound is below cost(score) / weight. With t = 1 - (score+1)/2^32, the cost is
// at least -log2(1-t), as it follows chords of that convex curve, and that is
// at least (t + t*t/2) / ln 2.
func bound(score uint32, scale float32) float32 {
	t := float32(int32(^score >> 1)) // times 2^31
	return t * scale * (t + 1<<32)
}

// boundScale turns bound's units into those of cost, less a margin for rounding.
func boundScale(weight uint64) float32 {
	return float32(0x1p-15 / math.Ln2 * (1 - 0x1p-18) / float64(weight))
}

// lowestTwoPortable returns how far above floor the two lowest tagged bounds
// are, among those at or above it whose zone's bit is in open.
func (b *bounds) lowestTwoPortable(key uint64, floor, open uint32) (first, second uint32) {
	first, second = noBound, noBound
	var least uint32 // no lower score can give one of the two, even to the heaviest node
	for i := range b.blocks {
		block := &b.blocks[i]
		for lane := range lanes {
			s := score(key, block.low[lane], block.high[lane])
			if s < least || block.zoneBit[lane]&open == 0 {
				continue
			}
			// A bound below the floor wraps around, past noBound.
			above := math.Float32bits(bound(s, block.scale[lane]))&^b.nodeMask + uint32(i*lanes+lane) - floor
			if first, second = min(first, above), min(second, max(first, above)); second < noBound {
				least = b.leastScore(floor + second)
			}
		}
	}
	return first, second
}

// leastScore returns a score below which every node's tagged bound is above this one.
func (b *bounds) leastScore(tagged uint32) uint32 {
	if shortfall := float64(math.Float32frombits(tagged|b.nodeMask))*b.reach + 2; shortfall < math.MaxUint32 {
		return ^uint32(int64(shortfall))
	}
	return 0
}

// A Search takes the nodes in one key's order of preference.
type Search struct {
	scorer *Scorer
	key    uint64
	floor  uint32 // the nodes with a lower tagged bound are taken or ineligible
	open   uint32 // the bits of the zones that are not skipped
}

// Search starts at the node that owns hash.
func (f *Scorer) Search(hash uint64) Search {
	return Search{scorer: f, key: hashing.Mix(hash), open: math.MaxUint32}
}

// Next returns the best eligible node, of which there must be one. A node that
// was once returned or ineligible must be ineligible from then on. A nil
// eligible admits all, and so serves only the first call.
func (s *Search) Next(eligible func(node int) bool) int {
	f, best := s.scorer, candidate{node: -1}
	var lowest uint32 // the tagged bound of the first eligible node
	for floor := s.floor; ; {
		first, second := f.lowestTwo(s.key, floor, s.open)
		node, rest := int((floor+first)&f.nodeMask), floor+second
		if eligible == nil || eligible(node) {
			if b := f.candidate(s.key, node); best.node < 0 {
				best, lowest, s.floor = b, floor+first, rest
			} else if b.beats(best) {
				best, s.floor = b, lowest // that node is still to be taken
			}
		}
		// The first pass nearly always shows that the rest cannot win.
		restBound := float64(math.Float32frombits(rest &^ f.nodeMask))
		if second >= noBound || best.node >= 0 && float64(int64(best.cost)) < restBound*float64(int64(best.weight)) {
			return best.node
		}
		floor = rest
	}
}

// SkipZone spares later calls of Next the nodes of a zone, which are all ineligible.
func (s *Search) SkipZone(zone uint16) { s.open &^= s.scorer.zoneBits[zone] &^ lightZones }
