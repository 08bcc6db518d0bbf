package peerbench

import (
	"fmt"
	"runtime"
	"sort"
	"sync"
	"testing"

	"github.com/authzed/consistent/hashring"
	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
	jump "github.com/dgryski/go-jump"
	rendezvous "github.com/dgryski/go-rendezvous"
	"github.com/golang/groupcache/consistenthash"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
)

// Results are stored here so that the compiler cannot drop the work.
var (
	idSink  string
	intSink int
)

func nodeIDs(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprintf("node-%04d", i)
	}
	return ids
}

func newLayout[T sharding.Partitioner](b *testing.B, build func([]sharding.Node, ...sharding.Option) (T, error), n int, opts ...sharding.Option) T {
	layout, err := build(sharding.Nodes(nodeIDs(n)...), opts...)
	require.NoError(b, err)
	return layout
}

// locating calls Locate through the interface; inlining would let the compiler
// call the concrete type.
//
//go:noinline
func locating(p sharding.Partitioner, keys *keySet) func(n int) {
	return func(n int) {
		var id string
		for i := range n {
			id = p.Locate(keys[uint16(i)])
		}
		runtime.KeepAlive(id)
	}
}

func BenchmarkHashMod(b *testing.B) {
	ours, ids := newLayout(b, sharding.NewHashMod, 100), nodeIDs(100)
	forKeySets(b, func(b *testing.B, keys *keySet) {
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				idSink = ids[xxhash.Sum64String(keys[uint16(i)])%uint64(len(ids))]
			}
		})
	})
}

func newGroupcache(ids []string) *consistenthash.Map {
	peer := consistenthash.New(160, nil)
	peer.Add(ids...)
	return peer
}

func BenchmarkRingGroupcache(b *testing.B) {
	for _, size := range []int{100, 1000} {
		ours, peer := newLayout(b, sharding.NewRing, size, sharding.WithVirtualNodes(160)), newGroupcache(nodeIDs(size))
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			forKeySets(b, func(b *testing.B, keys *keySet) {
				race(b, locating(ours, keys), func(n int) {
					for i := range n {
						idSink = peer.Get(keys[uint16(i)])
					}
				})
			})
		})
	}
}

type member string

func (m member) String() string { return string(m) }
func (m member) Key() string    { return string(m) }

type xxHasher struct{}

func (xxHasher) Sum64(key []byte) uint64 { return xxhash.Sum64(key) }

func BenchmarkRingBuraksezer(b *testing.B) {
	var members []consistent.Member
	for _, id := range nodeIDs(100) {
		members = append(members, member(id))
	}
	ours := newLayout(b, sharding.NewRing, 100)
	peer := consistent.New(members, consistent.Config{Hasher: xxHasher{}, PartitionCount: 16384, ReplicationFactor: 20, Load: 1.25})
	forKeySets(b, func(b *testing.B, keys *keySet) {
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				// A view, so that the peer pays for no conversion.
				idSink = peer.LocateKey(hashing.Bytes(keys[uint16(i)])).String()
			}
		})
	})
}

func BenchmarkRingBuild(b *testing.B) {
	ids := nodeIDs(1000)
	nodes := sharding.Nodes(ids...)
	ours := func() *sharding.Ring {
		ring, err := sharding.NewRing(nodes, sharding.WithVirtualNodes(160))
		require.NoError(b, err)
		return ring
	}
	peer := func() *consistenthash.Map { return newGroupcache(ids) }
	race(b, repeating(ours), repeating(peer))
	b.ReportMetric(retainedMB(ours), "MB")
	b.ReportMetric(retainedMB(peer), "peer-MB")
}

func repeating[T any](build func() T) func(n int) {
	return func(n int) {
		for range n {
			build()
		}
	}
}

func retainedMB[T any](build func() T) float64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	built := build()
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(built)
	return (float64(after.HeapAlloc) - float64(before.HeapAlloc)) / 1e6
}

func BenchmarkRingReplicas(b *testing.B) {
	var ours sharding.Replicator = newLayout(b, sharding.NewRing, 100, sharding.WithVirtualNodes(160))
	peer := hashring.MustNew(xxhash.Sum64, 160)
	for _, id := range nodeIDs(100) {
		require.NoError(b, peer.Add(member(id)))
	}
	forKeySets(b, func(b *testing.B, keys *keySet) {
		buffer := make([]string, 0, 3)
		race(b, func(n int) {
			for i := range n {
				intSink = len(ours.AppendReplicas(buffer, keys[uint16(i)], 3))
			}
		}, func(n int) {
			for i := range n {
				found, _ := peer.FindN(hashing.Bytes(keys[uint16(i)]), 3)
				intSink = len(found)
			}
		})
	})
}

func BenchmarkSlots(b *testing.B) {
	ours := newLayout(b, sharding.NewSlots, 100)
	forKeySets(b, func(b *testing.B, keys *keySet) {
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				command := rueidis.Completed{}.SetSlot(keys[uint16(i)])
				intSink = int(command.Slot())
			}
		})
	})
}

func BenchmarkJump(b *testing.B) {
	ours, ids := newLayout(b, sharding.NewJump, 1000), nodeIDs(1000)
	forKeySets(b, func(b *testing.B, keys *keySet) {
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				idSink = ids[jump.Hash(xxhash.Sum64String(keys[uint16(i)]), len(ids))]
			}
		})
	})
}

func BenchmarkRendezvous(b *testing.B) {
	ours, peer := newLayout(b, sharding.NewRendezvous, 100), rendezvous.New(nodeIDs(100), xxhash.Sum64String)
	forKeySets(b, func(b *testing.B, keys *keySet) {
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				idSink = peer.Lookup(keys[uint16(i)])
			}
		})
	})
}

func BenchmarkKeyRange(b *testing.B) {
	forKeySets(b, func(b *testing.B, keys *keySet) {
		splits, ids := sharding.SplitPoints(keys[:], 1000), nodeIDs(1000)
		ours, err := sharding.NewKeyRange(sharding.Nodes(ids...), splits)
		require.NoError(b, err)
		race(b, locating(ours, keys), func(n int) {
			for i := range n {
				key := keys[uint16(i)]
				idSink = ids[sort.Search(len(splits), func(s int) bool { return splits[s] > key })]
			}
		})
	})
}

// BenchmarkRouter has Locate as its peer.
func BenchmarkRouter(b *testing.B) {
	ring := newLayout(b, sharding.NewRing, 100)
	router, err := sharding.NewRouter(ring, func(node sharding.Node) (*sharding.Node, error) { return &node, nil }, nil)
	require.NoError(b, err)
	race(b, func(n int) {
		var client *sharding.Node
		for i := range n {
			client = router.Route(shortKeys[uint16(i)])
		}
		runtime.KeepAlive(client)
	}, locating(ring, shortKeys))
}

// BenchmarkTwoGoroutines has one goroutine as its peer.
func BenchmarkTwoGoroutines(b *testing.B) {
	run := locating(newLayout(b, sharding.NewRing, 100), shortKeys)
	race(b, func(n int) {
		var wg sync.WaitGroup
		wg.Go(func() { run(n / 2) })
		wg.Go(func() { run(n / 2) })
		wg.Wait()
	}, run)
}
