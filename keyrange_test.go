package sharding_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestScanYieldsJustTheRangesTouched(t *testing.T) {
	layout := must(sharding.NewKeyRange(numbered(2), []string{"g", "m"}))
	all := []sharding.Range{{Index: 0, End: "g", Owner: "n1"}, {Index: 1, Start: "g", End: "m", Owner: "n2"}, {Index: 2, Start: "m", Owner: "n1"}}
	for bounds, want := range map[[2]string][]sharding.Range{
		{"", ""}: all, {"a", "g"}: all[:1], {"a", "g\x00"}: all[:2], {"g", "m"}: all[1:2], {"m", ""}: all[2:], {"h", "h"}: nil, {"i", "h"}: nil,
	} {
		assert.Equal(t, want, slices.Collect(layout.Scan(bounds[0], bounds[1])), "%q", bounds)
	}
}

func TestSplitPointsCoverEverythingEvenly(t *testing.T) {
	sample := slices.Sorted(slices.Values(testKeys(2048)))
	for n := 1; n <= 1024; n++ {
		layout := must(sharding.NewKeyRange(numbered(3), sharding.SplitPoints(sample, n)))
		require.Equal(t, n, layout.Len())
		end := ""
		for r := range layout.Scan("", "") {
			first, _ := slices.BinarySearch(sample, r.Start)
			if r.Start != end || layout.Index(r.Start) != r.Index || first != r.Index*2048/n {
				t.Fatalf("%d ranges: %+v follows the end %q", n, r, end)
			}
			end = r.End
		}
		require.Empty(t, end)
	}
	assert.Equal(t, []string{"b"}, sharding.SplitPoints([]string{"b", "", "", "b", "b"}, 1<<30))
	assert.Empty(t, sharding.SplitPoints(nil, 4))
	assert.Empty(t, sharding.SplitPoints(sample, -1))
}

func TestSplitAssignAndMerge(t *testing.T) {
	whole := must(sharding.NewKeyRange(numbered(2), nil))
	split := must(whole.Split("m"))
	assert.Zero(t, must(sharding.Diff(whole, split)).Fraction())

	moved := must(split.Assign(split.Index("m"), "n2"))
	assert.Equal(t, []string{"n1", "n1", "n2", "n2"}, ownersOf(moved, []string{"", "l\xff", "m", "z"}))
	assert.Equal(t, whole.Fingerprint(), must(moved.Merge("m")).Fingerprint())
	assert.Equal(t, "[transfer keys from \"m\": n1 -> n2]", describeMoves(must(sharding.Diff(whole, moved))))

	requireRefusal(t, errorOf(split.Split("m")), sharding.ErrInvalidRange, `"m"`)
	requireRefusal(t, errorOf(split.Split("")), sharding.ErrInvalidRange, `""`)
	requireRefusal(t, errorOf(split.Merge("x")), sharding.ErrInvalidRange, `"x"`)
	requireRefusal(t, errorOf(split.Assign(2, "n1")), sharding.ErrInvalidRange, "partition 2")
	requireRefusal(t, errorOf(split.Assign(0, "n9")), sharding.ErrUnknownNode, "n9")
}

func TestBadSplitsAreRefused(t *testing.T) {
	for mention, splits := range map[string][]string{`"a" does not`: {"b", "a"}, `"b" does not`: {"b", "b"}, `"" does not`: {""}} {
		requireRefusal(t, errorOf(sharding.NewKeyRange(numbered(2), splits)), sharding.ErrInvalidRange, mention)
	}
}

func TestRangesAreGivenByHand(t *testing.T) {
	low, high := sharding.Range{End: "m", Owner: "n2"}, sharding.Range{Start: "m", Owner: "n1"}
	layout := must(sharding.NewKeyRangeFrom(numbered(3), []sharding.Range{high, low}))
	assert.Equal(t, []string{"n2", "n1"}, ownersOf(layout, []string{"l", "m"}))

	for mention, ranges := range map[string][]sharding.Range{
		`keys from "m"`:          {low},
		`keys before "m"`:        {high},
		`the next starts at "p"`: {low, {Start: "p", Owner: "n1"}},
		`the next starts at "g"`: {low, {Start: "g", Owner: "n1"}},
		`"" does not come after`: {{Owner: "n1"}, {Owner: "n2"}},
	} {
		requireRefusal(t, errorOf(sharding.NewKeyRangeFrom(numbered(3), ranges)), sharding.ErrInvalidRange, mention)
	}
	requireRefusal(t, errorOf(sharding.NewKeyRangeFrom(numbered(3), nil)), sharding.ErrInvalidOption, "0 ranges")
	requireRefusal(t, errorOf(sharding.NewKeyRangeFrom(numbered(1), []sharding.Range{low, high})), sharding.ErrUnknownNode, "n2")
}

func TestRangesFollowWeights(t *testing.T) {
	nodes := []sharding.Node{{ID: "big", Weight: 3}, {ID: "small"}}
	layout := reloaded(must(sharding.NewKeyRange(nodes, []string{"b", "c", "d"}))).(*sharding.KeyRange)
	keys := []string{"a", "b", "c", "d"}
	assert.Equal(t, []string{"big", "big", "small", "big"}, ownersOf(layout, keys))

	nodes[1].Weight = 9
	assert.ElementsMatch(t, []string{"big", "small", "small", "small"}, ownersOf(must(layout.Rebalance(nodes)).To, keys))
}

func TestATunerGivesALightNodeItsShare(t *testing.T) {
	keys := testKeys(4200)
	whole := must(sharding.NewKeyRange([]sharding.Node{{ID: "big", Weight: 20}, {ID: "small"}}, nil))
	plan, _, err := must(sharding.NewRangeTuner(sharding.RangeTunerConfig{})).Plan(whole, sharding.Usage{Loads: []float64{1}, Keys: keys}, 1)
	require.NoError(t, err)
	assert.InDelta(t, 200, sharding.Compare(whole, plan.To, slices.Values(keys)).Moved, 30)
}
