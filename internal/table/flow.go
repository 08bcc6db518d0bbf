package table

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A flow moves copies between nodes until every node is within its band, at the
// least cost: a copy is free on a node that was its home and costs 1 elsewhere.
//
// It is the primal-dual method for min-cost flow, on a graph that is never
// built. Each node has a price, and every row is at all times the cheapest that
// the zone rule allows, counting cost plus price. Copies move only by swaps that
// leave that sum unchanged; when no chain of such swaps leads from a node with
// too many to one with too few, the nodes it can reach become dearer.
//
// Which nodes get their ceiling is left open by one more vertex, the bank: a
// unit sent to it raises the sender's target, and one sent by it lowers the
// receiver's.
type flow struct {
	zones   zones
	spreads []spread // by number of copies
	bands   []band
	rand    *rand.Rand

	rows    [][]uint16
	homes   [][]uint16
	choices [][]uint16 // if set, the only nodes that each row may use
	pinned  bool       // the first owner of each row stays
	held    [][]int32  // by node: its rows in the order it gives them up, and some it no longer has

	bank                  int
	target, excess, price []int // by vertex

	level, cursor []int // by vertex: the state of one search
	pools         map[poolKey]*pool
}

// solve gets as close to the bands as any table can.
func (f *flow) solve() {
	f.setTargets()
	for slices.Max(f.excess) > 0 {
		if f.survey() {
			f.drain()
			continue
		}
		if !f.raisePrices() {
			break
		}
		if f.choices == nil {
			f.deal()
		}
	}
}

func (f *flow) setTargets() {
	f.bank = len(f.bands)
	for _, byVertex := range []*[]int{&f.target, &f.excess, &f.price, &f.level, &f.cursor} {
		*byVertex = make([]int, f.bank+1)
	}
	for node, count := range tally(f.rows, f.bank) {
		f.target[node] = f.bands[node].clamp(count)
		f.excess[node] = count - f.target[node]
		f.excess[f.bank] -= f.excess[node]
	}
}

// raisePrices makes all that the last survey reached dearer. It reports false
// when that can open no further swap.
func (f *flow) raisePrices() bool {
	cheapestInside, dearestOutside := math.MaxInt, 0
	for v, level := range f.level {
		if level == unreached {
			dearestOutside = max(dearestOutside, f.price[v])
		} else {
			f.price[v]++
			cheapestInside = min(cheapestInside, f.price[v])
		}
	}
	return cheapestInside <= dearestOutside+1
}

// deal makes the direct swaps, which are most, to receivers drawn at random.
// The search would find them too, but would fill one receiver at a time and so
// leave it sharing its partitions with few others.
func (f *flow) deal() {
	var receivers deck
	for node := range f.bands {
		receivers.add(uint16(node), -f.excess[node])
	}
	for node, held := range f.held {
		for _, row := range held {
			if f.excess[node] <= 0 || len(receivers) == 0 {
				break
			}
			from := uint16(node)
			if !f.mayLeave(row, from) {
				continue
			}
			if to, ok := receivers.draw(f.rand, func(to uint16) bool { return f.evenSwap(row, from, to) }); ok {
				f.send(row, node, int(to))
			}
		}
	}
}

func (f *flow) mayLeave(row int32, node uint16) bool {
	at := slices.Index(f.rows[row], node)
	return at > 0 || at == 0 && !f.pinned
}

func (f *flow) charge(row int32, node uint16) int {
	return f.price[node] + cost(f.homes[row], node)
}

func cost(homes []uint16, node uint16) int {
	if slices.Contains(homes, node) {
		return 0
	}
	return 1
}

// evenSwap reports whether a swap is allowed and leaves the row as cheap as it is.
func (f *flow) evenSwap(row int32, from, to uint16) bool {
	owners := f.rows[row]
	return f.charge(row, from) == f.charge(row, to) && f.zones.allowsSwap(f.spreads[len(owners)], owners, from, to)
}

// send moves one unit along an edge. Edges of the bank have no row.
func (f *flow) send(row int32, from, to int) {
	f.excess[from]--
	f.excess[to]++
	switch f.bank {
	case to:
		f.target[from]++
	case from:
		f.target[to]--
	default:
		f.rows[row][slices.Index(f.rows[row], uint16(from))] = uint16(to)
		f.held[to] = append(f.held[to], row)
	}
}

// A deck holds one card for each copy that a node has room for.
type deck []uint16

func (d *deck) add(node uint16, cards int) {
	for range cards {
		*d = append(*d, node)
	}
}

// draw removes a random card that fits. It gives up after a few tries.
func (d *deck) draw(r *rand.Rand, fits func(node uint16) bool) (uint16, bool) {
	const tries = 12
	cards := *d
	for range min(tries, len(cards)) {
		i := r.IntN(len(cards))
		if node := cards[i]; fits(node) {
			cards[i] = cards[len(cards)-1]
			*d = cards[:len(cards)-1]
			return node, true
		}
	}
	return 0, false
}

// tally counts the copies on each node.
func tally(rows [][]uint16, nodes int) []int {
	counts := make([]int, nodes)
	for _, owners := range rows {
		for _, node := range owners {
			counts[node]++
		}
	}
	return counts
}
