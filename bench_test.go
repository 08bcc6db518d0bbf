package sharding_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sharding/sharding"
)

// BenchmarkLocate times each strategy. It also reports, over a million keys,
// the busiest node's load and the keys that move when one node joins.
func BenchmarkLocate(b *testing.B) {
	keys := testKeys(1 << 20)
	splits := sharding.SplitPoints(keys, 4096)
	for _, s := range strategies {
		if s.name == "KeyRange" {
			s.build = func(nodes []sharding.Node, _ ...sharding.Option) (sharding.Rebalancer, error) {
				return sharding.NewKeyRange(nodes, splits)
			}
		}
		for _, size := range []int{10, 100, 1000} {
			b.Run(fmt.Sprintf("%s/%d", s.name, size), func(b *testing.B) {
				layout := must(s.build(numbered(size)))
				b.ReportAllocs()
				for i := uint16(0); b.Loop(); i++ {
					layout.Locate(keys[i])
				}
				c := sharding.Compare(layout, must(layout.Rebalance(numbered(size+1))).To, slices.Values(keys))
				b.ReportMetric(c.Before.PeakToMean, "peak/mean")
				b.ReportMetric(100*c.Fraction(), "%moved")
			})
		}
	}
}

func BenchmarkReplicas(b *testing.B) {
	keys := testKeys(1 << 16)
	for _, s := range replicatingStrategies {
		b.Run(s.name, func(b *testing.B) {
			layout, buffer := s.replicator(zoned(25, 25, 25, 25), 3), make([]string, 0, 3)
			b.ReportAllocs()
			for i := uint16(0); b.Loop(); i++ {
				layout.AppendReplicas(buffer, keys[i], 3)
			}
		})
	}
}

// BenchmarkRebalance plans 16,384 slots with 3 copies in 4 zones.
func BenchmarkRebalance(b *testing.B) {
	for _, size := range []int{100, 1000} {
		nodes := zoned(size/4, size/4, size/4, size/4)
		layout := must(sharding.NewSlots(nodes, sharding.WithReplicas(3)))
		for _, change := range []struct {
			name  string
			nodes []sharding.Node
		}{
			{"join", append(slices.Clone(nodes), sharding.Node{ID: "joiner", Zone: "z0"})},
			{"leave", nodes[1:]},
			{"lose-zone", nodes[size/4:]},
		} {
			b.Run(fmt.Sprintf("%s/%d", change.name, size), func(b *testing.B) {
				for b.Loop() {
					must(layout.Rebalance(change.nodes))
				}
			})
		}
	}
}
