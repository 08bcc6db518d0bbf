package rollout_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/rollout"
)

var ids = func() []string {
	ids := make([]string, 100_000)
	for i := range ids {
		ids[i] = "user:" + strconv.Itoa(i)
	}
	return ids
}()

func newRollout(t testing.TB, name string, percent float64) *rollout.Rollout {
	t.Helper()
	r, err := rollout.New(name, percent)
	require.NoError(t, err)
	return r
}

// newExperiment names its arms "0", "1" and so on.
func newExperiment(t testing.TB, name string, weights ...int) *rollout.Experiment {
	t.Helper()
	var arms []rollout.Arm
	for i, weight := range weights {
		arms = append(arms, rollout.Arm{Name: strconv.Itoa(i), Weight: weight})
	}
	e, err := rollout.NewExperiment(name, arms...)
	require.NoError(t, err)
	return e
}

// percentOf returns the percentage of ids that match.
func percentOf(match func(id string) bool) float64 {
	n := 0
	for _, id := range ids {
		if match(id) {
			n++
		}
	}
	return 100 * float64(n) / float64(len(ids))
}

// The vectors come from a separate implementation of docs/reference/rollout.md.
func TestAnswersAreFrozen(t *testing.T) {
	data, err := os.ReadFile("testdata/golden.json")
	require.NoError(t, err)
	var golden struct {
		Arms    []rollout.Arm
		Vectors []struct {
			Name, ID, Arm string
			Step          float64
		}
	}
	require.NoError(t, json.Unmarshal(data, &golden))
	require.Len(t, golden.Vectors, 60)
	for _, v := range golden.Vectors {
		assert.False(t, newRollout(t, v.Name, v.Step/100).Includes(v.ID), "%+v", v)
		assert.True(t, newRollout(t, v.Name, (v.Step+1)/100).Includes(v.ID), "%+v", v)
		e, err := rollout.NewExperiment(v.Name, golden.Arms...)
		require.NoError(t, err)
		assert.Equal(t, v.Arm, e.Arm(v.ID), "%+v", v)
	}
}

func TestShareIsThePercentageAndRaisingItDropsNobody(t *testing.T) {
	before := new(rollout.Rollout)
	for _, percent := range []float64{0, 0.01, 1, 20, 30, 30.01, 99.99, 100} {
		r := newRollout(t, "feature", percent)
		sigma := math.Sqrt(percent * (100 - percent) / float64(len(ids)))
		assert.InDelta(t, percent, percentOf(r.Includes), 4*sigma)
		assert.Zero(t, percentOf(func(id string) bool { return before.Includes(id) && !r.Includes(id) }))
		before = r
	}
}

func TestEveryStepSurvivesFloatingPointError(t *testing.T) {
	sum := 0.0
	for step := 1; step <= 10_000; step++ {
		sum += 0.01
		require.Equal(t, newRollout(t, "f", float64(step)/100), newRollout(t, "f", sum))
	}
}

func TestNamesAreIndependent(t *testing.T) {
	inFirstArm := func(name string) func(string) bool {
		e := newExperiment(t, name, 50, 50)
		return func(id string) bool { return e.Arm(id) == "0" }
	}
	halves := []func(string) bool{
		inFirstArm("exp1"), inFirstArm("exp2"), newRollout(t, "exp1", 50).Includes, newRollout(t, "exp2", 50).Includes,
	}
	for i, a := range halves {
		for j, b := range halves[:i] {
			for _, cell := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
				share := percentOf(func(id string) bool { return [2]bool{a(id), b(id)} == cell })
				assert.InDelta(t, 25, share, 1, "splits %d and %d, cell %v", i, j, cell)
			}
		}
	}
}

func TestArmsFollowTheRatiosOfTheirWeights(t *testing.T) {
	e := newExperiment(t, "exp", 0, 7, 0, 2, 1, 0)
	for arm, want := range []float64{0, 70, 0, 20, 10, 0} {
		assert.InDelta(t, want, percentOf(func(id string) bool { return e.Arm(id) == strconv.Itoa(arm) }), want/25)
	}
	small, large := newExperiment(t, "exp", 1, 1, 1), newExperiment(t, "exp", math.MaxInt32, math.MaxInt32, math.MaxInt32)
	assert.Zero(t, percentOf(func(id string) bool { return small.Arm(id) != large.Arm(id) }))
}

func TestRaisingAnArmTakesNobodyOutOfIt(t *testing.T) {
	before := newExperiment(t, "exp", 3, 2, 5)
	for arm, weights := range map[string][]int{"0": {4, 2, 5}, "1": {3, 9, 5}, "2": {3, 2, 6}} {
		after := newExperiment(t, "exp", weights...)
		assert.Zero(t, percentOf(func(id string) bool { return before.Arm(id) == arm && after.Arm(id) != arm }))
	}
}

func TestBadInputIsRefused(t *testing.T) {
	for _, percent := range []float64{-0.01, 100.01, 0.001, 12.345, math.NaN(), math.Inf(1)} {
		_, err := rollout.New("f", percent)
		assert.ErrorIs(t, err, rollout.ErrInvalid)
		assert.ErrorContains(t, err, fmt.Sprint(percent))
	}
	for want, arms := range map[string][]rollout.Arm{
		"index 1 has no name":    {{"a", 1}, {"", 1}},
		`"a" is listed twice`:    {{"a", 0}, {"a", 1}},
		`"b" has weight -1`:      {{"a", 2}, {"b", -1}},
		"a weight above zero":    {{"a", 0}},
		`"exp" has no arm with `: nil,
	} {
		_, err := rollout.NewExperiment("exp", arms...)
		assert.ErrorIs(t, err, rollout.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := rollout.New("", 1)
	assert.ErrorIs(t, err, rollout.ErrInvalid)
	_, err = rollout.NewExperiment("", rollout.Arm{Name: "a", Weight: 1})
	assert.ErrorIs(t, err, rollout.ErrInvalid)
}

func TestLookupsDoNotAllocate(t *testing.T) {
	r, e := newRollout(t, "f", 50), newExperiment(t, "exp", 1, 2, 3)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = r.Includes(ids[7]), e.Arm(ids[7]) }))
}

func BenchmarkIncludes(b *testing.B) {
	r := newRollout(b, "f", 50)
	for i := 0; b.Loop(); i++ {
		r.Includes(ids[i%(1<<16)])
	}
}

func BenchmarkArm(b *testing.B) {
	e := newExperiment(b, "exp", 1, 1, 1)
	for i := 0; b.Loop(); i++ {
		e.Arm(ids[i%(1<<16)])
	}
}
