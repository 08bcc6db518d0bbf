package table

import (
	"cmp"
	"math/big"
	"math/bits"
	"slices"
)

// Everything in this file is frozen: docs/reference/tables.md specifies it.

// Contiguous returns the first table of a Slots layout: each node leads one run
// of partitions, in proportion to its weight.
func Contiguous(nodes []Node, partitions, copies int) *Table {
	return fromRows(firstRows(nodes, runLengths(nodes, partitions), partitions, copies))
}

// Interleaved returns the first table of a KeyRange layout: the nodes take turns
// to lead, in proportion to their weights.
func Interleaved(nodes []Node, partitions, copies int) *Table {
	if !slices.ContainsFunc(nodes, func(node Node) bool { return node.Weight != nodes[0].Weight }) {
		return RoundRobin(nodes, partitions, copies)
	}
	return fromRows(spaced(firstRows(nodes, runLengths(nodes, partitions), partitions, copies), len(nodes)))
}

// RoundRobin lets node i % n lead partition i, whatever the weights.
func RoundRobin(nodes []Node, partitions, copies int) *Table {
	n := len(nodes)
	equals, leads, starts := make([]Node, n), make([]int, n), make([]int, n+1)
	for i, node := range nodes {
		equals[i] = Node{Weight: 1, Zone: node.Zone}
		leads[i] = (partitions + n - 1 - i) / n
		starts[i+1] = starts[i] + leads[i]
	}
	rows := firstRows(equals, leads, partitions, copies)
	t := new(Table)
	for p := range partitions {
		t.Append(rows[starts[p%n]+p/n]...)
	}
	return t
}

// spaced spreads each leader's rows evenly: of its n rows, row k stands at
// (k + 1/2) / n. The rows come sorted by leader, and ties stay so.
func spaced(rows [][]uint16, nodes int) [][]uint16 {
	leads, starts := make([]int64, nodes), make([]int, nodes)
	order := make([]int, len(rows))
	for row, owners := range slices.Backward(rows) {
		leads[owners[0]]++
		starts[owners[0]], order[row] = row, row
	}
	slices.SortFunc(order, func(a, b int) int {
		i, j := rows[a][0], rows[b][0]
		return cmp.Or(cmp.Compare(int64(2*(a-starts[i])+1)*leads[j], int64(2*(b-starts[j])+1)*leads[i]), a-b)
	})
	result := make([][]uint16, len(rows))
	for place, row := range order {
		result[place] = rows[row]
	}
	return result
}

// runLengths ends each run at its cumulative share, rounded half up.
func runLengths(nodes []Node, partitions int) []int {
	var total, sum, end, weight big.Int
	for _, node := range nodes {
		total.Add(&total, weight.SetUint64(node.Weight))
	}
	lengths, start := make([]int, len(nodes)), 0
	twice := big.NewInt(2 * int64(partitions))
	for i, node := range nodes {
		sum.Add(&sum, weight.SetUint64(node.Weight))
		end.Mul(&sum, twice).Quo(&end, &total)
		lengths[i] = (int(end.Int64())+1)/2 - start
		start += lengths[i]
	}
	return lengths
}

// firstRows returns the owners of every partition, sorted by leader.
func firstRows(nodes []Node, leads []int, partitions, copies int) [][]uint16 {
	if copies == 1 {
		return leaderRows(leads, partitions, 1)
	}
	q := newQuotas(nodes, map[int]int{copies: partitions})
	leads, held := q.round(leads)
	rows := leaderRows(leads, partitions, copies)
	drawFollowers(rows, q.zones, leads, held, copies)
	inherited := make([]int, len(nodes))
	rest := rows
	for _, count := range leads {
		nameSuccessors(nodes, rest[:count], inherited)
		rest = rest[count:]
	}
	return rows
}

// leaderRows returns rows that hold a leader and have room for followers.
func leaderRows(leads []int, partitions, copies int) [][]uint16 {
	rows, cells := make([][]uint16, 0, partitions), make([]uint16, partitions*copies)
	for node, count := range leads {
		for range count {
			rows = append(rows, append(cells[:0:copies], uint16(node)))
			cells = cells[copies:]
		}
	}
	return rows
}

// nameSuccessors puts second, in each of one leader's rows, the follower that has
// inherited least for its weight. inherited is all zeros before and after.
func nameSuccessors(nodes []Node, rows [][]uint16, inherited []int) {
	for _, owners := range rows {
		best := 1
		for i := 2; i < len(owners); i++ {
			a, b := owners[i], owners[best]
			if lessPerWeight(inherited[a]+1, nodes[a], inherited[b]+1, nodes[b]) {
				best = i
			}
		}
		owners[1], owners[best] = owners[best], owners[1]
		inherited[owners[1]]++
	}
	for _, owners := range rows {
		inherited[owners[1]] = 0
	}
}

// lessPerWeight reports whether x/a.Weight < y/b.Weight.
func lessPerWeight(x int, a Node, y int, b Node) bool {
	xHigh, xLow := bits.Mul64(uint64(x), b.Weight)
	yHigh, yLow := bits.Mul64(uint64(y), a.Weight)
	return xHigh < yHigh || xHigh == yHigh && xLow < yLow
}
