package query

import (
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/batch"
)

// GroupByNode returns the keys that each node owns, by its ID. Keys keep their
// order, and a repeated key is listed once.
func GroupByNode(layout sharding.Partitioner, keys []string) map[string][]string {
	g := groupers.Get().(*grouper)
	groups, _ := g.group(layout, keys)
	groupers.Put(g) // not deferred: a panic may leave sizes dirty
	return groups
}

// group leaves each key's owner in g.owners, as an index of ids.
func (g *grouper) group(layout sharding.Partitioner, keys []string) (groups map[string][]string, ids []string) {
	g.owners, g.hashes = resized(g.owners, len(keys)), resized(g.hashes, len(keys))
	ids, hashed := batch.Locate(layout, keys, g.owners, g.hashes)
	// A layout's hash has no secret, so keys can be chosen to collide in it.
	if !hashed || !g.markRepeats(keys, len(keys)) {
		for i, key := range keys {
			g.hashes[i] = maphash.String(keySeed, key)
		}
		g.markRepeats(keys, math.MaxInt)
	}
	return g.gather(keys, ids), ids
}

// A grouper is the scratch space of GroupByNode. It makes one short pass for
// each job, so that the processor works on many keys at once, and it uses no
// map, which costs more than a lookup in a layout.
type grouper struct {
	owners []uint32 // by key
	hashes []uint64 // by key
	seen   []int32  // open addressing by hash: 1 + the index of a key, or 0
	ranks  []int32  // by key: its place in its group, or repeat
	sizes  []int32  // by node; all zeros between calls
	used   []uint32 // the nodes that have keys
}

const repeat = -1

var (
	groupers = sync.Pool{New: func() any { return new(grouper) }}
	keySeed  = maphash.MakeSeed()
)

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// markRepeats gives up after so many collisions.
func (g *grouper) markRepeats(keys []string, collisions int) bool {
	g.seen, g.ranks = resized(g.seen, 8<<bits.Len(uint(len(keys)))), resized(g.ranks, len(keys))
	clear(g.seen)
	clear(g.ranks)
	seen, hashes, mask := g.seen, g.hashes, uint64(len(g.seen)-1)
next:
	for i, hash := range hashes {
		at := hash & mask
		for ; seen[at] != 0; at = (at + 1) & mask {
			if other := seen[at] - 1; hashes[other] == hash && keys[other] == keys[i] {
				g.ranks[i] = repeat
				continue next
			}
			if collisions--; collisions < 0 {
				return false
			}
		}
		seen[at] = int32(i + 1)
	}
	return true
}

// gather cuts one array into the groups.
func (g *grouper) gather(keys, ids []string) map[string][]string {
	g.sizes = resized(g.sizes, len(ids))
	sizes, owners, ranks, used := g.sizes, g.owners[:len(keys)], g.ranks[:len(keys)], g.used[:0]
	for i, node := range owners {
		if ranks[i] != repeat {
			rank := sizes[node]
			if ranks[i], sizes[node] = rank, rank+1; rank == 0 {
				used = append(used, node)
			}
		}
	}
	total := int32(0)
	for _, node := range used {
		total += sizes[node]
	}
	all, groups := make([]string, total), make(map[string][]string, len(used))
	starts, start := sizes, int32(0)
	for _, node := range used {
		end := start + sizes[node]
		groups[ids[node]], starts[node] = all[start:end:end], start
		start = end
	}
	for i, rank := range ranks {
		if rank != repeat {
			all[starts[owners[i]]+rank] = keys[i]
		}
	}
	for _, node := range used {
		sizes[node] = 0
	}
	g.used = used
	return groups
}
