package peerbench

import (
	"strconv"
	"testing"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/query"
)

// BenchmarkGroupByNode groups 1,000 UUIDs, beside the loop that one would write
// by hand, which does not drop repeated keys.
func BenchmarkGroupByNode(b *testing.B) {
	for _, nodes := range []int{3, 10, 100, 1000} {
		b.Run(strconv.Itoa(nodes), func(b *testing.B) {
			ring := newLayout(b, sharding.NewRing, nodes)
			grouping := func(group func(keys []string) map[string][]string) func(n int) {
				return func(n int) {
					for i := range n {
						intSink = len(group(uuidKeys[i%64*1000:][:1000]))
					}
				}
			}
			race(b, grouping(func(keys []string) map[string][]string { return query.GroupByNode(ring, keys) }),
				grouping(func(keys []string) map[string][]string {
					groups := map[string][]string{}
					for _, key := range keys {
						node := ring.Locate(key)
						groups[node] = append(groups[node], key)
					}
					return groups
				}))
		})
	}
}
