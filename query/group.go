package query

import "github.com/sharding/sharding"

// GroupByNode returns the keys that each node owns, by its ID. Keys keep their
// order, and a repeated key is listed once.
func GroupByNode(layout sharding.Partitioner, keys []string) map[string][]string {
	groups := map[string][]string{}
	for _, key := range distinct(keys) {
		node := layout.Locate(key)
		groups[node] = append(groups[node], key)
	}
	return groups
}
