package compat

import (
	"fmt"
	"math/bits"

	"github.com/sharding/sharding/internal/hashing"
)

// Elasticsearch returns the shard of a document. The routing value is the
// document's ID unless it was indexed with another.
//
// The version that created the index decides routingShards. For 7.0 to 9.3 it
// is index.number_of_routing_shards, by default [ElasticsearchRoutingShards].
// From 9.4, and by default before 7.0, pass shards again for the plain modulo
// rule. Elasticsearch panics unless routingShards is a multiple of shards.
func Elasticsearch(routing string, shards, routingShards int) int {
	if count(routingShards)%count(shards) != 0 {
		panic(fmt.Errorf("compat: %d routing shards are not a multiple of %d shards", routingShards, shards))
	}
	h, units := murmur3Units(routing, 0, firstUnitLow)
	hash := int32(hashing.Murmur3Avalanche(h ^ 2*units))
	return floorMod(int(hash), routingShards) / (routingShards / shards)
}

// ElasticsearchRoutingShards returns the default number of routing shards of an
// index created by Elasticsearch 7.0 to 9.3: shards doubled as often as stays
// within 1,024, and at least once. It panics if shards is 2³⁰ or more.
func ElasticsearchRoutingShards(shards int) int {
	if shards >= 1<<30 {
		panic(fmt.Errorf("compat: %d shards are too many to double", shards))
	}
	return shards << max(1, 10-bits.Len32(count(shards)-1))
}
