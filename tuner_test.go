package sharding_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// A tuning applies a tuner's plans to a layout, on a clock of its own.
type tuning struct {
	*testing.T
	tuner  *sharding.RangeTuner
	layout *sharding.KeyRange
	now    time.Time
	budget float64
	tooHot []int
}

func newTuning(t *testing.T, cfg sharding.RangeTunerConfig, nodes []sharding.Node, splits []string, opts ...sharding.Option) *tuning {
	tn := &tuning{T: t, budget: 1}
	cfg.Now = func() time.Time { return tn.now }
	var err error
	tn.tuner, err = sharding.NewRangeTuner(cfg)
	require.NoError(t, err)
	tn.layout, err = sharding.NewKeyRange(nodes, splits, opts...)
	require.NoError(t, err)
	return tn
}

// measure spreads a total evenly over the keys.
func (tn *tuning) measure(keys []string, total float64) []float64 {
	amounts := make([]float64, tn.layout.Len())
	for _, key := range keys {
		amounts[tn.layout.Index(key)] += total / float64(len(keys))
	}
	return amounts
}

func (tn *tuning) apply(usage sharding.Usage, after time.Duration) *sharding.Plan {
	tn.now = tn.now.Add(after)
	plan, tooHot, err := tn.tuner.Plan(tn.layout, usage, tn.budget)
	require.NoError(tn, err)
	require.LessOrEqual(tn, plan.Fraction(), tn.budget+1e-6)
	tn.layout, tn.tooHot = plan.To.(*sharding.KeyRange), tooHot
	return plan
}

func (tn *tuning) serve(keys []string, total float64, after time.Duration) {
	tn.apply(sharding.Usage{Loads: tn.measure(keys, total), Keys: keys}, after)
}

func ascendingKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("k%05d", i)
	}
	return keys
}

func TestTunerGrowsFromOneRange(t *testing.T) {
	nodes := make([]sharding.Node, 6)
	for i := range nodes {
		nodes[i] = sharding.Node{ID: fmt.Sprint("n", i), Zone: fmt.Sprint(i % 3)}
	}
	keys := ascendingKeys(3000)
	for _, budget := range []float64{1, 0.1} {
		tn := newTuning(t, sharding.RangeTunerConfig{}, nodes, nil, sharding.WithReplicas(3))
		tn.budget = budget
		for range 20 {
			tn.serve(keys, 6000, time.Minute)
		}
		loads, held := leaderLoads(tn.layout, tn.measure(keys, 6000)), map[string]int{}
		for i := range tn.layout.Len() {
			zones := map[int]bool{}
			for _, id := range tn.layout.Owners(i) {
				held[id]++
				zones[int(id[1])%3] = true
			}
			assert.Len(t, zones, 3)
		}
		for _, node := range nodes {
			assert.InEpsilon(t, 1000, loads[node.ID], 0.15)
			assert.InEpsilon(t, float64(tn.layout.Len())/2, held[node.ID], 0.15)
		}
	}
}

func TestTunerEvensSizesOverAllCopies(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{MaxSize: 64}, sharding.Nodes("a", "b", "c", "d"), nil, sharding.WithReplicas(2))
	keys := ascendingKeys(1000)
	tn.apply(sharding.Usage{Sizes: []float64{1000}, Keys: keys}, 0)
	stored := map[string]float64{}
	for i, size := range tn.measure(keys, 1000) {
		assert.LessOrEqual(t, size, 64.0)
		for _, id := range tn.layout.Owners(i) {
			stored[id] += size
		}
	}
	assert.Equal(t, 20, tn.layout.Len())
	assert.Less(t, slices.Max(slices.Collect(maps.Values(stored))), 550.0)
}

func TestTunerMergesOnlyAfterAQuietCoolDown(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 1000}, sharding.Nodes("a", "b", "c"), nil)
	keys := ascendingKeys(600)
	tn.serve(keys, 2000, 0)
	require.Equal(t, 3, tn.layout.Len())
	split := tn.layout.Fingerprint()
	for range 60 {
		for _, load := range []float64{0, 2000} {
			tn.serve(keys, load, 10*time.Second)
			require.Equal(t, split, tn.layout.Fingerprint())
		}
	}
	for range 30 {
		tn.serve(keys, 0, 10*time.Second)
		require.Equal(t, split, tn.layout.Fingerprint())
	}
	tn.serve(keys, 0, 10*time.Second)
	assert.Equal(t, 2, tn.layout.Len())
	for range 31 {
		tn.serve(keys, 0, 10*time.Second)
	}
	assert.Equal(t, 1, tn.layout.Len())
}

