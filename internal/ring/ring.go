// Package ring finds the next point clockwise from a token in constant time.
//
// The ring is cut into equal cells. Each holds its next few points in brief,
// so that nearly every lookup reads one cell and takes no hard branch.
package ring

import (
	"iter"
	"math/bits"
	"slices"
	"sort"
)

// A Token is a position on the ring.
type Token interface{ uint32 | uint64 }

// A Point gives Node the tokens after the previous point, up to and including Token.
type Point[T Token] struct {
	Token T
	Node  uint32 // below 65,536
}

// A Ring is a sorted list of points with an index.
type Ring[T Token] struct {
	cells  []cell
	points []Point[T]
}

// A cell describes the first points at or after its start, one in each lane.
type cell struct {
	// offsets packs how far into the cell each point lies, at most maxOffset,
	// under a guard bit that absorbs the borrow of a subtraction.
	offsets uint64
	nodes   [lanes]uint16
	first   uint32 // the index of the point in lane 0
}

const (
	lanes     = 6
	laneBits  = 10
	guard     = 1 << (laneBits - 1)
	maxOffset = guard - 1
	everyLane = (1<<(lanes*laneBits) - 1) / (1<<laneBits - 1)
)

// New returns a ring of count points, at least one. tokens yields each node's
// tokens, whole or in parts, and may reuse its slice.
// It is walked twice, to sort them without a second copy. Of equal tokens the
// lower Node is first.
func New[T Token](count int, tokens iter.Seq2[int, []T]) *Ring[T] {
	return indexed(Sorted(count, tokens))
}

// cellsFor gives 3.2 points a cell, at which 97% of lookups need nothing else.
func cellsFor(points int) int { return points*5/16 + 1 }

func indexed[T Token](points []Point[T]) *Ring[T] {
	r := &Ring[T]{cells: make([]cell, cellsFor(len(points))), points: points}
	for _, p := range r.points {
		r.cells[r.position(p.Token)>>32].first++ // for now, the points in the cell
	}
	first := 0
	for i := range r.cells {
		size := int(r.cells[i].first)
		r.describe(i, first)
		first += size
	}
	return r
}

func (r *Ring[T]) describe(i, first int) {
	c, next := &r.cells[i], r.points[first:]
	if len(next) < lanes {
		// Tokens past the last point wrap around to the first.
		padded := slices.Repeat([]Point[T]{{Token: ^T(0), Node: r.points[0].Node}}, lanes)
		copy(padded, next)
		next = padded
	}
	cells, start, p := uint64(len(r.cells)), uint64(i)<<32, (*[lanes]Point[T])(next)
	offset := func(lane int) uint64 {
		c.nodes[lane] = uint16(p[lane].Node)
		return min((top32(p[lane].Token)*cells-start)>>(33-laneBits), maxOffset) << (lane * laneBits)
	}
	c.offsets = offset(0) | offset(1) | offset(2) | offset(3) | offset(4) | offset(5) | guard*everyLane
	c.first = uint32(first)
}

func top32[T Token](token T) uint64 { return uint64(token) >> (bits.Len64(uint64(^T(0))) - 32) }

// position measures a token in cells, with 32 fractional bits.
func (r *Ring[T]) position(token T) uint64 { return top32(token) * uint64(len(r.cells)) }

// find compares a position with all lanes at once, and returns the first lane
// beyond it. It is unsure if there is none, or if the offsets are equal.
func (c *cell) find(position uint64) (lane uint, sure bool) {
	ahead := c.offsets - uint64(uint32(position)>>(33-laneBits))*everyLane
	// With no guard left, this settles on the last lane, which is then unsure.
	shift := uint32(bits.TrailingZeros64(ahead&(guard*everyLane)|1<<(lanes*laneBits-1))) - (laneBits - 1)
	// The product is shift/laneBits for these few values, without a division.
	return uint(shift * (256/laneBits + 1) >> 8), ahead>>(shift&63)&(2*guard-1) > guard
}

// Points returns the points in order. The caller must not change them.
func (r *Ring[T]) Points() []Point[T] { return r.points }

// Owner returns the node of the first point at or after token, wrapping around.
func (r *Ring[T]) Owner(token T) uint32 {
	position := r.position(token)
	c := &r.cells[position>>32]
	if lane, sure := c.find(position); sure {
		return uint32(c.nodes[lane])
	}
	return r.points[r.searchCell(int(position>>32), token)].Node
}

// ReplaceByOwners turns each token into its Owner, without a call for each.
func (r *Ring[T]) ReplaceByOwners(tokens []T) {
	cells := r.cells
	for i, token := range tokens {
		position := top32(token) * uint64(len(cells))
		c := &cells[position>>32]
		if lane, sure := c.find(position); sure {
			tokens[i] = T(c.nodes[lane])
		} else {
			tokens[i] = T(r.points[r.searchCell(int(position>>32), token)].Node)
		}
	}
}

// Search returns the index of the first point at or after token, wrapping around.
func (r *Ring[T]) Search(token T) int {
	position := r.position(token)
	c := &r.cells[position>>32]
	if lane, sure := c.find(position); sure && uint(c.first)+lane < uint(len(r.points)) {
		return int(uint(c.first) + lane)
	}
	return r.searchCell(int(position>>32), token)
}

// searchCell is exact, and logarithmic however the tokens crowd together.
func (r *Ring[T]) searchCell(i int, token T) int {
	first, end := int(r.cells[i].first), len(r.points)
	if i+1 < len(r.cells) {
		end = int(r.cells[i+1].first)
	}
	within := r.points[first:end]
	found := first + sort.Search(len(within), func(j int) bool { return within[j].Token >= token })
	if found == len(r.points) {
		return 0
	}
	return found
}
