package sharding_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"

	"github.com/sharding/sharding"
)

// BenchmarkRebalance plans 16,384 slots with 3 copies in 4 zones.
func BenchmarkRebalance(b *testing.B) {
	for _, size := range []int{100, 1000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) { benchmarkChanges(b, zoned(size/4, size/4, size/4, size/4)) })
	}
}

func benchmarkChanges(b *testing.B, nodes []sharding.Node) {
	layout := must(sharding.NewSlots(nodes, sharding.WithReplicas(3)))
	for _, change := range []struct {
		name  string
		nodes []sharding.Node
	}{
		{"join", append(slices.Clone(nodes), sharding.Node{ID: "joiner", Zone: "z0"})},
		{"leave", nodes[1:]},
		{"lose-zone", nodes[len(nodes)/4:]},
	} {
		b.Run(change.name, func(b *testing.B) {
			for b.Loop() {
				must(layout.Rebalance(change.nodes))
			}
		})
	}
}

// BenchmarkReplicasWithATinyZone needs a copy on the one node, of 10,000, that is in the third zone.
func BenchmarkReplicasWithATinyZone(b *testing.B) {
	keys, ring, buffer := testKeys(1<<16), must(sharding.NewRing(zoned(5000, 4999, 1))), make([]string, 0, 3)
	b.ReportAllocs()
	for i := uint16(0); b.Loop(); i++ {
		ring.AppendReplicas(buffer, keys[i], 3)
	}
}

// BenchmarkRebalanceWithWeights is BenchmarkRebalance for 100 nodes with weights of 20 to 1.
func BenchmarkRebalanceWithWeights(b *testing.B) {
	for _, mix := range []struct {
		name   string
		weight func(node int) int
	}{
		{"one-heavy", func(node int) int { return 20 - 19*min(node, 1) }},
		{"tenth-heavy", func(node int) int { return 20 - 19*min(node%10, 1) }},
		{"half-heavy", func(node int) int { return 20 - 19*(node%2) }},
		{"graded", func(node int) int { return 1 + node%20 }},
	} {
		nodes := zoned(25, 25, 25, 25)
		for i := range nodes {
			nodes[i].Weight = float64(mix.weight(i))
		}
		b.Run(mix.name, func(b *testing.B) { benchmarkChanges(b, nodes) })
	}
}

func BenchmarkLoadAMillionRanges(b *testing.B) {
	splits := slices.Sorted(slices.Values(testKeys(1_000_000 - 1)))
	data := must(json.Marshal(must(sharding.NewKeyRange(numbered(100), splits))))
	b.ReportAllocs()
	for b.Loop() {
		must(sharding.Unmarshal(data))
	}
}

// BenchmarkRingRebalance has one node join 1,000, beside building the ring that results.
func BenchmarkRingRebalance(b *testing.B) {
	layout, nodes := must(sharding.NewRing(numbered(1000))), numbered(1001)
	b.Run("join", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(layout.Rebalance(nodes))
		}
	})
	b.Run("build", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(sharding.NewRing(nodes))
		}
	})
}

// BenchmarkWeightedRendezvous has 100 nodes in 3 zones, each with a weight of its own.
func BenchmarkWeightedRendezvous(b *testing.B) {
	keys, nodes, buffer := testKeys(1<<16), zoned(34, 33, 33), make([]string, 0, 3)
	for i := range nodes {
		nodes[i].Weight = float64(1 + i)
	}
	layout := must(sharding.NewRendezvous(nodes))
	b.Run("Locate", func(b *testing.B) {
		for i := uint16(0); b.Loop(); i++ {
			layout.Locate(keys[i])
		}
	})
	b.Run("3 replicas", func(b *testing.B) {
		for i := uint16(0); b.Loop(); i++ {
			layout.AppendReplicas(buffer, keys[i], 3)
		}
	})
}

// BenchmarkKeyRangeWithLongPrefixes has 16,384 ranges of keys that differ only at their two ends.
func BenchmarkKeyRangeWithLongPrefixes(b *testing.B) {
	keys := testKeys(1 << 16)
	for i := range keys {
		keys[i] = []string{"acme", "globex", "initech"}[i%3] + "/customers/region/europe/" + keys[i]
	}
	layout := must(sharding.NewKeyRange(numbered(1000), sharding.SplitPoints(keys, 16384)))
	for i := uint16(0); b.Loop(); i++ {
		layout.Locate(keys[i])
	}
}