func TestTunerNeverMergesWhatItWouldSplit(t *testing.T) {
	keys := ascendingKeys(1000)
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 1000}, sharding.Nodes("a"), sharding.SplitPoints(keys, 20))
	for step := range 300 {
		before := tn.layout.Len()
		tn.serve(keys, float64(step%2*2000), 10*time.Second)
		require.LessOrEqual(t, tn.layout.Len(), before)
	}
	assert.Equal(t, 5, tn.layout.Len())
}

func TestTunerSettlesUnderNoise(t *testing.T) {
	r, keys := seeded.Rand(t), ascendingKeys(2000)
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 100}, sharding.Nodes("a", "b", "c", "d", "e"), nil)
	for step := range 100 {
		loads := tn.measure(keys, 4000)
		for i := range loads {
			loads[i] *= 0.98 + 0.04*r.Float64()
		}
		plan := tn.apply(sharding.Usage{Loads: loads, Keys: keys}, time.Minute)
		if step >= 20 {
			require.Empty(t, slices.Collect(plan.Moves()))
		}
	}
}

func TestTunerLeavesAMovedRangeForACoolDown(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 100}, sharding.Nodes("a", "b"), []string{"h", "p"})
	usage := sharding.Usage{Loads: []float64{60, 0, 60}, Sizes: []float64{1, 99, 99}}
	for range 2 { // a plan that is not carried out holds nothing back
		plan, _, err := tn.tuner.Plan(tn.layout, usage, 0.01)
		require.NoError(t, err)
		require.Equal(t, "b", plan.To.Locate("e"))
	}
	tn.budget = 0.01
	tn.apply(usage, 0)
	usage.Loads = []float64{60, 60, 0}
	assert.Equal(t, "b", tn.apply(usage, 4*time.Minute).To.Locate("e"))
	assert.Equal(t, "a", tn.apply(usage, time.Minute).To.Locate("e"))
}

func TestTunerMergesOntoTheLargerRangeWithinTheBudget(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{MaxSize: 1000, CoolDown: time.Second}, sharding.Nodes("a", "b"), []string{"m"})
	usage := sharding.Usage{Sizes: []float64{10, 90}}
	tn.budget = 0.05
	tn.apply(usage, 0)
	tn.apply(usage, time.Second)
	assert.Equal(t, 2, tn.layout.Len())
	tn.budget = 0.1
	tn.apply(usage, time.Second)
	assert.Equal(t, []sharding.Range{{Owner: "b"}}, slices.Collect(tn.layout.Scan("", "")))
}

func TestTunerIsolatesAndNamesAHotKey(t *testing.T) {
	for _, hot := range []string{"", "k00000", "k00050", "k00099"} {
		tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 500}, sharding.Nodes("a", "b"), nil)
		keys := append(ascendingKeys(100), slices.Repeat([]string{hot}, 900)...)
		for range 3 {
			tn.serve(keys, 1000, time.Second)
		}
		assert.Equal(t, []int{tn.layout.Index(hot)}, tn.tooHot, hot)
		assert.InDelta(t, 900, tn.measure(keys, 1000)[tn.layout.Index(hot)], 1.5)
		assert.LessOrEqual(t, tn.layout.Len(), 4)
	}
}

func TestTunerNamesARangeWithoutASample(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 10}, sharding.Nodes("a", "b"), []string{"m"})
	tn.apply(sharding.Usage{Loads: []float64{5, 1e300}, Keys: []string{"a", "b"}}, 0)
	assert.Equal(t, []int{1}, tn.tooHot)
}

func TestTunerWithoutLimitsLeavesAnIdleLayoutAlone(t *testing.T) {
	tn := newTuning(t, sharding.RangeTunerConfig{}, sharding.Nodes("a", "b"), []string{"m"})
	for range 3 {
		tn.serve(ascendingKeys(10), 0, time.Hour)
	}
	assert.Equal(t, 2, tn.layout.Len())
	assert.Empty(t, tn.tooHot)
}

func TestTunerRefusesBadInput(t *testing.T) {
	for _, cfg := range []sharding.RangeTunerConfig{{MaxLoad: -1}, {MaxSize: math.NaN()}, {MaxLoad: math.Inf(1)}, {CoolDown: -1}} {
		_, err := sharding.NewRangeTuner(cfg)
		require.ErrorIs(t, err, sharding.ErrInvalidOption)
	}
	tn := newTuning(t, sharding.RangeTunerConfig{MaxLoad: 1, MaxSize: 1}, sharding.Nodes("a"), nil)
	for _, usage := range []sharding.Usage{{}, {Loads: []float64{1}}, {Sizes: []float64{1}}} {
		_, _, err := tn.tuner.Plan(tn.layout, usage, 1)
		require.ErrorIs(t, err, sharding.ErrInvalidLoad)
	}
	_, _, err := tn.tuner.Plan(nil, sharding.Usage{}, 1)
	assert.ErrorIs(t, err, sharding.ErrIncompatible)
}
