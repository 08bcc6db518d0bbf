package sharding_test

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// The functions here follow docs/reference/placement.md, and share no code with the library.

func naiveMix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func naiveDraw(seed uint64, i int) uint64 { return naiveMix(seed + uint64(i)*0x9e3779b97f4a7c15) }

func naiveWeight(n sharding.Node) int64 { return int64(math.Round(cmp.Or(n.Weight, 1) * 1e9)) }

func naiveJump(hash uint64, n uint32) uint32 {
	first, draws := naiveDraw(hash, 1), 1
	octaves := uint32(first^first>>32) % (1 << bits.Len32(n-1))
	for octaves != 0 {
		start := uint32(1) << (bits.Len32(octaves) - 1)
		bucket := start + uint32(first>>(32*(bits.OnesCount32(octaves)%2)))%start
		for half := 0; bucket >= n; half = 1 - half {
			draws += 1 - half
			bucket = uint32(naiveDraw(hash, draws)>>(32*half)) % (2 * start)
		}
		if bucket >= start {
			return bucket
		}
		octaves -= start
	}
	return 0
}

func naiveLog(i uint64) (log uint64) {
	if i == 256 {
		return 1 << 24
	}
	x := (256 + i) << 23
	for range 24 {
		x, log = x*x>>31, log*2
		if x >= 1<<32 {
			x, log = x/2, log+1
		}
	}
	return log
}

func naiveRendezvousOrder(nodes []sharding.Node, key string) []sharding.Node {
	k := naiveMix(xxhash.Sum64String(key))
	costs := map[string]*big.Rat{}
	for _, n := range nodes {
		z := k ^ xxhash.Sum64String(n.ID)
		x := uint32(z) * 0x7feb352d
		u := uint64((x^x>>15+uint32(z>>32))*0x846ca68b) + 1
		e := uint64(bits.Len64(u) - 1)
		f := u<<(32-e) - 1<<32
		i, j := f>>24, f%(1<<24)
		cost := (32-e)<<48 - naiveLog(i)<<24 - (naiveLog(i+1)-naiveLog(i))*j
		costs[n.ID] = big.NewRat(int64(cost), naiveWeight(n))
	}
	return slices.SortedFunc(slices.Values(nodes), func(a, b sharding.Node) int {
		return cmp.Or(costs[a.ID].Cmp(costs[b.ID]), strings.Compare(a.ID, b.ID))
	})
}

func naiveRingOrder(nodes []sharding.Node, virtualNodes int64, key string) []sharding.Node {
	token := uint32(xxhash.Sum64String(key) >> 32)
	distance := func(n sharding.Node) uint32 {
		nearest := uint32(math.MaxUint32)
		for i := range int(max(1, (naiveWeight(n)*virtualNodes+5e8)/1e9)) {
			nearest = min(nearest, uint32(naiveDraw(xxhash.Sum64String(n.ID), i+1)>>32)-token)
		}
		return nearest
	}
	return slices.SortedFunc(slices.Values(nodes), func(a, b sharding.Node) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), strings.Compare(a.ID, b.ID))
	})
}

func naiveReplicas(preferred []sharding.Node) []string {
	var ids []string
	round, used := map[string]int{}, map[string]int{}
	for _, n := range preferred {
		ids, round[n.ID] = append(ids, n.ID), used[n.Zone]
		used[n.Zone]++
	}
	slices.SortStableFunc(ids, func(a, b string) int { return round[a] - round[b] })
	return ids
}

func TestListStrategiesMatchTheirNaiveTwins(t *testing.T) {
	for _, n := range []int{1, 2, 3, 7, 8, 9, 100, 513, 1000, 65535} {
		nodes := numbered(n)
		mod, jump := must(sharding.NewHashMod(nodes)), must(sharding.NewJump(nodes))
		for _, key := range testKeys(3000) {
			hash := xxhash.Sum64String(key)
			require.Equal(t, nodes[hash%uint64(n)].ID, mod.Locate(key))
			require.Equal(t, nodes[naiveJump(hash, uint32(n))].ID, jump.Locate(key))
		}
	}
}

func TestRingAndRendezvousMatchTheirNaiveTwins(t *testing.T) {
	r := seeded.Rand(t)
	for trial := range 30 {
		nodes := randomNodes(r, trial%2 == 0)
		if trial%3 == 0 {
			nodes = numbered(1 + r.IntN(40))
		}
		ring, rendezvous := must(sharding.NewRing(nodes, sharding.WithVirtualNodes(9))), must(sharding.NewRendezvous(nodes))
		for _, key := range testKeys(100) {
			for layout, want := range map[sharding.Replicator][]string{
				ring:       naiveReplicas(naiveRingOrder(nodes, 9, key)),
				rendezvous: naiveReplicas(naiveRendezvousOrder(nodes, key)),
			} {
				require.Equal(t, want[0], layout.Locate(key), "%T", layout)
				for _, n := range []int{3, 1 + r.IntN(len(nodes)+2)} {
					require.Equal(t, want[:min(n, len(want))], layout.AppendReplicas(nil, key, n), "%T", layout)
				}
			}
		}
	}
}

