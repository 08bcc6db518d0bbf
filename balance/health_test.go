package balance_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestOnlyTheKeysOfADownNodeAreAffected(t *testing.T) {
	ring := must(sharding.NewRing(numbered(5)))
	var health balance.Health
	health.MarkDown("n2")
	health.MarkDown("n2")
	for i := range 1000 {
		key := strconv.Itoa(i)
		replicas := ring.AppendReplicas(nil, key, 2)
		standIn, generation, err := health.Failover(ring, key)
		require.NoError(t, err)
		owner, err := health.Owner(ring, key)
		if replicas[0] == "n2" {
			require.ErrorIs(t, err, balance.ErrUnavailable)
			require.Equal(t, replicas[1], standIn)
		} else {
			require.NoError(t, err)
			require.Equal(t, []string{replicas[0], replicas[0]}, []string{owner, standIn})
			require.Zero(t, generation)
		}
	}
}

func TestFailoverWalksTheWholeList(t *testing.T) {
	for _, size := range []int{1, 4, 16, 20} {
		layout := fixed(numbered(size))
		var health balance.Health
		for _, node := range layout {
			id, _, err := health.Failover(layout, "k")
			require.NoError(t, err)
			require.Equal(t, node.ID, id)
			health.MarkDown(id)
		}
		_, _, err := health.Failover(layout, "k")
		require.ErrorIs(t, err, balance.ErrUnavailable)
	}
}

func TestGenerationsKeepStaleValuesFromReturning(t *testing.T) {
	rng := seeded.Rand(t)
	layout := fixed(numbered(4))
	var health balance.Health
	cache, latest, hits := map[string]int{}, 0, 0
	for range 5000 {
		// The last node stays up, so that there is always somewhere to write.
		if id := layout[rng.IntN(3)].ID; rng.IntN(2) == 0 {
			health.MarkDown(id)
		} else {
			health.MarkUp(id)
		}
		id, generation, err := health.Failover(layout, "k")
		require.NoError(t, err)
		entry := fmt.Sprint(id, "/k@", generation)
		if value, hit := cache[entry]; hit {
			require.Equal(t, latest, value)
			hits++
		}
		latest++
		cache[entry] = latest
	}
	assert.Greater(t, hits, 2500)
}

func TestFailoverOnOneCopySaysThatThereIsNoReplica(t *testing.T) {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	require.NoError(t, err)
	var health balance.Health
	health.MarkDown(layout.Locate("k"))
	_, _, err = health.Failover(layout, "k")
	require.ErrorIs(t, err, balance.ErrUnavailable)
	require.ErrorContains(t, err, "no other replica")
}

func TestHealthRemembersManyNodesCheaply(t *testing.T) {
	var health balance.Health
	for i := range 1000 {
		health.MarkDown(strconv.Itoa(i))
	}
	for i := 0; i < 1000; i += 2 {
		health.MarkUp(strconv.Itoa(i))
	}
	for i := range 1000 {
		require.Equal(t, i%2 == 0, health.Up(strconv.Itoa(i)))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 100 {
		health.MarkDown("a")
		health.MarkUp("a")
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/200, uint64(2048))
}

func TestANilOrZeroLayoutIsRefused(t *testing.T) {
	for _, layout := range []*sharding.Slots{nil, {}} {
		_, err := balance.NewBounded(layout, balance.BoundedConfig{})
		assert.ErrorIs(t, err, balance.ErrInvalid)
		_, err = balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{})
		assert.ErrorIs(t, err, balance.ErrInvalid)
	}
}

func BenchmarkAcquireAfterDepartures(b *testing.B) {
	for _, departed := range []int{0, 1000} {
		b.Run(strconv.Itoa(departed), func(b *testing.B) {
			var health balance.Health
			for i := range departed {
				health.MarkDown(strconv.Itoa(i))
			}
			bounded := must(balance.NewBounded(must(sharding.NewRing(sharding.Nodes("a", "b", "c"))), balance.BoundedConfig{Health: &health}))
			for b.Loop() {
				must(bounded.Acquire("key")).Release()
			}
		})
	}
}
