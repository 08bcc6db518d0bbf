package balance_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fixed gives every key the same replica list: its nodes, in order.
type fixed []sharding.Node

func (f fixed) Nodes() []sharding.Node { return slices.Clone(f) }
func (f fixed) Locate(string) string   { return f[0].ID }
func (f fixed) AppendReplicas(dst []string, _ string, n int) []string {
	for _, node := range f[:min(n, len(f))] {
		dst = append(dst, node.ID)
	}
	return dst
}

func numbered(n int) []sharding.Node {
	nodes := make([]sharding.Node, n)
	for i := range nodes {
		nodes[i].ID = "n" + strconv.Itoa(i)
	}
	return nodes
}

// tally calls pick from several goroutines, calls times in all.
func tally(calls int, pick func() string) map[string]int {
	const goroutines = 8
	picks := make([]string, calls)
	var wg sync.WaitGroup
	for first := range goroutines {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for i := first; i < calls; i += goroutines {
				picks[i] = pick()
			}
		}()
	}
	wg.Wait()
	counts := map[string]int{}
	for _, id := range picks {
		counts[id]++
	}
	return counts
}

func TestRoundRobinInterleaves(t *testing.T) {
	for want, nodes := range map[string][]sharding.Node{
		"aaa":      sharding.Nodes("a"),
		"cabcab":   sharding.Nodes("c", "a", "b"),
		"abcaabca": {{ID: "a", Weight: 2}, {ID: "b"}, {ID: "c"}},
		"babbab":   {{ID: "a", Weight: 0.5}, {ID: "b"}},
	} {
		r := must(balance.NewRoundRobin(nodes))
		var got strings.Builder
		for range want {
			got.WriteString(r.Next())
		}
		assert.Equal(t, want, got.String())
	}
}

func TestRoundRobinIsExactOverWholeCycles(t *testing.T) {
	rng := seeded.Rand(t)
	for range 100 {
		nodes, heaviest := numbered(1+rng.IntN(20)), 1+rng.IntN(9)
		want, calls := map[string]int{}, 0
		for i, node := range nodes {
			weight := 1 + rng.IntN(heaviest)
			nodes[i].Weight, want[node.ID] = float64(weight), 7*weight
			calls += 7 * weight
		}
		require.Equal(t, want, tally(calls, must(balance.NewRoundRobin(nodes)).Next))
	}
}

func TestRandomFollowsWeights(t *testing.T) {
	counts := tally(100_000, must(balance.NewRandom([]sharding.Node{{ID: "a", Weight: 0.5}, {ID: "b"}, {ID: "c", Weight: 3.5}})).Next)
	assert.InDeltaMapValues(t, map[string]int{"a": 10_000, "b": 20_000, "c": 70_000}, counts, 1000)
}

func TestBadNodesAreRefused(t *testing.T) {
	for _, c := range []struct {
		nodes []sharding.Node
		want  error
	}{
		{nil, sharding.ErrNoNodes},
		{sharding.Nodes("a", ""), sharding.ErrInvalidNode},
		{sharding.Nodes("a", "a"), sharding.ErrDuplicateNode},
		{[]sharding.Node{{ID: "a", Weight: -1}}, sharding.ErrInvalidWeight},
		{[]sharding.Node{{ID: "a", Weight: math.NaN()}}, sharding.ErrInvalidWeight},
		{[]sharding.Node{{ID: "a", Weight: math.Inf(1)}}, sharding.ErrInvalidWeight},
	} {
		_, err := balance.NewRoundRobin(c.nodes)
		assert.ErrorIs(t, err, c.want)
		assert.ErrorIs(t, err, balance.ErrInvalid)
		_, err = balance.NewRandom(c.nodes)
		assert.ErrorIs(t, err, c.want)
		_, err = balance.NewBounded(fixed(c.nodes), balance.BoundedConfig{})
		assert.ErrorIs(t, err, c.want)
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	layout := fixed(numbered(2))
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"Factor is 0.9":     failure(balance.NewBounded(layout, balance.BoundedConfig{Factor: 0.9})),
		"Factor is NaN":     failure(balance.NewBounded(layout, balance.BoundedConfig{Factor: math.NaN()})),
		"is nil":            failure(balance.NewBounded(nil, balance.BoundedConfig{})),
		"layout is nil":     failure(balance.NewReadWriteSplit(nil, balance.ReadWriteSplitConfig{})),
		"Replicas is -1":    failure(balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{Replicas: -1})),
		"MaxInFlight is -1": failure(balance.NewLimiter(balance.LimiterConfig{MaxInFlight: -1})),
	} {
		require.ErrorIs(t, err, balance.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func BenchmarkChoices(b *testing.B) {
	nodes := numbered(100)
	weighted := slices.Clone(nodes)
	weighted[0].Weight = 3
	ring := must(sharding.NewRing(nodes))
	health := new(balance.Health)
	health.MarkDown(ring.Locate("k"))
	bounded := must(balance.NewBounded(ring, balance.BoundedConfig{}))
	limiter := must(balance.NewLimiter(balance.LimiterConfig{}))
	split := must(balance.NewReadWriteSplit(must(sharding.NewSlots(nodes, sharding.WithReplicas(3))), balance.ReadWriteSplitConfig{}))
	for _, c := range []struct {
		name string
		pick func() string
	}{
		{"RoundRobin", must(balance.NewRoundRobin(nodes)).Next},
		{"RoundRobin/weighted", must(balance.NewRoundRobin(weighted)).Next},
		{"Random", must(balance.NewRandom(weighted)).Next},
		{"Failover", func() string { id, _, _ := health.Failover(ring, "k"); return id }},
		{"Reader", func() string { return must(split.Reader("k")) }},
		{"Bounded", func() string { l := must(bounded.Acquire("k")); l.Release(); return l.Node() }},
		{"Limiter", func() string { l := must(limiter.Acquire("n0")); l.Release(); return l.Node() }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.pick()
			}
		})
	}
}
