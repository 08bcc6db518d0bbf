package rendezvous

import (
	"iter"
	"slices"
	"sync"

	"github.com/sharding/sharding/internal/hashing"
)

// fewNodes is the most nodes that are ranked on the stack.
const fewNodes = 16

// Small reports whether [Scorer.Ranking] finds the first few nodes sooner than a [Search].
func (f *Scorer) Small() bool { return len(f.seeds) <= fewNodes && (len(f.seeds) <= 6 || !vectorized) }

// Ranking yields every node, from the one that owns hash to the last in line.
func (f *Scorer) Ranking(hash uint64) iter.Seq[int] {
	return func(yield func(node int) bool) {
		if len(f.seeds) <= fewNodes {
			f.selectEach(hashing.Mix(hash), yield)
		} else {
			f.sortAll(hashing.Mix(hash), yield)
		}
	}
}

func (f *Scorer) selectEach(key uint64, yield func(node int) bool) {
	var buffer [fewNodes]candidate
	for candidates := f.appendCandidates(buffer[:0], key); len(candidates) > 0; candidates = candidates[1:] {
		best := 0
		for i := 1; i < len(candidates); i++ {
			if candidates[i].beats(candidates[best]) {
				best = i
			}
		}
		if !yield(candidates[best].node) {
			return
		}
		candidates[best] = candidates[0]
	}
}

var candidateLists = sync.Pool{New: func() any { return new([]candidate) }}

func (f *Scorer) sortAll(key uint64, yield func(node int) bool) {
	candidates := candidateLists.Get().(*[]candidate)
	defer candidateLists.Put(candidates)
	*candidates = f.appendCandidates(slices.Grow((*candidates)[:0], len(f.seeds)), key)
	slices.SortFunc(*candidates, func(a, b candidate) int {
		switch {
		case a.beats(b):
			return -1
		case b.beats(a):
			return 1
		}
		return 0
	})
	for _, b := range *candidates {
		if !yield(b.node) {
			return
		}
	}
}

func (f *Scorer) appendCandidates(candidates []candidate, key uint64) []candidate {
	for node := range f.seeds {
		candidates = append(candidates, f.candidate(key, node))
	}
	return candidates
}
