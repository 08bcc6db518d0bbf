package table

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// cluster returns equal nodes dealt over the zones in turn.
func cluster(n, zones int) []Node {
	nodes := make([]Node, n)
	for i := range nodes {
		nodes[i] = Node{Weight: 1, Zone: i % zones}
	}
	return nodes
}

// zoned returns equal nodes in zones of the given sizes.
func zoned(sizes ...int) []Node {
	var nodes []Node
	for zone, size := range sizes {
		nodes = append(nodes, slices.Repeat([]Node{{Weight: 1, Zone: zone}}, size)...)
	}
	return nodes
}

func randomNodes(r *rand.Rand, n int) []Node {
	nodes, zones, heaviest := make([]Node, n), 1+r.IntN(n), []uint64{1, 3, 10, 1e15}[r.IntN(4)]
	for i := range nodes {
		nodes[i] = Node{Weight: 1 + r.Uint64N(heaviest), Zone: r.IntN(zones)}
		if r.IntN(20) == 0 {
			nodes[i].Weight = min(nodes[i].Weight*20, 1e15)
		}
	}
	return nodes
}

func rowsOf(t *Table) [][]uint16 {
	rows := make([][]uint16, t.Len())
	for p := range rows {
		rows[p] = t.Owners(p)
	}
	return rows
}

// without returns what is left of a table when some nodes, in order, leave.
func without(t *Table, gone ...uint16) []Partition {
	current := make([]Partition, t.Len())
	for p, owners := range rowsOf(t) {
		current[p] = Partition{Copies: len(owners), LeaderLeft: slices.Contains(gone, owners[0])}
		for _, node := range owners {
			if before, left := slices.BinarySearch(gone, node); !left {
				current[p].Owners = append(current[p].Owners, node-uint16(before))
			}
		}
	}
	return current
}

func changes(current []Partition, t *Table) (transfers, leaders int) {
	for p, was := range current {
		transfers += newcomers(was.Owners, t.Owners(p))
		if was.LeaderLeft || len(was.Owners) == 0 || was.Owners[0] != t.Leader(p) {
			leaders++
		}
	}
	return transfers, leaders
}

// zoneBands is the zone rule as the manual words it.
func zoneBands(nodes []Node, copies int) map[int]band {
	sizes := map[int]int{}
	for _, node := range nodes {
		sizes[node.Zone]++
	}
	for limit := 1; ; limit++ {
		bands, room := map[int]band{}, 0
		for zone, size := range sizes {
			bands[zone] = band{min(size, limit-1), min(size, limit)}
			room += min(size, limit)
		}
		if room >= copies {
			return bands
		}
	}
}

func obeysZones(nodes []Node, bands map[int]band, owners []uint16) bool {
	for zone, b := range bands {
		count := 0
		for _, node := range owners {
			if nodes[node].Zone == zone {
				count++
			}
		}
		if b.clamp(count) != count {
			return false
		}
	}
	return len(slices.Compact(slices.Sorted(slices.Values(owners)))) == len(owners)
}

func quotasOf(nodes []Node, rows [][]uint16) *quotas {
	partitionsWith := map[int]int{}
	for _, owners := range rows {
		partitionsWith[len(owners)]++
	}
	return newQuotas(nodes, partitionsWith)
}

func within(bands []band, counts []int) bool {
	return slices.EqualFunc(bands, counts, func(b band, count int) bool { return b.clamp(count) == count })
}

func requireSpread(t *testing.T, nodes []Node, table *Table) {
	t.Helper()
	bands := map[int]map[int]band{}
	for p, owners := range rowsOf(table) {
		if bands[len(owners)] == nil {
			bands[len(owners)] = zoneBands(nodes, len(owners))
		}
		if !obeysZones(nodes, bands[len(owners)], owners) {
			require.Failf(t, "zone rule broken", "partition %d has %v of %v", p, owners, nodes)
		}
	}
}

func requireBalanced(t *testing.T, nodes []Node, table *Table) {
	t.Helper()
	requireSpread(t, nodes, table)
	q := quotasOf(nodes, rowsOf(table))
	copies, leads := tally(rowsOf(table), len(nodes)), tally([][]uint16{table.leaders}, len(nodes))
	require.True(t, within(q.copies, copies), "copies %v, quotas %v, nodes %v", copies, q.copies, nodes)
	require.True(t, within(q.leads, leads), "leaderships %v, quotas %v, nodes %v", leads, q.leads, nodes)
}

// worstSuccessor returns the most that a successor inherits from a leader, over its
// weighted share, among the shares of 20 or more.
func worstSuccessor(nodes []Node, table *Table) float64 {
	apart := len(zoneBands(nodes, 1)) >= len(table.Owners(0))
	inherited := map[[2]uint16]float64{}
	for _, owners := range rowsOf(table) {
		inherited[[2]uint16(owners)]++
	}
	leads, worst := tally([][]uint16{table.leaders}, len(nodes)), 0.0
	for pair, count := range inherited {
		eligible := 0.0
		for i, node := range nodes {
			if i != int(pair[0]) && (!apart || node.Zone != nodes[pair[0]].Zone) {
				eligible += float64(node.Weight)
			}
		}
		if share := float64(leads[pair[0]]) * float64(nodes[pair[1]].Weight) / eligible; share >= 20 {
			worst = math.Max(worst, count/share)
		}
	}
	return worst
}

func countRuns(t *Table) int { return len(slices.Compact(slices.Clone(t.leaders))) }

func requireScattered(t *testing.T, nodes []Node, table *Table) {
	t.Helper()
	worst := worstSuccessor(nodes, table)
	require.Positive(t, worst, "too few partitions to judge")
	require.LessOrEqual(t, worst, 1.5, "%d copies on %v", len(table.Owners(0)), nodes)
}

// resized rebalances a table of a cluster to which nodes were added, or from
// which they were removed, at the end.
func resized(t *Table, from int, nodes []Node) ([]Partition, *Table) {
	var gone []uint16
	for node := len(nodes); node < from; node++ {
		gone = append(gone, uint16(node))
	}
	current := without(t, gone...)
	return current, Rebalance(nodes, current)
}
