package rendezvous

import (
	"iter"
	"slices"
	"sync"

	"github.com/sharding/sharding/internal/hashing"
)

// smallField is the most nodes that are ranked on the stack.
const smallField = 16

// Small reports whether [Field.Ranking] finds the first few nodes sooner than a [Search].
func (f *Field) Small() bool { return len(f.seeds) <= smallField && (len(f.seeds) <= 6 || !vectorized) }

// Ranking yields every node, from the one that owns hash to the last in line.
func (f *Field) Ranking(hash uint64) iter.Seq[int] {
	return func(yield func(node int) bool) {
		if len(f.seeds) <= smallField {
			f.selectEach(hashing.Mix(hash), yield)
		} else {
			f.sortAll(hashing.Mix(hash), yield)
		}
	}
}

func (f *Field) selectEach(key uint64, yield func(node int) bool) {
	var buffer [smallField]bid
	for bids := f.appendBids(buffer[:0], key); len(bids) > 0; bids = bids[1:] {
		best := 0
		for i := 1; i < len(bids); i++ {
			if bids[i].beats(bids[best]) {
				best = i
			}
		}
		if !yield(bids[best].node) {
			return
		}
		bids[best] = bids[0]
	}
}

var bidLists = sync.Pool{New: func() any { return new([]bid) }}

func (f *Field) sortAll(key uint64, yield func(node int) bool) {
	bids := bidLists.Get().(*[]bid)
	defer bidLists.Put(bids)
	*bids = f.appendBids(slices.Grow((*bids)[:0], len(f.seeds)), key)
	slices.SortFunc(*bids, func(a, b bid) int {
		switch {
		case a.beats(b):
			return -1
		case b.beats(a):
			return 1
		}
		return 0
	})
	for _, b := range *bids {
		if !yield(b.node) {
			return
		}
	}
}

func (f *Field) appendBids(bids []bid, key uint64) []bid {
	for node := range f.seeds {
		bids = append(bids, f.bid(key, node))
	}
	return bids
}
