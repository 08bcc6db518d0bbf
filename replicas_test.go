package sharding_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestAJoiningNodeIsAllThatReplicaSetsGain(t *testing.T) {
	forEach(t, replicatingStrategies, func(t *testing.T, s strategy) {
		before := s.replicator(numbered(5), 3)
		after := must(before.(sharding.Rebalancer).Rebalance(numbered(6))).To.(sharding.Replicator)
		for _, key := range testKeys(2000) {
			replicas := after.AppendReplicas(nil, key, 3)
			require.Equal(t, after.Locate(key), replicas[0])
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(replicas))), 3)
			require.Subset(t, before.AppendReplicas([]string{"n6"}, key, 3), replicas)
		}
	})
}

func copiesPerZone(layout sharding.Replicator, key string, n int) []int {
	perZone, replicas := map[string]int{}, layout.AppendReplicas(nil, key, n)
	for _, node := range layout.Nodes() {
		if slices.Contains(replicas, node.ID) {
			perZone[node.Zone]++
		}
	}
	return slices.Sorted(maps.Values(perZone))
}

func TestReplicasSpreadOverZones(t *testing.T) {
	forEach(t, replicatingStrategies, func(t *testing.T, s strategy) {
		lopsided, even := s.replicator(zoned(1, 5), 4), s.replicator(zoned(4, 4, 2, 1), 3)
		for _, key := range testKeys(500) {
			require.Equal(t, []int{1, 3}, copiesPerZone(lopsided, key, 4))
			require.Equal(t, []int{1, 1, 1}, copiesPerZone(even, key, 3))
		}
	})
}

func TestAskingForTooManyOrNoReplicas(t *testing.T) {
	forEach(t, replicatingStrategies, func(t *testing.T, s strategy) {
		layout := s.replicator(numbered(2), 2)
		assert.ElementsMatch(t, []string{"n1", "n2"}, layout.AppendReplicas(nil, "key", 3))
		assert.Equal(t, []string{"kept"}, layout.AppendReplicas([]string{"kept"}, "key", -1))
		assert.Equal(t, []string{"n1", layout.Locate("key")}, layout.AppendReplicas([]string{"n1"}, "key", 1))
	})
	forEach(t, tableStrategies, func(t *testing.T, s strategy) {
		requireRefusal(t, errorOf(s.build(numbered(2), sharding.WithReplicas(3))), sharding.ErrTooFewNodes, "3 copies on 2 nodes")
		three := must(s.build(numbered(3), sharding.WithReplicas(3)))
		requireRefusal(t, errorOf(three.Rebalance(numbered(2))), sharding.ErrTooFewNodes, "3 copies on 2 nodes")
	})
}

func TestAFailedLeadersKeysScatter(t *testing.T) {
	forEach(t, replicatingStrategies[:3], func(t *testing.T, s strategy) {
		layout, successors, led := s.replicator(numbered(8), 2), map[string]int{}, 0
		for _, key := range testKeys(40000) {
			if replicas := layout.AppendReplicas(nil, key, 2); replicas[0] == "n1" {
				successors[replicas[1]]++
				led++
			}
		}
		require.Len(t, successors, 7)
		assert.Less(t, slices.Max(slices.Collect(maps.Values(successors))), led/7*3/2)
	})
}

func TestPromotionMovesNoData(t *testing.T) {
	slots := must(sharding.NewSlotsFrom(numbered(3), []sharding.SlotRange{slotRange(0, 16383, "n1", "n2")}, sharding.WithReplicas(2)))
	plan := must(sharding.Diff(slots, must(slots.Promote(42, "n2"))))
	assert.Equal(t, "[promote slots 42: n1 -> n2]", describeMoves(plan))
	assert.Zero(t, plan.Fraction())
	requireRefusal(t, errorOf(slots.Promote(42, "n3")), sharding.ErrUnknownNode, "n3")
	requireRefusal(t, errorOf(slots.Promote(-1, "n2")), sharding.ErrInvalidRange, "-1")

	ranges := must(sharding.NewKeyRange(numbered(2), nil, sharding.WithReplicas(2)))
	assert.Equal(t, []string{"n2", "n1"}, must(ranges.Promote(0, "n2")).Owners(0))
}
