package table

import (
	"cmp"
	"math"
	"slices"
)

// A Load is what the partitions of a table put on their nodes, and what may be
// done about it. Amounts and costs are not negative and have finite sums.
type Load struct {
	Amounts   []float64 // by partition
	EveryCopy bool      // followers bear the amount too, not only the leader
	Costs     []float64 // by partition: the cost of transferring one copy
	Budget    float64   // in the unit of Costs
	Fixed     []bool    // by partition, or nil: those that must stay as they are
}

// rounding is the relative error that sums of amounts and costs are allowed.
const rounding = 1e-9

// LowerPeak lowers the highest load per weight until no single affordable move
// does. It also returns the partitions that alone exceed every node's fair share.
func LowerPeak(nodes []Node, t *Table, load Load) (lowered *Table, tooHot []int) {
	r := newBalancer(nodes, t, load)
	for row, amount := range r.amounts {
		if amount > r.fair*(1+rounding) {
			tooHot = append(tooHot, row)
		}
	}
	peak, useful := r.level(r.busiest()), 0
	r.spend(func() {
		for r.unload(r.busiest()) {
			if level := r.level(r.busiest()); level < peak*(1-rounding) {
				peak, useful = level, len(r.history)
			}
		}
	})
	// Moves since the peak last fell relieved only some of the nodes that share it.
	for _, m := range slices.Backward(r.history[useful:]) {
		r.rows[m.row] = m.owners
	}
	return fromRows(r.rows), tooHot
}

// noise is the part of a node's fair share that EvenLoad ignores, so that
// wavering measurements do not send partitions back and forth.
const noise = 0.05

// EvenLoad is like LowerPeak, but goes on to the other nodes when the busiest
// cannot be helped. It takes a fair share to be at least leastShare when it
// judges noise. If only leaders bear the load, followers then even the costs.
func EvenLoad(nodes []Node, t *Table, load Load, leastShare float64) *Table {
	r := newBalancer(nodes, t, load)
	t = r.even(max(r.fair, leastShare/r.unit))
	if load.EveryCopy {
		return t
	}
	r = newBalancer(nodes, t, Load{Amounts: load.Costs, EveryCopy: true, Costs: load.Costs, Budget: r.allowance, Fixed: load.Fixed})
	for node, rows := range r.bears {
		r.bears[node] = slices.DeleteFunc(rows, func(row int) bool { return int(t.Leader(row)) == node })
	}
	return r.even(r.fair)
}

func (r *balancer) even(share float64) *Table {
	r.margin = noise * share
	r.spend(func() {
		for moves := -1; moves < len(r.history); {
			moves = len(r.history)
			for rank := len(r.lightestFirst) - 1; rank > 0; {
				if !r.unload(r.lightestFirst[rank]) {
					rank--
				}
			}
		}
	})
	return fromRows(r.rows)
}

// A balancer is a table whose load is being moved. Amounts are scaled to a sum of
// 1 and weights to a maximum of 1, so that nothing overflows.
type balancer struct {
	Load
	zones   zones
	spreads []spread
	before  *Table
	rows    [][]uint16 // replaced, never edited
	history []move     // the rows as they were before each move

	unit, fair, margin, allowance float64
	amounts                       []float64 // by row
	weights, borne                []float64 // by node
	bears                         [][]int   // by node: its rows, some no longer its own
	cursor                        []int     // by node: how many of those were tried in order
	lightestFirst                 []uint16
}

type move struct {
	row        int
	owners     []uint16
	to         uint16
	cost, rise float64 // rise is the receiver's level afterwards
}

func newBalancer(nodes []Node, t *Table, load Load) *balancer {
	r := &balancer{
		Load: load, zones: groupZones(nodes), before: t,
		borne: make([]float64, len(nodes)), bears: make([][]int, len(nodes)), cursor: make([]int, len(nodes)),
	}
	r.unit = cmp.Or(sum(load.Amounts), 1)
	mostCopies := 0
	for row, amount := range load.Amounts {
		r.rows = append(r.rows, t.Owners(row))
		r.amounts = append(r.amounts, amount/r.unit)
		mostCopies = max(mostCopies, len(r.rows[row]))
		for _, node := range r.loadedOwners(row) {
			r.borne[node] += r.amounts[row]
			if amount > 0 && (load.Fixed == nil || !load.Fixed[row]) {
				r.bears[node] = append(r.bears[node], row)
			}
		}
	}
	r.spreads = r.zones.spreadsUpTo(mostCopies)
	heaviest := slices.MaxFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Weight, b.Weight) })
	for i, node := range nodes {
		r.weights = append(r.weights, float64(node.Weight)/float64(heaviest.Weight))
		r.lightestFirst = append(r.lightestFirst, uint16(i))
		slices.SortStableFunc(r.bears[i], func(a, b int) int {
			return cmp.Compare(load.Costs[a]/load.Amounts[a], load.Costs[b]/load.Amounts[b])
		})
	}
	r.fair = sum(r.borne) / sum(r.weights)
	slices.SortFunc(r.lightestFirst, r.compare)
	return r
}

