package sharding_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestRendezvousSharesFollowWeights(t *testing.T) {
	layout := must(sharding.NewRendezvous([]sharding.Node{{ID: "a", Weight: 0.5}, {ID: "b"}, {ID: "c"}, {ID: "d", Weight: 7.5}}))
	keys := sharding.Compare(layout, layout, slices.Values(testKeys(200000))).Before.Keys
	for id, want := range map[string]int{"a": 10000, "b": 20000, "c": 20000, "d": 150000} {
		assert.InDelta(t, want, keys[id], 600, id)
	}
}

func TestTenantSubsetsAreNestedAndStable(t *testing.T) {
	nodes := zoned(3, 2, 1)
	layout := must(sharding.NewRendezvous(nodes))
	for _, zone := range []string{"z0", "z2", "new"} {
		grown := must(sharding.NewRendezvous(append(slices.Clone(nodes), sharding.Node{ID: "joiner", Zone: zone})))
		for _, tenant := range testKeys(100) {
			var smaller []sharding.Node
			for size := 1; size <= len(nodes); size++ {
				subset := must(layout.Subset(tenant, size)).Nodes()
				require.Len(t, subset, size)
				require.Subset(t, subset, smaller)
				require.Subset(t, subset, without(must(grown.Subset(tenant, size)).Nodes(), "joiner"))
				smaller = subset
			}
		}
	}
	requireRefusal(t, errorOf(layout.Subset("t", 7)), sharding.ErrTooFewNodes, "7")
	requireRefusal(t, errorOf(layout.Subset("t", 0)), sharding.ErrInvalidOption, "0")
}