func TestRingsWithRareZonesMatchTheirNaiveTwin(t *testing.T) {
	r := seeded.Rand(t)
	for _, sizes := range [][]int{{40, 1}, {20, 20, 1}, {80, 9, 1}, {60, 2, 1, 1, 1}, {3, 3, 3}} {
		nodes := zoned(sizes...)
		nodes[len(nodes)-1].Weight, nodes[len(nodes)-2].Weight = 0.1, 0.5
		ring := must(sharding.NewRing(nodes, sharding.WithVirtualNodes(9)))
		for _, key := range testKeys(50) {
			want := naiveReplicas(naiveRingOrder(nodes, 9, key))
			for _, n := range []int{1, 2, 3, 4, 7, 9, 1 + r.IntN(len(nodes)), len(nodes)} {
				require.Equal(t, want[:n], ring.AppendReplicas(nil, key, n), "zones of %v", sizes)
			}
		}
	}
}

func TestAHeavyRingNodeMatchesItsNaiveTwin(t *testing.T) {
	nodes := []sharding.Node{{ID: "a", Weight: 2.5}, {ID: "b"}}
	ring := must(sharding.NewRing(nodes, sharding.WithVirtualNodes(1024)))
	for _, key := range testKeys(50) {
		require.Equal(t, naiveReplicas(naiveRingOrder(nodes, 1024, key))[0], ring.Locate(key))
	}
}

func TestLongRendezvousListsMatchTheirNaiveTwin(t *testing.T) {
	r := seeded.Rand(t)
	nodes := zoned(50, 20, 1)
	for i := range nodes {
		nodes[i].Weight = float64(r.IntN(4))
	}
	layout := must(sharding.NewRendezvous(nodes))
	for _, key := range testKeys(20) {
		want := naiveReplicas(naiveRendezvousOrder(nodes, key))
		for n := 1; n <= len(nodes); n++ {
			require.Equal(t, want[:n], layout.AppendReplicas(nil, key, n))
		}
	}
}

func TestKeyRangeMatchesItsNaiveTwin(t *testing.T) {
	r := seeded.Rand(t)
	for range 300 {
		// Few letters and long shared stretches reach the padding and the ties.
		prefix := strings.Repeat("p", r.IntN(12))
		randomKey := func() string {
			key := prefix + []string{"", "", "\x00\x00\x00\x00\x00\x00\x00\x00", "\xff\xff\xff\xff\xff\xff\xff\xff"}[r.IntN(4)]
			for range r.IntN(6) {
				key += []string{"\x00", "a", "\xff"}[r.IntN(3)]
			}
			return key
		}
		var splits []string
		for range r.IntN(130) {
			splits = append(splits, cmp.Or(randomKey(), "a"))
		}
		slices.Sort(splits)
		splits = slices.Compact(splits)
		nodes := numbered(5)
		layout := must(sharding.NewKeyRange(nodes, splits))
		for range 100 {
			key, want := randomKey(), 0
			key = []string{key, key, key[:r.IntN(len(key)+1)], key[r.IntN(len(key)+1):]}[r.IntN(4)]
			for want < len(splits) && splits[want] <= key {
				want++
			}
			require.Equal(t, want, layout.Index(key), "%q among %q", key, splits)
			require.Equal(t, nodes[want%5].ID, layout.Locate(key))
		}
	}
}

func TestKeyRangeMatchesItsNaiveTwinUnderLongPrefixes(t *testing.T) {
	r := seeded.Rand(t)
	for range 100 {
		depth := 1 + r.IntN(14)
		randomKey := func() string {
			var key strings.Builder
			for range r.IntN(depth + 1) {
				key.WriteString([]string{"customers/", "customers/", "customers/", "customers/", "x", "\x00\x00\x00\x00"}[r.IntN(6)])
			}
			return key.String() + strconv.Itoa(r.IntN(30))
		}
		splits := make([]string, 300)
		for i := range splits {
			splits[i] = randomKey()
		}
		splits = slices.Compact(slices.Sorted(slices.Values(splits)))
		layout := must(sharding.NewKeyRange(numbered(2), splits))
		for range 200 {
			key := randomKey()
			key = key[:len(key)-r.IntN(2)*r.IntN(len(key))]
			require.Equal(t, sort.Search(len(splits), func(i int) bool { return splits[i] > key }), layout.Index(key), "%q", key)
		}
	}
}