func sum(values []float64) float64 {
	total := 0.0
	for _, value := range values {
		total += value
	}
	return total
}

func (r *balancer) loadedOwners(row int) []uint16 {
	if r.EveryCopy {
		return r.rows[row]
	}
	return r.rows[row][:1]
}

func (r *balancer) level(node uint16) float64 { return r.borne[node] / r.weights[node] }

func (r *balancer) busiest() uint16 { return r.lightestFirst[len(r.lightestFirst)-1] }

func (r *balancer) compare(a, b uint16) int {
	return cmp.Or(cmp.Compare(r.level(a), r.level(b)), cmp.Compare(a, b))
}

// spend runs moves twice, so that promotions, which are free, come before transfers.
func (r *balancer) spend(moves func()) {
	for _, r.allowance = range []float64{0, r.Budget * (1 + rounding)} {
		clear(r.cursor)
		moves()
	}
}

// unload makes one move from a node, if any helps. It takes the most load for
// the cost while that does not overfill the receiver, which needs one pass over
// the node's rows in all. Only then does it compare them all for each move.
func (r *balancer) unload(from uint16) bool {
	level := r.level(from)
	limit := level*(1-rounding) - r.margin
	after := func(row int) float64 { return level - r.amounts[row]/r.weights[from] }
	for ; r.cursor[from] < len(r.bears[from]); r.cursor[from]++ {
		row := r.bears[from][r.cursor[from]]
		if m, ok := r.bestMove(row, from, min(limit, max(after(row), r.fair))); ok {
			r.apply(from, m)
			return true
		}
	}
	var best move
	lowest := math.Inf(1)
	for _, row := range r.bears[from] {
		if after(row) >= lowest {
			continue
		}
		if m, ok := r.bestMove(row, from, min(limit, lowest)); ok {
			best, lowest = m, max(m.rise, after(row))
		}
	}
	if best.owners != nil {
		r.apply(from, best)
	}
	return best.owners != nil
}

// bestMove finds the affordable receiver that a row leaves lowest, if that is below limit.
func (r *balancer) bestMove(row int, from uint16, limit float64) (best move, ok bool) {
	if !slices.Contains(r.loadedOwners(row), from) {
		return move{}, false
	}
	consider := func(to uint16) {
		rise := (r.borne[to] + r.amounts[row]) / r.weights[to]
		if rise >= limit {
			return
		}
		owners := r.handOver(r.rows[row], from, to)
		if owners == nil {
			return
		}
		homes := r.before.Owners(row)
		cost := float64(newcomers(homes, owners)-newcomers(homes, r.rows[row])) * r.Costs[row]
		if cost <= r.allowance {
			best, ok, limit = move{row: row, owners: owners, to: to, cost: cost, rise: rise}, true, rise
		}
	}
	for _, to := range r.before.Owners(row) {
		consider(to)
	}
	if r.Costs[row] <= r.allowance || newcomers(r.before.Owners(row), r.rows[row]) > 0 {
		for _, to := range r.lightestFirst {
			if r.level(to)+r.amounts[row] >= limit {
				break
			}
			consider(to)
		}
	}
	return best, ok
}

// handOver returns owners with from's load on to, or nil if the zone rule forbids it.
func (r *balancer) handOver(owners []uint16, from, to uint16) []uint16 {
	replaceable := func(node uint16) bool { return r.zones.allowsSwap(r.spreads[len(owners)], owners, node, to) }
	at := slices.Index(owners, from)
	switch {
	case replaceable(from):
	case r.EveryCopy:
		return nil
	default: // the leader stays as a follower, and to has, or takes, a follower's copy
		at = slices.IndexFunc(owners, func(node uint16) bool { return node == to || replaceable(node) })
	}
	owners = slices.Clone(owners)
	owners[at] = to
	if !r.EveryCopy {
		lead(owners, to)
	}
	return owners
}

func (r *balancer) apply(from uint16, m move) {
	r.history = append(r.history, move{row: m.row, owners: r.rows[m.row]})
	r.rows[m.row] = m.owners
	r.allowance -= m.cost
	r.bears[m.to] = append(r.bears[m.to], m.row)
	r.burden(from, -r.amounts[m.row])
	r.burden(m.to, r.amounts[m.row])
}

func (r *balancer) burden(node uint16, amount float64) {
	rank, _ := slices.BinarySearchFunc(r.lightestFirst, node, r.compare)
	others := slices.Delete(r.lightestFirst, rank, rank+1)
	r.borne[node] += amount
	rank, _ = slices.BinarySearchFunc(others, node, r.compare)
	r.lightestFirst = slices.Insert(others, rank, node)
}
