package sharding

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"
)

// pairMoves yields a move from each node of from to each of its takers, the
// nodes of to that own some of its keys.
func pairMoves(from, to Rebalancer, takers func(giver int) iter.Seq[int]) iter.Seq[Move] {
	return func(yield func(Move) bool) {
		toNodes := to.Nodes()
		for i, giver := range from.Nodes() {
			for j := range takers(i) {
				if id := toNodes[j].ID; id != giver.ID && !yield(Move{From: giver.ID, To: id, cover: pairCover{from, to, i, j}}) {
					return
				}
			}
		}
	}
}

// evenLedger is for lists of n and m equal nodes. It counts in 1/(n*m) of the
// keys, and overlap says how many of those go from position i to position j.
func evenLedger(from, to *members, overlap func(i, j int) int) ledger {
	n, m := len(from.ids), len(to.ids)
	kept := make([]float64, n)
	for i, id := range from.ids {
		if j, stays := to.indexOf[id]; stays {
			kept[i] = float64(overlap(i, j))
		}
	}
	return newLedger(from, to, slices.Repeat([]float64{float64(m)}, n), kept, slices.Repeat([]float64{float64(n)}, m))
}

// By the Chinese remainder theorem, a hash can be i modulo n and j modulo m
// just when i and j agree modulo the greatest common divisor.
func diffHashMods(from, to *HashMod) change {
	divisor, m := len(from.ids), len(to.ids)
	for other := m; other != 0; {
		divisor, other = other, divisor%other
	}
	return change{
		moves: pairMoves(from, to, func(i int) iter.Seq[int] { return steps(i%divisor, m, divisor) }),
		ledger: evenLedger(&from.members, &to.members, func(i, j int) int {
			if i%divisor != j%divisor {
				return 0
			}
			return divisor
		}),
	}
}

// A key keeps its position in the list, unless it jumps to one that was added
// at the end, or back from one that was removed.
func diffJumps(from, to *Jump) change {
	n, m := len(from.ids), len(to.ids)
	takers := func(i int) iter.Seq[int] {
		if i >= m {
			return steps(0, m, 1)
		}
		return func(yield func(int) bool) {
			if yield(i) {
				steps(n, m, 1)(yield)
			}
		}
	}
	return change{
		moves: pairMoves(from, to, takers),
		ledger: evenLedger(&from.members, &to.members, func(i, j int) int {
			switch {
			case i == j:
				return min(n, m)
			case i >= m || j >= n:
				return 1
			}
			return 0
		}),
	}
}

func steps(start, end, step int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := start; i < end; i += step {
			if !yield(i) {
				return
			}
		}
	}
}

// A growth is a node's weight before and after; 0 stands for not being a member.
type growth struct{ before, after uint64 }

// compare orders growths by the ratio of after to before.
func (g growth) compare(other growth) int {
	high, low := bits.Mul64(g.after, other.before)
	otherHigh, otherLow := bits.Mul64(other.after, g.before)
	return cmp.Or(cmp.Compare(high, otherHigh), cmp.Compare(low, otherLow))
}

// A key can only go to a node whose weight grew by a larger factor than its owner's.
func diffRendezvous(from, to *Rendezvous) change {
	growthOf := func(id string) growth { return growth{from.weightOf(id), to.weightOf(id)} }
	fastestFirst := slices.Collect(steps(0, len(to.ids), 1))
	slices.SortStableFunc(fastestFirst, func(a, b int) int { return growthOf(to.ids[b]).compare(growthOf(to.ids[a])) })
	outgrowing := func(i int) int {
		count, _ := slices.BinarySearchFunc(fastestFirst, growthOf(from.ids[i]), func(j int, g growth) int {
			return g.compare(growthOf(to.ids[j]))
		})
		return count
	}

	// Running totals of the weights of the nodes that grew fastest.
	fastBefore, fastAfter := []float64{0}, []float64{0}
	for k, j := range fastestFirst {
		g := growthOf(to.ids[j])
		fastBefore, fastAfter = append(fastBefore, fastBefore[k]+float64(g.before)), append(fastAfter, fastAfter[k]+float64(g.after))
	}
	before, total := weightShares(from.weights)
	after, _ := weightShares(to.weights)
	kept := make([]float64, len(from.ids))
	for i, id := range from.ids {
		// A node keeps a key by winning in both layouts, which is as likely as
		// winning once against each rival at its stronger relative weight.
		if g, k := growthOf(id), outgrowing(i); g.after > 0 {
			kept[i] = float64(g.before) / (total - fastBefore[k] + fastAfter[k]*float64(g.before)/float64(g.after))
		}
	}
	return change{
		moves:  pairMoves(from, to, func(i int) iter.Seq[int] { return slices.Values(fastestFirst[:outgrowing(i)]) }),
		ledger: newLedger(&from.members, &to.members, before, kept, after),
	}
}

func weightShares(weights []uint64) (shares []float64, total float64) {
	for _, weight := range weights {
		total += float64(weight)
	}
	for _, weight := range weights {
		shares = append(shares, float64(weight)/total)
	}
	return shares, total
}
