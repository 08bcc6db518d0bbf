package sharding

import (
	"slices"
	"sort"

	"github.com/sharding/sharding/internal/table"
)

// pieceFullness leaves the pieces of a split some room to grow before the next.
const pieceFullness = 0.8

// A recut is a layout's ranges after splitting and merging, with their estimated load.
type recut struct {
	partitions
	starts []string
	load   table.Load // its Budget is what the merges left
	tooHot []int
}

// recutRanges merges only pairs: three quiet ranges were never seen to be quiet together.
func recutRanges(from *KeyRange, load table.Load, fullness []float64, keys []string, cooled []bool) *recut {
	c := &recut{partitions: from.blank(), load: table.Load{EveryCopy: load.EveryCopy, Budget: load.Budget}}
	keys = slices.Sorted(slices.Values(keys))
	for i := 0; i < from.Len(); i++ {
		if cooled[i] && c.merge(from, load, i) {
			i++
			continue
		}
		c.split(from, load, i, fullness[i], keysWithin(from.rangeAt(i), keys))
	}
	return c
}

func keysWithin(r Range, sorted []string) []string {
	if r.End != "" {
		sorted = sorted[:sort.SearchStrings(sorted, r.End)]
	}
	return sorted[sort.SearchStrings(sorted, r.Start):]
}

func (c *recut) add(start string, owners []uint16, amount, cost float64, fixed bool) {
	c.starts = append(c.starts, start)
	c.table.Append(owners...)
	c.load.Amounts = append(c.load.Amounts, amount)
	c.load.Costs = append(c.load.Costs, cost)
	c.load.Fixed = append(c.load.Fixed, fixed)
}

// merge joins range i and the next on the owners of the larger, if the budget allows.
func (c *recut) merge(from *KeyRange, load table.Load, i int) bool {
	larger, smaller := i, i+1
	if load.Costs[smaller] > load.Costs[larger] {
		larger, smaller = smaller, larger
	}
	owners, others := from.table.Owners(larger), from.table.Owners(smaller)
	cost := 0.0
	for _, owner := range owners {
		if !slices.Contains(others, owner) {
			cost += load.Costs[smaller]
		}
	}
	// Extra followers were given to one range on purpose.
	if cost > c.load.Budget || len(owners) != len(others) {
		return false
	}
	c.load.Budget -= cost
	c.add(from.rangeAt(i).Start, owners, load.Amounts[i]+load.Amounts[i+1], load.Costs[i]+load.Costs[i+1], true)
	return true
}

// split cuts range i into pieces that are within the limits. keys is its sorted sample.
func (c *recut) split(from *KeyRange, load table.Load, i int, fullness float64, keys []string) {
	pieces := [][]string{keys}
	if fullness > 1 && len(keys) > 0 {
		room := maxPartitions - c.table.Len() - (from.Len() - i - 1)
		pieces = cutSample(keys, int(min(fullness/pieceFullness+1, float64(len(keys)), float64(room))))
	}
	for n, piece := range pieces {
		start, share := from.rangeAt(i).Start, 1.0
		if n > 0 {
			start = piece[0]
		}
		if len(pieces) > 1 {
			share = float64(len(piece)) / float64(len(keys))
		}
		if fullness*share > 1 && (len(piece) == 0 || piece[0] == piece[len(piece)-1]) {
			c.tooHot = append(c.tooHot, c.table.Len())
		}
		// A plan takes pieces to be equal in size, and so must the budget.
		c.add(start, from.table.Owners(i), load.Amounts[i]*share, load.Costs[i]/float64(len(pieces)), false)
	}
}

// cutSample cuts sorted keys into at most n nearly equal pieces, never between
// equal keys. Unlike SplitPoints, it also cuts after a key that fills a piece.
func cutSample(keys []string, n int) [][]string {
	var pieces [][]string
	for ; n > 1 && keys[0] != keys[len(keys)-1]; n-- {
		key := keys[len(keys)/n]
		cut, _ := slices.BinarySearch(keys, key)
		if cut == 0 {
			cut = sort.Search(len(keys), func(i int) bool { return keys[i] > key })
		}
		pieces, keys = append(pieces, keys[:cut]), keys[cut:]
	}
	return append(pieces, keys)
}
