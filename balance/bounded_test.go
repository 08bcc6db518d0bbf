package balance_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func hold(b *balance.Bounded, requests int) map[string]int {
	return tally(requests, func() string { return must(b.Acquire("k")).Node() })
}

func TestBoundedThroughAMembershipChange(t *testing.T) {
	ring := must(sharding.NewRing(numbered(3)))
	order := ring.AppendReplicas(nil, "k", 3)
	b := must(balance.NewBounded(ring, balance.BoundedConfig{Factor: 1.25}))
	leases := make(chan *balance.Lease, 120)
	loads := tally(120, func() string {
		lease := must(b.Acquire("k"))
		leases <- lease
		return lease.Node()
	})
	close(leases)
	assert.Equal(t, map[string]int{order[0]: 50, order[1]: 50, order[2]: 20}, loads)

	require.NoError(t, b.Update(fixed(sharding.Nodes(order[1:]...))))
	assert.Equal(t, 50, b.Load(order[1]))
	require.NoError(t, b.Update(ring))
	for lease := range leases {
		lease.Release()
		lease.Release()
	}
	for _, id := range order {
		assert.Zero(t, b.Load(id))
	}
	assert.Equal(t, loads, hold(b, 120), "the total is back at 0 too")
}

func TestBoundedNeverPassesItsBound(t *testing.T) {
	rng := seeded.Rand(t)
	for _, percent := range []int{100, 110, 125, 300} {
		nodes := numbered(10)
		for name, layout := range map[string]sharding.Replicator{
			"ring":             must(sharding.NewRing(nodes)),
			"two-copy slots":   must(sharding.NewSlots(nodes, sharding.WithReplicas(2))),
			"one list for all": fixed(nodes),
		} {
			b := must(balance.NewBounded(layout, balance.BoundedConfig{Factor: float64(percent) / 100}))
			var held []*balance.Lease
			for range 3000 {
				lease := must(b.Acquire(strconv.Itoa(rng.IntN(3))))
				held = append(held, lease)
				bound := (percent*len(held) + 999) / 1000
				require.LessOrEqual(t, b.Load(lease.Node()), bound, "%s at %d%%", name, percent)
				if i := rng.IntN(3 * len(held)); i < len(held) {
					held[i].Release()
					held = slices.Delete(held, i, i+1)
				}
			}
		}
	}
}

func TestBoundedKeepsAKeyOnItsOwnerWhileIdle(t *testing.T) {
	ring := must(sharding.NewRing(numbered(5)))
	b := must(balance.NewBounded(ring, balance.BoundedConfig{}))
	for i := range 100 {
		lease := must(b.Acquire(strconv.Itoa(i)))
		assert.Equal(t, ring.Locate(strconv.Itoa(i)), lease.Node())
		lease.Release()
	}
}

func TestBoundedScalesWithWeight(t *testing.T) {
	b := must(balance.NewBounded(fixed{{ID: "a"}, {ID: "b", Weight: 3}}, balance.BoundedConfig{Factor: 1}))
	assert.Equal(t, map[string]int{"a": 25, "b": 75}, hold(b, 100))
}

func TestBoundedLeavesOutNodesThatAreDown(t *testing.T) {
	health := new(balance.Health)
	b := must(balance.NewBounded(fixed(numbered(3)), balance.BoundedConfig{Factor: 1.25, Health: health}))
	hold(b, 120)
	health.MarkDown("n0")
	health.MarkDown("not a member")
	hold(b, 10)
	assert.Equal(t, []int{50, 50, 30}, []int{b.Load("n0"), b.Load("n1"), b.Load("n2")}, "80 on two nodes allow 50")

	health.MarkDown("n1")
	health.MarkDown("n2")
	lease, err := b.Acquire("k")
	require.ErrorIs(t, err, balance.ErrUnavailable)
	assert.NotPanics(t, lease.Release)
}
