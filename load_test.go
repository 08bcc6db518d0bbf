package sharding_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// leaderLoads sums the loads by the leader of each partition.
func leaderLoads(layout sharding.Rebalancer, loads []float64) map[string]float64 {
	sums := map[string]float64{}
	for i, load := range loads {
		sums[layout.(interface{ Owners(int) []string }).Owners(i)[0]] += load
	}
	return sums
}

func TestRebalanceByLoadKeepsToTheBudget(t *testing.T) {
	slots, err := sharding.NewSlots(sharding.Nodes("a", "b"), sharding.WithSlotCount(10))
	require.NoError(t, err)
	loads := []float64{10, 10, 10, 10, 10, 2, 2, 2, 2, 2}
	for budget, peak := range map[float64]float64{0: 50, 0.09: 50, 0.1: 40, 0.2: 30, 1: 30} {
		plan, tooHot, err := slots.RebalanceByLoad(sharding.Usage{Loads: loads}, budget)
		require.NoError(t, err)
		assert.Empty(t, tooHot)
		assert.InDelta(t, peak, leaderLoads(plan.To, loads)["a"], 0)
		assert.InDelta(t, (50-peak)/100, plan.Fraction(), 1e-12)
	}
}

func TestRebalanceByLoadFollowsWeights(t *testing.T) {
	slots, err := sharding.NewSlots([]sharding.Node{{ID: "a"}, {ID: "b", Weight: 3}}, sharding.WithSlotCount(16))
	require.NoError(t, err)
	loads := append([]float64{5, 5, 5, 5}, make([]float64, 12)...)
	plan, _, err := slots.RebalanceByLoad(sharding.Usage{Loads: loads}, 1)
	require.NoError(t, err)
	assert.Equal(t, map[string]float64{"a": 5, "b": 15}, leaderLoads(plan.To, loads))
}

func TestRebalanceByLoadPromotesBeforeItTransfers(t *testing.T) {
	slots, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"), sharding.WithSlotCount(18), sharding.WithReplicas(2))
	require.NoError(t, err)
	loads := append(slices.Repeat([]float64{1}, 6), make([]float64, 12)...)
	plan, _, err := slots.RebalanceByLoad(sharding.Usage{Loads: loads}, 1)
	require.NoError(t, err)
	assert.Equal(t, map[string]float64{"a": 2, "b": 2, "c": 2}, leaderLoads(plan.To, loads))
	assert.Zero(t, plan.Fraction())
}

func TestRebalanceByLoadMovesTheMostLoadForTheSize(t *testing.T) {
	ranges, err := sharding.NewKeyRange(sharding.Nodes("a", "b"), []string{"h", "p"})
	require.NoError(t, err)
	plan, _, err := ranges.RebalanceByLoad(sharding.Usage{Loads: []float64{10, 0, 10}, Sizes: []float64{90, 5, 5}}, 1)
	require.NoError(t, err)
	assert.Equal(t, "b", plan.To.Locate("z"))
	assert.InDelta(t, 0.05, plan.Fraction(), 1e-12)
}

func TestRebalanceByLoadRefusesBadInput(t *testing.T) {
	slots, err := sharding.NewSlots(sharding.Nodes("a", "b"), sharding.WithSlotCount(2))
	require.NoError(t, err)
	for message, usage := range map[string]sharding.Usage{
		"neither Loads nor Sizes":     {},
		"3 loads for 2 partitions":    {Loads: []float64{1, 2, 3}},
		"0 sizes for 2 partitions":    {Loads: []float64{1, 2}, Sizes: []float64{}},
		"partition 1 has load NaN":    {Loads: []float64{1, math.NaN()}},
		"partition 0 has load -1":     {Loads: []float64{-1, 1}},
		"partition 0 has size +Inf":   {Sizes: []float64{math.Inf(1), 1}},
		"partition 0 has size 1e+308": {Sizes: []float64{1e308, 1e308}},
	} {
		_, _, err := slots.RebalanceByLoad(usage, 1)
		require.ErrorIs(t, err, sharding.ErrInvalidLoad)
		assert.ErrorContains(t, err, message)
	}
	for _, budget := range []float64{-0.1, 10, math.NaN()} {
		_, _, err := slots.RebalanceByLoad(sharding.Usage{Loads: []float64{1, 2}}, budget)
		assert.ErrorIs(t, err, sharding.ErrInvalidOption)
	}
}
