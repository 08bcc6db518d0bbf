package sharding_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// must stops a test or an example on an error that it does not expect.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// numbered returns the nodes n1 to nN.
func numbered(n int) []sharding.Node {
	nodes := make([]sharding.Node, n)
	for i := range nodes {
		nodes[i].ID = fmt.Sprint("n", i+1)
	}
	return nodes
}

// zoned returns numbered nodes in zones of the given sizes.
func zoned(sizes ...int) []sharding.Node {
	var nodes []sharding.Node
	for zone, size := range sizes {
		for range size {
			nodes = append(nodes, sharding.Node{ID: fmt.Sprint("n", len(nodes)+1), Zone: fmt.Sprint("z", zone)})
		}
	}
	return nodes
}

// randomNodes returns 3 to 12 of the same 14 nodes, in any order.
func randomNodes(r *rand.Rand, weighted bool) []sharding.Node {
	nodes := zoned(6, 5, 2, 1)
	r.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for i := range nodes {
		if weighted {
			nodes[i].Weight = []float64{0, 1, 1, 0.5, 2, 3.3}[r.IntN(6)]
		}
	}
	return nodes[:3+r.IntN(10)]
}

func without(nodes []sharding.Node, id string) []sharding.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n sharding.Node) bool { return n.ID == id })
}

// testKeys returns n distinct keys that are spread evenly in bytewise order too.
func testKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("user:%08x", uint32(i)*0x9e3779b9)
	}
	return keys
}

// testSplits cut testKeys into 64 equal ranges.
var testSplits = func() (splits []string) {
	for i := range uint32(63) {
		splits = append(splits, fmt.Sprintf("user:%08x", (i+1)<<26))
	}
	return splits
}()

type strategy struct {
	name                      string
	weighted, ordered, stored bool
	build                     func([]sharding.Node, ...sharding.Option) (sharding.Rebalancer, error)
}

func building[T sharding.Rebalancer](build func([]sharding.Node, ...sharding.Option) (T, error)) func([]sharding.Node, ...sharding.Option) (sharding.Rebalancer, error) {
	return func(nodes []sharding.Node, opts ...sharding.Option) (sharding.Rebalancer, error) {
		return build(nodes, opts...)
	}
}

var (
	strategies = []strategy{
		{name: "HashMod", ordered: true, build: building(sharding.NewHashMod)},
		{name: "Jump", ordered: true, build: building(sharding.NewJump)},
		{name: "Rendezvous", weighted: true, build: building(sharding.NewRendezvous)},
		{name: "Ring", weighted: true, build: building(sharding.NewRing)},
		{name: "Slots", weighted: true, stored: true, build: building(sharding.NewSlots)},
		{name: "KeyRange", weighted: true, ordered: true, stored: true, build: func(nodes []sharding.Node, opts ...sharding.Option) (sharding.Rebalancer, error) {
			return sharding.NewKeyRange(nodes, testSplits, opts...)
		}},
	}
	hashingStrategies     = strategies[:5]
	replicatingStrategies = strategies[2:]
	tableStrategies       = strategies[4:]
)

// replicator returns a layout that can give n replicas.
func (s strategy) replicator(nodes []sharding.Node, n int) sharding.Replicator {
	if s.stored {
		return must(s.build(nodes, sharding.WithReplicas(n))).(sharding.Replicator)
	}
	return must(s.build(nodes)).(sharding.Replicator)
}

func forEach(t *testing.T, list []strategy, test func(t *testing.T, s strategy)) {
	for _, s := range list {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func ownersOf(p sharding.Partitioner, keys []string) []string {
	owners := make([]string, len(keys))
	for i, key := range keys {
		owners[i] = p.Locate(key)
	}
	return owners
}

func requireSameOwners(t *testing.T, want, got sharding.Partitioner, keys []string) {
	t.Helper()
	for _, key := range keys {
		if want.Locate(key) != got.Locate(key) {
			require.Equal(t, want.Locate(key), got.Locate(key), "owner of %q", key)
		}
	}
}

// requireRefusal checks an error's kind, and that it names the value at fault.
func requireRefusal(t *testing.T, err, kind error, mention string) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	require.ErrorContains(t, err, mention)
}

func errorOf[T any](_ T, err error) error { return err }

func bytesAllocated(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
