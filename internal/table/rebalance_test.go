package table

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestTransfersOfKnownChanges(t *testing.T) {
	for _, c := range []struct{ partitions, copies, from, to, transfers, leaders int }{
		{1000, 1, 3, 4, 250, 250},
		{16384, 1, 4, 6, 5460, 5460},
		{1200, 1, 4, 3, 300, 300},
		{1200, 3, 5, 6, 600, 200},
		{1200, 3, 6, 5, 600, 200},
		{1200, 2, 4, 8, 1200, 600},
	} {
		nodes := cluster(c.to, 1)
		current, table := resized(Contiguous(cluster(c.from, 1), c.partitions, c.copies), c.from, nodes)
		requireBalanced(t, nodes, table)
		transfers, leaders := changes(current, table)
		assert.Equal(t, c.transfers, transfers, "%+v", c)
		assert.Equal(t, c.leaders, leaders, "%+v", c)
	}
}

func TestOnlyAJoiningNodeGainsCopies(t *testing.T) {
	current, table := resized(Contiguous(cluster(5, 1), 1000, 3), 5, cluster(6, 1))
	for p, was := range current {
		assert.Subset(t, append(was.Owners, 5), table.Owners(p))
	}
}

// randomPartitions has owners that may be too many, too few or badly spread.
func randomPartitions(r *rand.Rand, nodes, partitions int) []Partition {
	copies, old := 1+r.IntN(min(nodes, 4)), min(nodes, 1+r.IntN(2*nodes))
	current := make([]Partition, partitions)
	for p := range current {
		current[p] = Partition{Copies: copies, LeaderLeft: r.IntN(5) == 0}
		for _, node := range r.Perm(old)[:min(old, copies+1-r.IntN(3))] {
			current[p].Owners = append(current[p].Owners, uint16(node))
		}
	}
	return current
}

func TestNoBalancedTableNeedsFewerTransfers(t *testing.T) {
	r := seeded.Rand(t)
	for range 1000 {
		nodes := randomNodes(r, 1+r.IntN(8))
		current := randomPartitions(r, len(nodes), 1+r.IntN(4<<r.IntN(4)))
		table := Rebalance(nodes, current)
		requireBalanced(t, nodes, table)

		q := quotasOf(nodes, rowsOf(table))
		transfers, _ := changes(current, table)
		fewest := fewestTransfers(nodes, current, q.copies)
		if transfers > fewest {
			fewest, _ = fewestTransfersWithLeaders(nodes, current, q)
		}
		require.Equal(t, fewest, transfers, "%v on %v", current, nodes)
		require.Equal(t, table, Rebalance(nodes, current), "not deterministic")
		require.Equal(t, table, Rebalance(nodes, without(table)), "a balanced table changed")
	}
}

func TestExtraFollowersAreBalancedWhereTheyCanBe(t *testing.T) {
	r := seeded.Rand(t)
	for range 300 {
		nodes := randomNodes(r, 1+r.IntN(5))
		current := randomPartitions(r, len(nodes), 1+r.IntN(6))
		hot := &current[r.IntN(len(current))]
		hot.Copies += r.IntN(len(nodes) - hot.Copies + 1)
		table := Rebalance(nodes, current)
		requireSpread(t, nodes, table)
		for p, was := range current {
			require.Len(t, table.Owners(p), was.Copies)
		}
		if _, possible := fewestTransfersWithLeaders(nodes, current, quotasOf(nodes, rowsOf(table))); possible {
			requireBalanced(t, nodes, table)
		}
	}
}

func TestFollowersMoveWhenBalancedCopiesLeaveNoBalancedLeaders(t *testing.T) {
	// Nodes 0 and 1 have all 40 followers, and each node is to have 10.
	current := without(Contiguous(cluster(4, 1), 400, 1))
	for p := range 20 {
		current[p].Owners, current[p].Copies = []uint16{0, 1}, 2
		current[100+p].Owners, current[100+p].Copies = []uint16{1, 0}, 2
	}
	table := Rebalance(cluster(4, 1), current)
	requireBalanced(t, cluster(4, 1), table)
	transfers, _ := changes(current, table)
	assert.Equal(t, 20, transfers)
}

