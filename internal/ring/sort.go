package ring

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// Sorted returns the points that [New] would hold. It deals them into bins by
// their top bits, and then sorts each bin while it is in the nearest cache.
func Sorted[T Token](count int, tokens iter.Seq2[int, []T]) []Point[T] {
	binBits := max(bits.Len(uint(count))-9, 0) // 256 to 511 points a bin
	binShift := uint(32 - binBits)
	next := make([]int, 1<<binBits)
	for _, owned := range tokens {
		for _, token := range owned {
			next[top32(token)>>(binShift&63)]++
		}
	}
	total := 0
	for bin, size := range next {
		next[bin], total = total, total+size
	}
	result := make([]Point[T], count)
	for node, owned := range tokens {
		for _, token := range owned {
			slot := &next[top32(token)>>(binShift&63)]
			result[*slot] = Point[T]{Token: token, Node: uint32(node)}
			*slot++
		}
	}
	start, scratch := 0, make([]Point[T], min(count, maxEvenBin))
	for _, end := range next {
		sortBin(result[start:end], scratch, binShift-placeBits)
		start = end
	}
	return result
}

const (
	placeBits  = 11
	maxEvenBin = 1024 // twice what uniform tokens give
)

// sortBin orders points by their next bits, and leaves the few that share
// those to an insertion sort.
func sortBin[T Token](bin, scratch []Point[T], shift uint) {
	if len(bin) > len(scratch) {
		slices.SortFunc(bin, compare)
		return
	}
	scratch = scratch[:copy(scratch, bin)]
	// Four 16-bit counters share a word, so that one product sums them.
	var next [1 << placeBits / 4]uint64
	counter := func(p Point[T]) (word *uint64, offset uint64) {
		place := top32(p.Token) >> (shift & 63) % (1 << placeBits)
		return &next[place/4], place % 4 * 16
	}
	for _, p := range scratch {
		word, offset := counter(p)
		*word += 1 << offset
	}
	const everyCounter = 0x0001000100010001
	var total uint64
	for i, sizes := range &next {
		ends := sizes * everyCounter
		next[i], total = ends<<16+total*everyCounter, total+ends>>48
	}
	for _, p := range scratch {
		word, offset := counter(p)
		bin[uint16(*word>>offset)] = p
		*word += 1 << offset
	}
	for i := 1; i < len(bin); i++ {
		p, j := bin[i], i
		if bin[i-1].Token < p.Token {
			continue
		}
		for ; j > 0 && (bin[j-1].Token > p.Token || bin[j-1].Token == p.Token && bin[j-1].Node > p.Node); j-- {
			bin[j] = bin[j-1]
		}
		bin[j] = p
	}
}

func compare[T Token](a, b Point[T]) int {
	return cmp.Or(cmp.Compare(a.Token, b.Token), cmp.Compare(a.Node, b.Node))
}
