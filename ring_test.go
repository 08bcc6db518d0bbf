package sharding_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestRingBalanceOverNamingSchemes(t *testing.T) {
	var peaks []float64
	for _, scheme := range []string{"%d", "node%d", "node-%03d", "10.0.0.%d:6379", "cache-%d.eu-west-1.internal", "shard_%x", "db%d.example.com:5432"} {
		var ids []string
		for i := range 100 {
			ids = append(ids, fmt.Sprintf(scheme, i))
		}
		shares := must(sharding.NewRing(sharding.Nodes(ids...))).Shares()
		peaks = append(peaks, 100*slices.Max(slices.Collect(maps.Values(shares))))
	}
	slices.Sort(peaks)
	t.Logf("peak/mean: %.3f", peaks)
	assert.LessOrEqual(t, peaks[len(peaks)/2], 1.15)
}

func TestRingSharesAreExact(t *testing.T) {
	// A 16-bit hash can be tried on every one of its values.
	identity := sharding.NewHash("identity", 16, func(key string) uint64 { return uint64(key[0])<<8 | uint64(key[1]) })
	ring := must(sharding.NewRing([]sharding.Node{{ID: "a"}, {ID: "b", Weight: 3}, {ID: "c"}}, sharding.WithHash(identity)))
	counted := map[string]float64{}
	for i := range 1 << 16 {
		counted[ring.Locate(string([]byte{byte(i >> 8), byte(i)}))] += 1.0 / (1 << 16)
	}
	assert.Equal(t, counted, ring.Shares())
	assert.InDelta(t, 0.6, counted["b"], 0.04)
}

func TestRingGivesEveryNodeAPoint(t *testing.T) {
	ring := must(sharding.NewRing([]sharding.Node{{ID: "big"}, {ID: "tiny", Weight: 1e-9}}))
	assert.Positive(t, ring.Shares()["tiny"])
	assert.ElementsMatch(t, []string{"big", "tiny"}, ring.AppendReplicas(nil, "key", 5))
}

func TestRingCollisionsDoNotDependOnOrder(t *testing.T) {
	opts := []sharding.Option{sharding.WithHash(sharding.NewHash("8 bits", 8, xxhash.Sum64String)), sharding.WithVirtualNodes(100)}
	forward := must(sharding.NewRing(sharding.Nodes("node1", "node11"), opts...))
	backward := must(sharding.NewRing(sharding.Nodes("node11", "node1"), opts...))
	requireSameOwners(t, forward, backward, testKeys(5000))

	alone := must(sharding.NewRing(sharding.Nodes("node1"), opts...))
	assert.Equal(t, alone.Shares(), must(backward.Rebalance(alone.Nodes())).To.(*sharding.Ring).Shares())
}

// A 12-bit hash can be tried on every one of its values, and makes many points collide.
func TestARebalancedRingIsTheRingOfItsNodes(t *testing.T) {
	r := seeded.Rand(t)
	identity := sharding.NewHash("identity", 12, func(key string) uint64 { return uint64(key[0])<<8 | uint64(key[1]) })
	opts := []sharding.Option{sharding.WithHash(identity), sharding.WithVirtualNodes(20)}
	pool := zoned(40, 19, 1)
	from := must(sharding.NewRing(pool[10:], opts...))
	for range 40 {
		nodes := from.Nodes()
		for range 1 << r.IntN(5) {
			node := pool[r.IntN(len(pool))]
			node.Weight = float64(r.IntN(4))
			if nodes = without(nodes, node.ID); node.Weight > 0 {
				nodes = append(nodes, node)
			}
		}
		plan, fresh := must(from.Rebalance(nodes)), must(sharding.NewRing(nodes, opts...))
		to := plan.To.(*sharding.Ring)
		require.Equal(t, fresh.Shares(), to.Shares())

		moves, moved := slices.Collect(plan.Moves()), 0
		for i := range 1 << 12 {
			key := string([]byte{byte(i >> 8), byte(i)})
			if i%16 == 0 {
				require.Equal(t, fresh.AppendReplicas(nil, key, 3), to.AppendReplicas(nil, key, 3))
			}
			var want, got [2]string
			if giver, taker := from.Locate(key), fresh.Locate(key); giver != taker {
				want, moved = [2]string{giver, taker}, moved+1
			}
			if m := slices.IndexFunc(moves, func(m sharding.Move) bool { return m.Contains(key) }); m >= 0 {
				got = [2]string{moves[m].From, moves[m].To}
			}
			if got != want || to.Locate(key) != fresh.Locate(key) {
				t.Fatalf("token %d is on %s and moves %q; want %s and %q", i, to.Locate(key), got, fresh.Locate(key), want)
			}
		}
		require.Equal(t, float64(moved)/(1<<12), plan.Fraction())
		from = to
	}
}
