package sharding

import (
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/internal/runs"
)

func diffUnpinned(from, to Rebalancer, sizes []float64) (change, error) {
	if a, b := from.keyHasher(), to.keyHasher(); a != nil && b != nil {
		if err := a.checkSame(b); err != nil {
			return change{}, err
		}
	}
	if a, b, ok := both[*Slots](from, to); ok {
		return diffSlotCounts(a, b, sizes)
	}
	if a, b, ok := both[*KeyRange](from, to); ok {
		return diffKeyRanges(a, b, sizes), nil
	}
	if a, b, ok := both[*Ring](from, to); ok {
		return diffRings(a, b), nil
	}
	if a, b, ok := both[*Rendezvous](from, to); ok {
		return diffRendezvous(a, b), nil
	}
	if a, b, ok := both[*Jump](from, to); ok {
		return diffJumps(a, b), nil
	}
	if a, b, ok := both[*HashMod](from, to); ok {
		return diffHashMods(a, b), nil
	}
	return diffConversion(from, to)
}

func both[T Rebalancer](from, to Rebalancer) (a, b T, ok bool) {
	a, fromOK := from.(T)
	b, toOK := to.(T)
	return a, b, fromOK && toOK
}

// A piece is keys that share a partition in each of two tables.
type piece struct {
	from, to int
	size     float64
}

// diffSlotCounts first multiplies both tables to one count, which moves no key.
func diffSlotCounts(from, to *Slots, sizes []float64) (change, error) {
	if from.Len() == to.Len() {
		return diffSlots(from, to, sizes), nil
	}
	if c, err := diffConversion(from, to); err == nil {
		return c, nil
	}
	divisor := gcd(from.Len(), to.Len())
	factor := to.Len() / divisor
	fine, err := from.Multiply(factor)
	if err != nil {
		return change{}, fmt.Errorf("%w: %d and %d slots have no common multiple that is a valid count: %w",
			ErrIncompatible, from.Len(), to.Len(), err)
	}
	target, _ := to.Multiply(from.Len() / divisor) // valid, as fine is
	if sizes != nil {
		sizes = slices.Repeat(sizes, factor)
		for i := range sizes {
			sizes[i] /= float64(factor)
		}
	}
	return diffSlots(fine, target, sizes), nil
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func diffSlots(from, to *Slots, sizes []float64) change {
	pieces := make([]piece, from.Len())
	for slot := range pieces {
		pieces[slot] = piece{from: slot, to: slot, size: sizeOf(slot, sizes)}
	}
	c := diffTables(&from.partitions, &to.partitions, pieces, func(first, last piece) cover {
		return slotCover{runs.Run{First: first.from, Last: last.from}, from}
	})
	if sizes == nil {
		c.summary.unit = "slots"
		if to.replicas > 1 {
			c.summary.unit = "copies of slots"
		}
	}
	return c
}

func diffKeyRanges(from, to *KeyRange, sizes []float64) change {
	var pieces []piece
	for r := range from.Scan("", "") {
		overlapping := slices.Collect(to.Scan(r.Start, r.End))
		for _, other := range overlapping {
			pieces = append(pieces, piece{from: r.Index, to: other.Index, size: sizeOf(r.Index, sizes) / float64(len(overlapping))})
		}
	}
	return diffTables(&from.partitions, &to.partitions, pieces, func(first, last piece) cover {
		end, otherEnd := from.rangeAt(last.from).End, to.rangeAt(last.to).End
		if end == "" || otherEnd != "" && otherEnd < end {
			end = otherEnd
		}
		return keyCover{start: max(from.rangeAt(first.from).Start, to.rangeAt(first.to).Start), end: end}
	})
}

func sizeOf(partition int, sizes []float64) float64 {
	if sizes == nil {
		return 1
	}
	return sizes[partition]
}

// diffTables takes pieces in key order. span covers a run of them.
func diffTables(from, to *partitions, pieces []piece, span func(first, last piece) cover) change {
	moves := func(yield func(Move) bool) {
		for first, last := range alikeRuns(from, to, pieces) {
			for _, m := range copyMoves(from.ownerIDs(first.from), to.ownerIDs(first.to)) {
				m.cover = span(first, last)
				if !yield(m) {
					return
				}
			}
		}
	}
	return change{moves: moves, summary: tableSummary(from, to, pieces)}
}

// alikeRuns yields the ends of each longest run of pieces with the same owners
// before and the same owners after.
func alikeRuns(from, to *partitions, pieces []piece) iter.Seq2[piece, piece] {
	alike := func(a, b piece) bool {
		return slices.Equal(from.table.Owners(a.from), from.table.Owners(b.from)) &&
			slices.Equal(to.table.Owners(a.to), to.table.Owners(b.to))
	}
	return func(yield func(first, last piece) bool) {
		first := 0
		for i, p := range pieces {
			if i+1 < len(pieces) && alike(p, pieces[i+1]) {
				continue
			}
			if !yield(pieces[first], p) {
				return
			}
			first = i + 1
		}
	}
}

func tableSummary(from, to *partitions, pieces []piece) summary {
	before, kept, after := make([]float64, len(from.ids)), make([]float64, len(from.ids)), make([]float64, len(to.ids))
	renumbered := from.renumbering(&to.members)
	for _, p := range pieces {
		takers := to.table.Owners(p.to)
		for _, owner := range from.table.Owners(p.from) {
			before[owner] += p.size
			if node := renumbered[owner]; node >= 0 && slices.Contains(takers, uint16(node)) {
				kept[owner] += p.size
			}
		}
		for _, owner := range takers {
			after[owner] += p.size
		}
	}
	return newSummary(&from.members, &to.members, before, kept, after)
}

// diffConversion accepts two layouts that take the hash modulo different
// numbers, if no key changes owner.
func diffConversion(from, to Rebalancer) (change, error) {
	coarse, fine := asSlots(from), asSlots(to)
	if coarse == nil || fine == nil {
		return change{}, fmt.Errorf("%w: %T and %T", ErrIncompatible, from, to)
	}
	same := diffSlots(fine, fine, nil)
	if coarse.Len() > fine.Len() {
		coarse, fine = fine, coarse
	}
	for slot := range fine.Len() {
		if fine.Len()%coarse.Len() != 0 || !slices.Equal(coarse.Owners(slot%coarse.Len()), fine.Owners(slot)) {
			return change{}, fmt.Errorf("%w: keys move between modulo %d and modulo %d: convert first, then rebalance",
				ErrIncompatible, coarse.Len(), fine.Len())
		}
	}
	return same, nil
}

func asSlots(layout Rebalancer) *Slots {
	if h, ok := layout.(*HashMod); ok {
		s, _ := h.ToSlots(len(h.ids)) // valid, as h is
		return s
	}
	s, _ := layout.(*Slots)
	return s
}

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

// evenSummary is for lists of n and m equal nodes. It counts in 1/(n*m) of the
// keys, and overlap says how many of those go from position i to position j.
func evenSummary(from, to *members, overlap func(i, j int) int) summary {
	n, m := len(from.ids), len(to.ids)
	kept := make([]float64, n)
	for i, id := range from.ids {
		if j, stays := to.indexOf[id]; stays {
			kept[i] = float64(overlap(i, j))
		}
	}
	return newSummary(from, to, slices.Repeat([]float64{float64(m)}, n), kept, slices.Repeat([]float64{float64(n)}, m))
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
