// Package ring finds the next point clockwise from a token in constant time.
package ring

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// A Token is a position on the ring.
type Token interface{ uint32 | uint64 }

// A Point gives Node the tokens after the previous point, up to and including Token.
type Point[T Token] struct {
	Token T
	Node  uint32
}

// window is how many points Search compares without a branch.
const window = 4

// A Ring is a sorted list of points, indexed by the top bits of their tokens.
type Ring[T Token] struct {
	// points ends with window sentinels, which stop a search and stand for the
	// wrap to the first point.
	points []Point[T]
	starts []uint32 // starts[b] is the first point in bucket b or later
	shift  uint     // a token's bucket is token >> shift
}

// New returns a ring of count points, at least one. It walks points twice, to
// sort them without a second copy. Of equal tokens the lower Node is first.
func New[T Token](count int, points iter.Seq[Point[T]]) *Ring[T] {
	bucketBits := bits.Len(uint(count+count/2)) - 1
	bucketBits = max(bucketBits, 1)
	r := &Ring[T]{
		points: make([]Point[T], count+window),
		starts: make([]uint32, 1<<bucketBits+1),
		shift:  uint(bits.Len64(uint64(^T(0))) - bucketBits),
	}
	for p := range points {
		r.starts[r.bucket(p.Token)]++
	}
	var total, fullest uint32
	for b, size := range r.starts {
		total += size
		fullest = max(fullest, size)
		r.starts[b] = total
	}
	for p := range points {
		start := &r.starts[r.bucket(p.Token)]
		*start--
		r.points[*start] = p
	}
	sortWithinBuckets(r.Points(), fullest)
	for i := range window {
		r.points[count+i] = Point[T]{Token: ^T(0), Node: r.points[0].Node}
	}
	return r
}

func sortWithinBuckets[T Token](points []Point[T], fullest uint32) {
	// Insertion is several times faster, but quadratic in a bucket's size.
	if fullest > 32 {
		slices.SortFunc(points, func(a, b Point[T]) int {
			return cmp.Or(cmp.Compare(a.Token, b.Token), cmp.Compare(a.Node, b.Node))
		})
		return
	}
	for i, p := range points {
		for ; i > 0 && (p.Token < points[i-1].Token || p.Token == points[i-1].Token && p.Node < points[i-1].Node); i-- {
			points[i] = points[i-1]
		}
		points[i] = p
	}
}

// The mask spares the compiler's check for an oversized shift.
func (r *Ring[T]) bucket(token T) uint64 { return uint64(token) >> (r.shift & 63) }

// Points returns the points in order. The caller must not change them.
func (r *Ring[T]) Points() []Point[T] { return r.points[:len(r.points)-window] }

// Owner returns the node of the first point at or after token, wrapping around.
func (r *Ring[T]) Owner(token T) uint32 { return r.points[r.successor(token)].Node }

// Search returns the index of the first point at or after token, wrapping around.
func (r *Ring[T]) Search(token T) int {
	if i := r.successor(token); i < len(r.points)-window {
		return i
	}
	return 0
}

func (r *Ring[T]) successor(token T) int {
	start := int(r.starts[r.bucket(token)])
	near := r.points[start : start+window]
	if near[window-1].Token < token {
		return r.searchBucket(token)
	}
	return start + below(near[0].Token, token) + below(near[1].Token, token) + below(near[2].Token, token)
}

// searchBucket keeps lookups logarithmic when tokens crowd together.
func (r *Ring[T]) searchBucket(token T) int {
	b := r.bucket(token)
	low, high := int(r.starts[b])+window, int(r.starts[b+1])
	for low < high {
		if mid := (low + high) / 2; r.points[mid].Token < token {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low
}

// below compiles to a flag read, so it cannot be mispredicted.
func below[T Token](a, b T) int {
	if a < b {
		return 1
	}
	return 0
}
