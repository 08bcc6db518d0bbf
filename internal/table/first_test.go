package table

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestContiguousMatchesRedisClusterCreate(t *testing.T) {
	for _, lasts := range [][]int{
		{5460, 10922, 16383},
		{3276, 6553, 9829, 13106, 16383},
		{2730, 5460, 8191, 10922, 13652, 16383},
		{2340, 4680, 7021, 9361, 11702, 14042, 16383},
	} {
		var want []uint16
		for node, last := range lasts {
			want = append(want, slices.Repeat([]uint16{uint16(node)}, last+1-len(want))...)
		}
		for copies := 1; copies <= 3; copies++ {
			assert.Equal(t, want, Contiguous(cluster(len(lasts), 1), 16384, copies).leaders)
		}
	}
}

// Users' data lies where these say. They must never change.
func TestFirstTablesAreFrozen(t *testing.T) {
	assert.Equal(t, "[[0 1] [0 3] [1 0] [1 2] [2 1] [2 3] [3 0] [3 2]]", fmt.Sprint(rowsOf(Contiguous(cluster(4, 1), 8, 2))))
	assert.Equal(t, "[[0 1 2] [1 0 2] [2 1 4] [3 1 4] [4 3 0] [0 3 2]]", fmt.Sprint(rowsOf(RoundRobin(cluster(5, 2), 6, 3))))
	weighted := []Node{{1e15, 0}, {1, 1}, {3e14, 2}, {7e14, 1}, {123456789012345, 0}, {5e14, 2}, {5e14, 3}}
	for _, c := range []struct {
		table  *Table
		digest string
	}{
		{Contiguous(weighted, 1000, 1), "bf10be93715092dd"},
		{Contiguous(weighted, 1000, 3), "48f28f6c1843927a"},
		{Contiguous(weighted, 3, 5), "9ed17d0fb546a5b0"},
		{Contiguous(cluster(100, 4), 16384, 3), "ec38e9e3ce8384de"},
		{Contiguous(zoned(1, 5, 40), 101, 32), "1657303280d2e6b4"},
		{RoundRobin(zoned(2, 3, 9), 500, 2), "14e32549e4c4fe28"},
		{RoundRobin(cluster(50, 3), 7, 4), "27cda1c89b88a0a5"},
	} {
		assert.Equal(t, c.digest, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, rowsOf(c.table)))))
	}
}

func TestStrides(t *testing.T) {
	// The initial values of SHA-512 are defined the same way.
	assert.Equal(t, []uint64{0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b}, strides(3))
}

func TestFirstTablesAreBalanced(t *testing.T) {
	r := seeded.Rand(t)
	for range 1000 {
		nodes := randomNodes(r, 1+r.IntN(12))
		partitions, copies := 1+r.IntN(5<<r.IntN(5)), 1+r.IntN(min(len(nodes), 6))
		slots := Contiguous(nodes, partitions, copies)
		requireBalanced(t, nodes, slots)
		require.True(t, slices.IsSorted(slots.leaders))
		require.Len(t, slots.owners, partitions*copies)

		ranges := RoundRobin(nodes, partitions, copies)
		for i := range nodes {
			nodes[i].Weight = 1
		}
		requireBalanced(t, nodes, ranges)
		for p, leader := range ranges.leaders {
			require.Equal(t, p%len(nodes), int(leader))
		}
	}
}

func TestWeightedRangesAreInterleaved(t *testing.T) {
	assert.Equal(t, []uint16{0, 0, 1, 2, 0, 0, 0, 0, 1, 2, 0, 0}, Interleaved([]Node{{4, 0}, {1, 0}, {1, 0}}, 12, 1).leaders)
	r := seeded.Rand(t)
	for range 300 {
		nodes := randomNodes(r, 1+r.IntN(12))
		requireBalanced(t, nodes, Interleaved(nodes, 1+r.IntN(80), 1+r.IntN(min(len(nodes), 6))))
	}
}

