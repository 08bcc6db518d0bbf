package redis

import (
	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding"
)

// RingHash returns a NewConsistentHash for go-redis's RingOptions, which places
// keys as [sharding.NewRing] does. The keys of its Addrs are the nodes' IDs.
// Pass the nodes that have a weight; any other has weight 1.
//
// The client leaves out a shard that it finds down, and hashes only a key's
// hash tag if it has one.
func RingHash(nodes ...sharding.Node) (func(shards []string) goredis.ConsistentHash, error) {
	weights := make(map[string]float64, len(nodes))
	if len(nodes) > 0 {
		if _, err := sharding.NewRing(nodes); err != nil {
			return nil, err
		}
	}
	for _, node := range nodes {
		weights[node.ID] = node.Weight
	}
	return func(shards []string) goredis.ConsistentHash {
		live := sharding.Nodes(shards...)
		for i := range live {
			live[i].Weight = weights[live[i].ID]
		}
		// With no shard, or one without a name, the client reports that all are down.
		ring, _ := sharding.NewRing(live)
		return ringHash{ring}
	}, nil
}

type ringHash struct{ ring *sharding.Ring }

func (h ringHash) Get(key string) string {
	if h.ring == nil {
		return ""
	}
	return h.ring.Locate(key)
}
