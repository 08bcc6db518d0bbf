package sharding

import (
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/internal/runs"
)

// A piece is keys that share a partition in each of two tables.
type piece struct {
	from, to int
	size     float64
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
		c.ledger.unit = "slots"
		if to.replicas > 1 {
			c.ledger.unit = "copies of slots"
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
	return change{moves: moves, ledger: tableLedger(from, to, pieces)}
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

func tableLedger(from, to *partitions, pieces []piece) ledger {
	before, kept, after := make([]float64, len(from.ids)), make([]float64, len(from.ids)), make([]float64, len(to.ids))
	renumbered := from.renumbering(&to.members)
	for _, p := range pieces {
		heirs := to.table.Owners(p.to)
		for _, owner := range from.table.Owners(p.from) {
			before[owner] += p.size
			if node := renumbered[owner]; node >= 0 && slices.Contains(heirs, uint16(node)) {
				kept[owner] += p.size
			}
		}
		for _, owner := range heirs {
			after[owner] += p.size
		}
	}
	return newLedger(&from.members, &to.members, before, kept, after)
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
