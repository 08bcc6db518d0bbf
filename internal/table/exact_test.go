package table

import (
	"math"
	"math/bits"
	"slices"
)

// An edge is followed by its reverse.
type edge struct{ from, to, room, cost int }

// fewestTransfers solves the min-cost flow on an explicit graph, one unit at a
// time by Bellman-Ford. It balances copies and knows nothing of leaders.
func fewestTransfers(nodes []Node, current []Partition, quotas []band) int {
	const must = -1_000_000 // the cost of an edge that a lower bound needs filled
	var edges []edge
	source, sink, vertices, required := len(nodes), len(nodes)+1, len(nodes)+2, 0
	link := func(from, to int, b band, cost int) {
		required += b.low
		edges = append(edges,
			edge{from, to, b.low, cost + must}, edge{to, from, 0, -cost - must},
			edge{from, to, b.high - b.low, cost}, edge{to, from, 0, -cost})
	}
	for node, quota := range quotas {
		link(node, sink, quota, 0)
	}
	for _, p := range current {
		row := vertices
		vertices++
		link(source, row, band{0, p.Copies}, 0)
		for zone, b := range zoneBands(nodes, p.Copies) {
			link(row, vertices, b, 0)
			for i, node := range nodes {
				if node.Zone == zone {
					link(vertices, i, band{0, 1}, cost(p.Owners, uint16(i)))
				}
			}
			vertices++
		}
	}
	return cheapestFlow(edges, vertices, source, sink) - required*must
}

func cheapestFlow(edges []edge, vertices, source, sink int) int {
	for total := 0; ; {
		distance, via := slices.Repeat([]int{math.MaxInt}, vertices), make([]int, vertices)
		distance[source] = 0
		for changed := true; changed; {
			changed = false
			for i, e := range edges {
				if e.room > 0 && distance[e.from] < math.MaxInt && distance[e.from]+e.cost < distance[e.to] {
					distance[e.to], via[e.to], changed = distance[e.from]+e.cost, i, true
				}
			}
		}
		if distance[sink] == math.MaxInt {
			return total
		}
		total += distance[sink]
		for v := sink; v != source; v = edges[via[v]].from {
			edges[via[v]].room--
			edges[via[v]^1].room++
		}
	}
}

// fewestTransfersWithLeaders tries every table of up to 8 nodes, merging those
// with equal counts. It reports false if none balances both copies and leaders.
func fewestTransfersWithLeaders(nodes []Node, current []Partition, q *quotas) (int, bool) {
	type counts struct{ copies, leads [8]int8 }
	best := map[counts]int{{}: 0}
	for _, p := range current {
		next := map[counts]int{}
		for _, owners := range allRows(nodes, p.Copies) {
			for state, transfers := range best {
				state.leads[owners[0]]++
				fits := int(state.leads[owners[0]]) <= q.leads[owners[0]].high
				for _, node := range owners {
					state.copies[node]++
					fits = fits && int(state.copies[node]) <= q.copies[node].high
				}
				transfers += newcomers(p.Owners, owners)
				if known, ok := next[state]; fits && (!ok || transfers < known) {
					next[state] = transfers
				}
			}
		}
		best = next
	}
	fewest := math.MaxInt
	for state, transfers := range best {
		fits := true
		for node := range nodes {
			fits = fits && int(state.copies[node]) >= q.copies[node].low && int(state.leads[node]) >= q.leads[node].low
		}
		if fits {
			fewest = min(fewest, transfers)
		}
	}
	return fewest, fewest < math.MaxInt
}

// allRows lists every set of owners that obeys the zone rule, once for each leader.
func allRows(nodes []Node, copies int) [][]uint16 {
	var rows [][]uint16
	bands := zoneBands(nodes, copies)
	for set := range uint(1) << len(nodes) {
		var owners []uint16
		for rest := set; rest != 0; rest &= rest - 1 {
			owners = append(owners, uint16(bits.TrailingZeros(rest)))
		}
		if len(owners) == copies && obeysZones(nodes, bands, owners) {
			for i := range owners {
				rows = append(rows, slices.Concat(owners[i:], owners[:i]))
			}
		}
	}
	return rows
}
