package rollout_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestAnswersAreIndependentOfShards(t *testing.T) {
	nodes := sharding.Nodes("a", "b", "c", "d")
	r, e := newRollout(t, "a", 50), newExperiment(t, "a", 1, 1) // named like a node
	check := func(layout sharding.Partitioner, err error) {
		require.NoError(t, err)
		owned, included, inFirstArm := map[string]float64{}, map[string]float64{}, map[string]float64{}
		for _, id := range ids {
			owner := layout.Locate(id)
			owned[owner]++
			if r.Includes(id) {
				included[owner]++
			}
			if e.Arm(id) == "0" {
				inFirstArm[owner]++
			}
		}
		for owner, n := range owned {
			assert.InDelta(t, 0.5, included[owner]/n, 0.015, "%T, node %s", layout, owner)
			assert.InDelta(t, 0.5, inFirstArm[owner]/n, 0.015, "%T, node %s", layout, owner)
		}
	}
	check(sharding.NewHashMod(nodes))
	check(sharding.NewJump(nodes))
	check(sharding.NewRendezvous(nodes))
	check(sharding.NewRing(nodes))
	check(sharding.NewSlots(nodes))
}
