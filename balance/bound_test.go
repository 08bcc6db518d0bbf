package balance_test

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// A picker begins a call, and returns its node and the function that ends it.
type picker func(key string) (id string, release func())

func poolPicker(pool *balance.Pool) picker {
	return func(key string) (id string, release func()) {
		call := must(pool.Start(context.Background(), key, func(node sharding.Node) error {
			id = node.ID
			return nil
		}))
		return id, call.Release
	}
}

func defaultPickers(nodes []sharding.Node) map[string]picker {
	bounded := must(balance.NewBounded(must(sharding.NewRing(nodes)), balance.BoundedConfig{}))
	return map[string]picker{
		"Pool": poolPicker(must(balance.NewPool(nodes, balance.PoolConfig{}))),
		"Bounded": func(key string) (string, func()) {
			lease := must(bounded.Acquire(key))
			return lease.Node(), lease.Release
		},
	}
}

type traffic struct {
	calls, inFlight int
	hot             float64 // the share of one key
}

// run ends a random call before it begins each new one. It returns the share of
// the other keys' calls that reached their owner, and the busiest node's calls
// over the mean.
func (tr traffic) run(rng *rand.Rand, layout sharding.Partitioner, pick picker) (home, busiest float64) {
	held, served, cold := make([]func(), tr.inFlight), map[string]float64{}, 0.0
	size := len(layout.Nodes())
	for i := range tr.calls {
		slot := i
		if i >= len(held) {
			slot = rng.IntN(len(held))
			held[slot]()
		}
		key, id := "hot", ""
		if rng.Float64() >= tr.hot {
			key = strconv.Itoa(rng.IntN(100 * size))
			cold++
		}
		id, held[slot] = pick(key)
		served[id]++
		if key != "hot" && id == layout.Locate(key) {
			home++
		}
	}
	for _, release := range held {
		release()
	}
	return home / cold, slices.Max(slices.Collect(maps.Values(served))) * float64(size) / float64(tr.calls)
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation on one goroutine")
	}
}

func TestEvenKeysReachTheirOwnersAtAnyConcurrency(t *testing.T) {
	skipIfShort(t)
	rng := seeded.Rand(t)
	for _, size := range []int{2, 3, 10, 100} {
		nodes := numbered(size)
		nodes[0].Weight = 2
		ring := must(sharding.NewRing(nodes))
		for _, inFlight := range []int{1, 2, 5, 8, 16, 32, 64, 256, 1024, 8192} {
			for name, pick := range defaultPickers(nodes) {
				home, _ := traffic{calls: 20_000, inFlight: inFlight}.run(rng, ring, pick)
				t.Logf("%s, %d nodes, %d in flight: %.3f", name, size, inFlight, home)
				assert.GreaterOrEqual(t, home, 0.95)
			}
		}
	}
}

func TestAHotKeyIsSpread(t *testing.T) {
	skipIfShort(t)
	rng := seeded.Rand(t)
	for size, concurrencies := range map[int][]int{3: {5, 100}, 10: {8, 9, 16, 32, 64, 256, 1024}, 50: {50, 500}} {
		ring := must(sharding.NewRing(numbered(size)))
		for _, inFlight := range concurrencies {
			for name, pick := range defaultPickers(numbered(size)) {
				home, busiest := traffic{calls: 20_000, inFlight: inFlight, hot: 0.4}.run(rng, ring, pick)
				t.Logf("%s, %d nodes, %d in flight: busiest %.2f, other keys at home %.3f", name, size, inFlight, busiest, home)
				assert.LessOrEqual(t, busiest, 1.6)
				assert.Greater(t, home, 0.9)
			}
		}
	}
}

// The hot key stops at one margin, which is 1.4 times a mean of 20 calls. Its node's
// other keys stay up to three margins, so chance takes a single burst further.
func TestABurstOnOneKeyIsBounded(t *testing.T) {
	const bursts = 10
	rng, nodes := seeded.Rand(t), numbered(10)
	ring := must(sharding.NewRing(nodes))
	for _, pick := range defaultPickers(nodes) {
		var mean float64
		for range bursts {
			for i := range 10_000 { // an even past must not excuse it
				_, release := pick(strconv.Itoa(i))
				release()
			}
			_, busiest := traffic{calls: 200, inFlight: 200, hot: 0.4}.run(rng, ring, pick)
			assert.LessOrEqual(t, busiest, 2.2)
			mean += busiest / bursts
		}
		assert.LessOrEqual(t, mean, 1.6)
	}
}

func TestWithoutLoadAHotKeyStaysHome(t *testing.T) {
	rng, nodes := seeded.Rand(t), numbered(10)
	ring := must(sharding.NewRing(nodes))
	for _, pick := range defaultPickers(nodes) {
		_, busiest := traffic{calls: 2000, inFlight: 4, hot: 1}.run(rng, ring, pick)
		assert.InDelta(t, 10, busiest, 1e-9)
	}
	unbounded := must(balance.NewPool(nodes, balance.PoolConfig{Factor: math.Inf(1)}))
	_, busiest := traffic{calls: 2000, inFlight: 500, hot: 1}.run(rng, ring, poolPicker(unbounded))
	assert.InDelta(t, 10, busiest, 1e-9)
}

func TestASlowNodeShedsOnlyItsOwnKeys(t *testing.T) {
	nodes := numbered(3)
	ring, pool := must(sharding.NewRing(nodes)), must(balance.NewPool(nodes, balance.PoolConfig{}))
	pick, strays := poolPicker(pool), 0
	var held []func()
	for i := range 10_000 {
		key := strconv.Itoa(i)
		id, release := pick(key)
		if owner := ring.Locate(key); owner != "n0" && id != owner {
			strays++
		}
		if id == "n0" { // never answers
			continue
		}
		if held = append(held, release); len(held) > 30 {
			held[0]()
			held = held[1:]
		}
	}
	assert.Less(t, pool.Status()[0].InFlight, 70, "of the 3,333 that are its own")
	assert.Less(t, strays, 100)
}

func TestANodeThatJoinsUnderLoadTakesOnlyItsKeys(t *testing.T) {
	rng, pool := seeded.Rand(t), must(balance.NewPool(numbered(1), balance.PoolConfig{}))
	for size := 1; size <= 3; size++ {
		assert.NoError(t, pool.Update(numbered(size)))
		home, _ := traffic{calls: 500, inFlight: 6}.run(rng, must(sharding.NewRing(numbered(size))), poolPicker(pool))
		assert.Greater(t, home, 0.9)
	}
}
