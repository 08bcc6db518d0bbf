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

func peakOf(nodes []Node, rows [][]uint16, load Load) float64 {
	levels := make([]float64, len(nodes))
	for row, owners := range rows {
		for i, node := range owners {
			if i == 0 || load.EveryCopy {
				levels[node] += load.Amounts[row] / float64(nodes[node].Weight)
			}
		}
	}
	return slices.Max(levels)
}

func spent(before *Table, rows [][]uint16, load Load) float64 {
	total := 0.0
	for row, owners := range rows {
		total += float64(newcomers(before.Owners(row), owners)) * load.Costs[row]
	}
	return total
}

func randomLoad(r *rand.Rand, partitions int) Load {
	load := Load{EveryCopy: r.IntN(3) == 0, Budget: float64(r.IntN(2 * partitions))}
	for range partitions {
		load.Amounts = append(load.Amounts, float64(r.IntN(1<<r.IntN(8))))
		load.Costs = append(load.Costs, float64(r.IntN(4)))
	}
	return load
}

func TestLowerPeakStopsOnlyWhenNoMoveHelps(t *testing.T) {
	r := seeded.Rand(t)
	for range 1000 {
		nodes := randomNodes(r, 1+r.IntN(6))
		partitions, copies := 1+r.IntN(20), 1+r.IntN(min(len(nodes), 3))
		before, load := Contiguous(nodes, partitions, copies), randomLoad(r, partitions)
		after, _ := LowerPeak(nodes, before, load)
		rows := rowsOf(after)
		requireSpread(t, nodes, after)
		require.LessOrEqual(t, spent(before, rows, load), load.Budget)
		peak := peakOf(nodes, rows, load)
		if peak >= peakOf(nodes, rowsOf(before), load) {
			require.Equal(t, before, after, "moved without lowering the peak")
		}
		candidates := allRows(nodes, copies)
		for row, owners := range rowsOf(after) {
			for _, rows[row] = range candidates {
				if newcomers(owners, rows[row]) <= 1 && spent(before, rows, load) <= load.Budget {
					require.GreaterOrEqual(t, peakOf(nodes, rows, load), peak*(1-1e-6), "%v for %v in %v, %+v, %v", rows[row], row, rowsOf(after), load, nodes)
				}
			}
			rows[row] = owners
		}
	}
}

func TestEvenLoadKeepsItsLimits(t *testing.T) {
	r := seeded.Rand(t)
	for range 1000 {
		nodes := randomNodes(r, 1+r.IntN(8))
		partitions := 1 + r.IntN(40)
		before, load := Contiguous(nodes, partitions, 1+r.IntN(min(len(nodes), 3))), randomLoad(r, partitions)
		load.Fixed = make([]bool, partitions)
		load.Fixed[0] = true
		after := EvenLoad(nodes, before, load, 0)
		requireSpread(t, nodes, after)
		require.LessOrEqual(t, spent(before, rowsOf(after), load), load.Budget)
		require.LessOrEqual(t, peakOf(nodes, rowsOf(after), load), peakOf(nodes, rowsOf(before), load))
		require.Equal(t, before.Owners(0), after.Owners(0))
	}
}

func TestOnlyEvenLoadGoesPastANodeThatCannotBeHelped(t *testing.T) {
	before := fromRows([][]uint16{{0}, {1}, {1}})
	load := Load{Amounts: []float64{100, 20, 20}, Costs: []float64{1, 1, 1}, Budget: 3}
	lowered, tooHot := LowerPeak(cluster(3, 1), before, load)
	assert.Equal(t, before, lowered)
	assert.Equal(t, []int{0}, tooHot)
	assert.Equal(t, []int{1, 1, 1}, tally(rowsOf(EvenLoad(cluster(3, 1), before, load, 0)), 3))
}

func BenchmarkLowerPeak(b *testing.B) {
	const partitions = 16384
	for _, n := range []int{3, 100, 1000} {
		for _, copies := range []int{1, 3} {
			b.Run(fmt.Sprintf("nodes=%d/copies=%d", n, copies), func(b *testing.B) {
				nodes, r := cluster(n, 4), rand.New(rand.NewPCG(1, 2))
				table := Contiguous(nodes, partitions, copies)
				load := Load{Costs: slices.Repeat([]float64{1}, partitions), Budget: partitions}
				for p := range partitions {
					load.Amounts = append(load.Amounts, r.ExpFloat64()*float64(p))
				}
				var lowered *Table
				for b.Loop() {
					lowered, _ = LowerPeak(nodes, table, load)
				}
				b.ReportMetric(peakOf(nodes, rowsOf(lowered), load)*float64(n)/sum(load.Amounts), "peak/mean")
				b.ReportMetric(spent(table, rowsOf(lowered), load), "transfers")
			})
		}
	}
}
