package sharding

import (
	"iter"
	"math"

	"github.com/sharding/sharding/internal/ring"
)

// Editing one point in this many takes about as long as building a ring anew.
const editableShare = 8

// circleFor returns the total points of to, a ring with the same hash that has none yet.
func (r *Ring) circleFor(to *Ring, total int) *ring.Ring[uint32] {
	removed, removedTokens := r.tokensNotIn(to)
	added, addedTokens := to.tokensNotIn(r)
	if removed+added > total/editableShare {
		return ring.New(total, to.tokensOf(skipNone))
	}
	return r.circle.Edited(ring.Edit[uint32]{
		Removed:    ring.Sorted(removed, removedTokens),
		Added:      ring.Sorted(added, addedTokens),
		Renumbered: r.numbersIn(to),
	})
}

// tokensNotIn relies on a node's tokens being the first so many of one sequence.
func (r *Ring) tokensNotIn(other *Ring) (count int, tokens iter.Seq2[int, []uint32]) {
	shared := make([]uint64, len(r.ids))
	for node, id := range r.ids {
		if i, ok := other.indexOf[id]; ok {
			shared[node] = min(r.pointCount(node), other.pointCount(i))
		}
		count += int(r.pointCount(node) - shared[node])
	}
	return count, r.tokensOf(func(node int) uint64 { return shared[node] })
}

// numbersIn returns each node's index in other, or maxNodes if it has none.
func (r *Ring) numbersIn(other *Ring) []uint16 {
	numbers := make([]uint16, len(r.ids))
	for node, id := range r.ids {
		numbers[node] = maxNodes
		if i, ok := other.indexOf[id]; ok {
			numbers[node] = uint16(i)
		}
	}
	return numbers
}

// An arc is tokens that have one owner in each of two rings.
type arc struct {
	first, last uint32
	from, to    uint32
}

func diffRings(from, to *Ring) change {
	before, kept, after := make([]float64, len(from.ids)), make([]float64, len(from.ids)), make([]float64, len(to.ids))
	numbers, unmoved := from.numbersIn(to), make([]int64, len(from.ids))
	for a := range movedArcs(from.circle.Points(), to.circle.Points(), numbers, unmoved) {
		tokens := float64(a.last-a.first) + 1
		before[a.from] += tokens
		after[a.to] += tokens
	}
	for node, tokens := range unmoved {
		if tokens > 0 {
			kept[node] = float64(tokens)
			before[node] += kept[node]
			after[numbers[node]] += kept[node]
		}
	}
	moves := func(yield func(Move) bool) {
		for a := range movedArcs(from.circle.Points(), to.circle.Points(), numbers, make([]int64, len(from.ids))) {
			if !yield(Move{From: from.ids[a.from], To: to.ids[a.to], cover: tokenCover{a.first, a.last, from}}) {
				return
			}
		}
	}
	return change{moves: moves, summary: newSummary(&from.members, &to.members, before, kept, after)}
}

// movedArcs yields the longest arcs that change owner, from token 0 to the last.
// None wraps around. It adds the other tokens to unmoved, by node of from.
func movedArcs(from, to []ring.Point[uint32], numbers []uint16, unmoved []int64) iter.Seq[arc] {
	return func(yield func(arc) bool) {
		a, b := ringWalk{points: from}, ringWalk{points: to}
		var current arc
		moving := false
		for token := uint32(0); ; token++ {
			p, q := a.advanceTo(token), b.advanceTo(token)
			if moving && (p.Node != current.from || q.Node != current.to) {
				if moving = false; !yield(current) {
					return
				}
			}
			last := min(p.Token, q.Token)
			if uint32(numbers[p.Node]) != q.Node {
				if !moving {
					current, moving = arc{first: token, from: p.Node, to: q.Node}, true
				}
				current.last = last
			} else if shared := passShared(from[a.next:], to[b.next:], token, numbers, unmoved); shared > 0 {
				a.next, b.next = a.next+shared, b.next+shared
				last = from[a.next-1].Token
			} else {
				unmoved[p.Node] += int64(last-token) + 1
			}
			if token = last; token == math.MaxUint32 {
				break
			}
		}
		if moving {
			yield(current)
		}
	}
}

// passShared counts the points that both lists begin with, which after most
// changes are nearly all, and adds their tokens from start on to unmoved.
func passShared(from, to []ring.Point[uint32], start uint32, numbers []uint16, unmoved []int64) int {
	from = from[:min(len(from), len(to))]
	previous := int64(start) - 1
	for i, p := range from {
		if to[i] != (ring.Point[uint32]{Token: p.Token, Node: uint32(numbers[p.Node])}) {
			return i
		}
		unmoved[p.Node] += int64(p.Token) - previous
		previous = int64(p.Token)
	}
	return len(from)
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
