// Package boundary finds which of a sorted list of boundaries a key follows.
package boundary

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/sharding/sharding/internal/hashing"
)

// An Index compares integers in place of strings: the eight bytes that follow
// the prefix which all the boundaries share.
type Index struct {
	boundaries []string
	prefix     string
	// words is padded with maximal values to a power of two, and always has
	// some padding, so that a search needs no special last step.
	words []uint64
	// nested has, at the first of many boundaries with one word, an index of those.
	// Keys such as "acme/customers/7" and "globex/customers/7" need it.
	nested []*Index
}

const (
	minNested = 4 // boundaries
	maxDepth  = 8
)

// New indexes boundaries, which must be strictly ascending. It keeps the slice.
func New(boundaries []string) Index { return newIndex(boundaries, maxDepth) }

func newIndex(boundaries []string, depth int) Index {
	x := Index{boundaries: boundaries}
	if len(boundaries) > 0 {
		x.prefix = commonPrefix(boundaries[0], boundaries[len(boundaries)-1])
	}
	x.words = slices.Repeat([]uint64{^uint64(0)}, 1<<bits.Len(uint(len(boundaries))))
	for i, b := range boundaries {
		x.words[i] = wordAt(b, len(x.prefix))
	}
	if depth > 0 {
		x.nestTies(depth - 1)
	}
	return x
}

func (x *Index) nestTies(depth int) {
	for first, end := 0, 0; first < len(x.boundaries); first = end {
		for end < len(x.boundaries) && x.words[end] == x.words[first] {
			end++
		}
		// If the first boundary ends within the word, another index would see no further.
		if end-first < minNested || len(x.boundaries[first]) < len(x.prefix)+8 {
			continue
		}
		if x.nested == nil {
			x.nested = make([]*Index, len(x.boundaries))
		}
		ties := newIndex(x.boundaries[first:end], depth)
		x.nested[first] = &ties
	}
}

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

// wordAt returns the eight bytes of s from offset on, padded with zeros.
func wordAt(s string, offset int) uint64 {
	b := hashing.Bytes(s)
	if len(b) >= 8 {
		// Near the end, read the last eight bytes and shift out those before offset.
		from := min(offset, len(b)-8)
		return binary.BigEndian.Uint64(b[from:]) << (uint(offset-from) * 8)
	}
	var padded [8]byte
	copy(padded[:], b[offset:])
	return binary.BigEndian.Uint64(padded[:])
}

// Rank returns the number of boundaries that are at or below key.
func (x *Index) Rank(key string) int {
	if len(key) < len(x.prefix) || key[:len(x.prefix)] != x.prefix {
		if key < x.prefix {
			return 0
		}
		return len(x.boundaries)
	}
	word, words := wordAt(key, len(x.prefix)), x.words
	var rank uint64
	for step := uint64(len(words) / 2); step > 0; step /= 2 {
		// The borrow stands in for a branch that would be mispredicted half the time.
		_, less := bits.Sub64(words[rank+step-1], word, 0)
		rank += step & -less
	}
	if words[rank] != word {
		return int(rank)
	}
	if rank < uint64(len(x.nested)) && x.nested[rank] != nil {
		return int(rank) + x.nested[rank].Rank(key)
	}
	return x.rankAmongTies(key, int(rank))
}

// rankAmongTies compares whole strings from the first boundary with the key's
// word. Galloping keeps it logarithmic in the number that share that word.
func (x *Index) rankAmongTies(key string, first int) int {
	rest := x.boundaries[first:]
	end := 1
	for end < len(rest) && rest[end] <= key {
		end *= 2
	}
	rank, found := slices.BinarySearch(rest[:min(end, len(rest))], key)
	if found {
		rank++
	}
	return first + rank
}
