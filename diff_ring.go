package sharding

import (
	"iter"
	"math"

	"github.com/sharding/sharding/internal/ring"
)

// An arc is tokens that have one owner in each of two rings.
type arc struct {
	first, last uint32
	from, to    uint32
}

func diffRings(from, to *Ring) change {
	before, kept, after := make([]float64, len(from.ids)), make([]float64, len(from.ids)), make([]float64, len(to.ids))
	for a := range arcs(from.circle.Points(), to.circle.Points()) {
		tokens := float64(a.last-a.first) + 1
		before[a.from] += tokens
		after[a.to] += tokens
		if from.ids[a.from] == to.ids[a.to] {
			kept[a.from] += tokens
		}
	}
	moves := func(yield func(Move) bool) {
		for a := range arcs(from.circle.Points(), to.circle.Points()) {
			giver, taker := from.ids[a.from], to.ids[a.to]
			if giver != taker && !yield(Move{From: giver, To: taker, cover: tokenCover{a.first, a.last, from}}) {
				return
			}
		}
	}
	return change{moves: moves, ledger: newLedger(&from.members, &to.members, before, kept, after)}
}

// arcs yields the longest arcs from token 0 to the last. None wraps around.
func arcs(from, to []ring.Point[uint32]) iter.Seq[arc] {
	return func(yield func(arc) bool) {
		a, b := ringWalk{points: from}, ringWalk{points: to}
		current := arc{from: from[0].Node, to: to[0].Node}
		for token := uint32(0); ; token = current.last + 1 {
			p, q := a.advanceTo(token), b.advanceTo(token)
			if p.Node != current.from || q.Node != current.to {
				if !yield(current) {
					return
				}
				current = arc{first: token, from: p.Node, to: q.Node}
			}
			if current.last = min(p.Token, q.Token); current.last == math.MaxUint32 {
				yield(current)
				return
			}
		}
	}
}

type ringWalk struct {
	points []ring.Point[uint32]
	next   int
}

// advanceTo returns the owner of token and the last token of that stretch.
func (w *ringWalk) advanceTo(token uint32) ring.Point[uint32] {
	for ; w.next < len(w.points); w.next++ {
		if w.points[w.next].Token >= token {
			return w.points[w.next]
		}
	}
	return ring.Point[uint32]{Token: math.MaxUint32, Node: w.points[0].Node}
}