func TestLeadershipIsNotRoundedUpPastCopies(t *testing.T) {
	// By cumulative rounding each node of zone 0 would lead a partition, but the
	// zone holds three copies, and two of them are the heavy node's.
	nodes := []Node{{30, 2}, {37, 0}, {148, 0}, {37, 0}, {48, 1}}
	require.Equal(t, []int{0, 1, 1, 1, 0}, runLengths(nodes, 3))
	requireBalanced(t, nodes, Contiguous(nodes, 3, 2))
}

func TestZonesOfOneAndFiveHoldOneAndThree(t *testing.T) {
	for _, owners := range rowsOf(Contiguous(zoned(1, 5), 60, 4)) {
		assert.Contains(t, owners, uint16(0))
		assert.Len(t, owners, 4)
	}
}

func TestFirstTablesScatterSuccessors(t *testing.T) {
	for _, nodes := range [][]Node{
		zoned(4), zoned(28), zoned(12, 16), zoned(1, 5, 5), zoned(9, 9, 9), zoned(8, 9, 11), zoned(3, 3, 4), zoned(5, 6, 7, 9),
		{{1, 0}, {2, 0}, {3, 0}, {1, 0}, {2, 0}, {3, 0}},
	} {
		for copies := 2; copies <= 3; copies++ {
			partitions := 21 * len(nodes) * len(nodes)
			requireScattered(t, nodes, Contiguous(nodes, partitions, copies))
			if nodes[1].Weight == 1 {
				requireScattered(t, nodes, RoundRobin(nodes, partitions, copies))
			}
		}
	}
}

func TestDrawerAgreesWithTheManual(t *testing.T) {
	r := seeded.Rand(t)
	for range 300 {
		nodes := randomNodes(r, 2+r.IntN(10))
		partitions, copies := 1+r.IntN(60), 2+r.IntN(min(len(nodes)-1, 5))
		q := newQuotas(nodes, map[int]int{copies: partitions})
		leads, held := q.round(runLengths(nodes, partitions))
		rows := leaderRows(leads, partitions, copies)
		drawFollowers(rows, q.zones, leads, held, copies)
		require.Equal(t, drawSlowly(q.zones, leads, held, partitions, copies), rows)
	}
}

// drawSlowly follows "Followers" in docs/reference/tables.md to the letter.
func drawSlowly(z zones, leads, left []int, partitions, copies int) [][]uint16 {
	rows, stride := leaderRows(leads, partitions, copies), strides(copies)
	tickets, turns := slices.Clone(left), make([]uint64, len(leads))
	rowAt := map[uint64]int{}
	for row := partitions - 1; row >= 0; row-- {
		rowAt[uint64(row)*stride[0]] = row
		turns[rows[row][0]] = uint64(row)
		tickets[rows[row][0]]--
	}
	for done, key := range slices.Sorted(maps.Keys(rowAt)) {
		owners, remaining := rows[rowAt[key]], partitions-done
		draw := func(open func(zone int) bool) {
			var urn []uint16
			for _, node := range slices.Concat(z.members...) {
				if open(z.of[node]) && !slices.Contains(owners, node) {
					urn = append(urn, slices.Repeat([]uint16{node}, tickets[node])...)
				}
			}
			owners = append(owners, urn[scale(turns[owners[0]]*stride[len(owners)], len(urn))])
		}
		inZone := make([]int, len(z.members))
		for node, count := range left {
			inZone[z.of[node]] += count
			if count == remaining && node != int(owners[0]) {
				owners = append(owners, uint16(node))
			}
		}
		for zone, count := range inZone {
			for z.count(owners, zone) < count/remaining {
				draw(func(other int) bool { return other == zone })
			}
		}
		for len(owners) < copies {
			draw(func(zone int) bool { return z.count(owners, zone)*remaining < inZone[zone] })
		}
		turns[owners[0]]++
		left[owners[0]]--
		for _, node := range owners[1:] {
			left[node]--
			tickets[node]--
		}
		rows[rowAt[key]] = owners
	}
	return rows
}

func BenchmarkContiguous(b *testing.B) {
	for _, n := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint("nodes=", n), func(b *testing.B) {
			nodes := cluster(n, 4)
			for b.Loop() {
				Contiguous(nodes, 16384, 3)
			}
		})
	}
}
