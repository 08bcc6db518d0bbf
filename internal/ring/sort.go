package ring

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// sorted deals the points into bins by their top bits, and then sorts each bin
// while it is in the nearest cache.
func sorted[T Token](count int, tokens iter.Seq2[int, []T]) []Point[T] {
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
	placeBits  = 10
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
	var next [1 << placeBits]uint32
	for _, p := range scratch {
		next[top32(p.Token)>>(shift&63)%(1<<placeBits)]++
	}
	var total uint32
	for place, size := range &next {
		next[place], total = total, total+size
	}
	for _, p := range scratch {
		slot := &next[top32(p.Token)>>(shift&63)%(1<<placeBits)]
		bin[*slot] = p
		*slot++
	}
	for i := 1; i < len(bin); i++ {
		p, j := bin[i], i
		for ; j > 0 && (bin[j-1].Token > p.Token || bin[j-1].Token == p.Token && bin[j-1].Node > p.Node); j-- {
			bin[j] = bin[j-1]
		}
		bin[j] = p
	}
}

func compare[T Token](a, b Point[T]) int {
	return cmp.Or(cmp.Compare(a.Token, b.Token), cmp.Compare(a.Node, b.Node))
}