func TestAnUnreachableBalanceCausesNoChurn(t *testing.T) {
	// Equal leaderships and equal copies would need more followers in the
	// smallest zone than the zone rule allows while other zones lead.
	nodes := cluster(11, 4)
	current := without(Contiguous(nodes, 1000, 1))
	for p := range 50 {
		current[p].Copies = 4
	}
	table := Rebalance(nodes, current)
	for range 5 {
		table = Rebalance(nodes, without(table))
	}
	requireSpread(t, nodes, table)
	assert.Equal(t, table, Rebalance(nodes, without(table)))
}

func TestSuccessorsStayScattered(t *testing.T) {
	for _, c := range []struct{ copies, zones int }{{2, 1}, {2, 2}, {2, 4}, {3, 1}, {3, 3}, {3, 4}} {
		const partitions = 3000
		size := 4
		table := Contiguous(cluster(size, c.zones), partitions, c.copies)
		for _, next := range []int{8, 9, 10, 11, 12, 11, 10, 6, 12} {
			nodes := cluster(next, c.zones)
			var current []Partition
			current, table = resized(table, size, nodes)
			requireBalanced(t, nodes, table)
			requireScattered(t, nodes, table)
			_, leaders := changes(current, table)
			needed := partitions * max(size-next, next-size) / max(size, next)
			assert.LessOrEqual(t, leaders, needed*5/4, "%+v from %d to %d", c, size, next)
			size = next
		}
	}
}

func TestLeadersRotateWhenNoCopyCanScatterSuccessors(t *testing.T) {
	// Each node's successor is the next, and only one copy needs to move.
	var current []Partition
	for p := range uint16(300) {
		current = append(current, Partition{Owners: []uint16{p % 3, (p + 1) % 3}, Copies: 2})
	}
	current[0].Owners = current[0].Owners[:1]
	table := Rebalance(cluster(3, 1), current)
	requireBalanced(t, cluster(3, 1), table)
	requireScattered(t, cluster(3, 1), table)
	transfers, _ := changes(current, table)
	assert.Equal(t, 1, transfers)
}

func TestSingleCopiesStayInFewRuns(t *testing.T) {
	const partitions = 4096
	table := Contiguous(cluster(3, 1), partitions, 1)
	for n := 4; n <= 10; n++ {
		// A join cuts every node once, and two neighbours can share a cut.
		before := countRuns(table)
		_, table = resized(table, n-1, cluster(n, 1))
		assert.LessOrEqual(t, countRuns(table), before+(n+1)/2+1)
	}
	r := seeded.Rand(t)
	for range 50 {
		table = Rebalance(cluster(11, 1), without(table))
		table = Rebalance(cluster(10, 1), without(table, uint16(r.IntN(11))))
		requireBalanced(t, cluster(10, 1), table)
		require.LessOrEqual(t, countRuns(table), 80)
	}
}

func TestTenThousandNodes(t *testing.T) {
	nodes := cluster(10_000, 4)
	table := Contiguous(nodes, 16384, 3)
	held := tally(rowsOf(table), len(nodes))
	current, table := resized(table, len(nodes), nodes[:9996])
	requireBalanced(t, nodes[:9996], table)
	transfers, _ := changes(current, table)
	assert.Equal(t, held[9996]+held[9997]+held[9998]+held[9999], transfers)
}

func TestRebalanceLeavesItsInputAlone(t *testing.T) {
	table := Contiguous(cluster(5, 2), 500, 2)
	current := without(table, 1)
	Rebalance(cluster(7, 3), current)
	assert.True(t, slices.EqualFunc(without(table, 1), current, func(a, b Partition) bool { return slices.Equal(a.Owners, b.Owners) }))
}

func BenchmarkRebalance(b *testing.B) {
	for _, n := range []int{20, 100, 1000, 10000} {
		table := Contiguous(cluster(n, 4), 16384, 3)
		reweighted := cluster(n, 4)
		for i := range reweighted {
			reweighted[i].Weight += uint64(i % 3)
		}
		for _, c := range []struct {
			name  string
			nodes []Node
		}{
			{"join", cluster(n+1, 4)}, {"leave", cluster(n-1, 4)}, {"double", cluster(2*n, 4)}, {"halve", cluster(n/2, 4)},
			{"reweight", reweighted}, {"rezone", cluster(n, 3)},
		} {
			b.Run(fmt.Sprintf("nodes=%d/%s", n, c.name), func(b *testing.B) {
				current, _ := resized(table, n, c.nodes)
				b.ReportAllocs()
				for b.Loop() {
					Rebalance(c.nodes, current)
				}
			})
		}
	}
}
