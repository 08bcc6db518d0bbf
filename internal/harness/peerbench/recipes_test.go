package peerbench

import (
	"fmt"
	"hash/fnv"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/buraksezer/consistent"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// These tests run the recipes of docs/compat.md.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestHashModAgreesWithGomemcache(t *testing.T) {
	var servers []string
	for i := range 12 {
		servers = append(servers, fmt.Sprint("127.0.0.1:", 11300-i))
		var peer memcache.ServerList // it never connects
		require.NoError(t, peer.SetServers(servers...))
		layout := must(sharding.NewHashMod(sharding.Nodes(servers...), sharding.WithHash(sharding.CRC32)))
		for _, key := range bracedKeys(t)[:2000] {
			require.Equal(t, must(peer.PickServer(key)).String(), layout.Locate(key), "key %q", key)
		}
	}
}

type namedMember string

func (m namedMember) String() string { return string(m) }

type fnvHasher struct{}

func (fnvHasher) Sum64(data []byte) uint64 {
	h := fnv.New64()
	_, _ = h.Write(data) // a hash's Write never fails
	return h.Sum64()
}

func TestSlotsAgreeWithBuraksezer(t *testing.T) {
	for _, partitions := range []int{consistent.DefaultPartitionCount, 1024, 16384} {
		cfg := consistent.Config{PartitionCount: partitions, Hasher: fnvHasher{}}
		ring, nodes := consistent.New(nil, cfg), sharding.Nodes("e", "d", "c", "b", "a")
		for _, node := range nodes {
			ring.Add(namedMember(node.ID))
		}

		ranges := make([]sharding.SlotRange, cfg.PartitionCount)
		for i := range ranges {
			ranges[i] = sharding.SlotRange{First: i, Last: i, Owners: []string{ring.GetPartitionOwner(i).String()}}
		}
		hash := sharding.NewHash("ours", 64, func(key string) uint64 { return cfg.Hasher.Sum64([]byte(key)) })
		layout := must(sharding.NewSlotsFrom(nodes, ranges, sharding.WithSlotCount(len(ranges)), sharding.WithHash(hash)))

		for _, key := range bracedKeys(t) {
			require.Equal(t, ring.LocateKey([]byte(key)).String(), layout.Locate(key), "key %q", key)
		}
	}
}
