package rendezvous

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/hashing"
)

func equalScorer(seeds []uint64) *Scorer {
	return New(seeds, slices.Repeat([]uint64{1}, len(seeds)), make([]uint16, len(seeds)))
}

func TestKernelsAgreeAndTiesGoToTheFirst(t *testing.T) {
	r := seeded.Rand(t)
	for n := 1; n <= 70; n++ {
		seeds := make([]uint64, n)
		for i := range seeds {
			seeds[i] = hashing.Mix(r.Uint64N(uint64(n))) // with repeats, which tie
		}
		c := &equalScorer(seeds).classes[0]
		for range 300 {
			key := r.Uint64()
			member, score := c.highest(key)
			wantMember, wantScore := c.highestPortable(key)
			require.Equal(t, wantMember, member)
			require.Equal(t, wantScore, score)
			require.Equal(t, slices.Index(seeds, seeds[member]), member)
		}
	}
}

func TestCostIsAStrictlyFallingLogarithm(t *testing.T) {
	r := seeded.Rand(t)
	scores := []uint32{0, math.MaxUint32 - 1}
	for range 20000 {
		edge := (r.Uint32() | 1<<31) &^ (1<<23 - 1) >> r.IntN(24) // where a segment of the table starts
		scores = append(scores, edge-2, edge-1, r.Uint32N(math.MaxUint32))
	}
	for _, s := range scores {
		require.Greater(t, cost(s), cost(s+1), "score %d", s)
		require.InDelta(t, 32-math.Log2(float64(s)+1), float64(cost(s))/(1<<48), 4e-6)
	}
	assert.Zero(t, cost(math.MaxUint32))
}

// A biased score shows first in which node comes second, so this counts pairs.
func TestWinnersAndRunnersUpAreUnbiased(t *testing.T) {
	const nodes, keysPerPair = 24, 400
	r := seeded.Rand(t)
	seeds := make([]uint64, nodes)
	for i := range seeds {
		seeds[i] = r.Uint64()
	}
	f := equalScorer(seeds)
	var pairs [nodes][nodes]float64
	for hash := range uint64(nodes * (nodes - 1) * keysPerPair) {
		first, search := f.Winner(hash), f.Search(hash)
		pairs[first][search.Next(func(node int) bool { return node != first })]++
	}
	var chiSquare float64
	for first, row := range pairs {
		for _, count := range slices.Delete(row[:], first, first+1) {
			chiSquare += (count - keysPerPair) * (count - keysPerPair) / keysPerPair
		}
	}
	const freedom = nodes*(nodes-1) - 1
	assert.InDelta(t, freedom, chiSquare, 4.5*math.Sqrt(2*freedom))
}
