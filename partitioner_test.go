package sharding_test

import (
	"encoding/json"
	"iter"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/spaolacci/murmur3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestBadNodesAreRefused(t *testing.T) {
	weighing := func(weight float64) []sharding.Node { return []sharding.Node{{ID: "a"}, {ID: "b", Weight: weight}} }
	cases := []struct {
		nodes   []sharding.Node
		kind    error
		mention string
	}{
		{nil, sharding.ErrNoNodes, "no nodes"},
		{[]sharding.Node{{ID: "a"}, {Addr: "host:1"}}, sharding.ErrInvalidNode, "host:1"},
		{sharding.Nodes("a", "\xff"), sharding.ErrInvalidNode, `"\xff"`},
		{sharding.Nodes("a", "b", "a"), sharding.ErrDuplicateNode, `"a"`},
		{weighing(math.NaN()), sharding.ErrInvalidWeight, "NaN"},
		{weighing(math.Inf(1)), sharding.ErrInvalidWeight, "+Inf"},
		{weighing(-1), sharding.ErrInvalidWeight, "-1"},
		{weighing(1e-300), sharding.ErrInvalidWeight, "1e-300"},
		{weighing(1e7), sharding.ErrInvalidWeight, "1e+07"},
		{make([]sharding.Node, 65536), sharding.ErrLimit, "65536"},
	}
	forEach(t, strategies, func(t *testing.T, s strategy) {
		valid := must(s.build(numbered(2)))
		for _, c := range cases {
			requireRefusal(t, errorOf(s.build(c.nodes)), c.kind, c.mention)
			requireRefusal(t, errorOf(valid.Rebalance(c.nodes)), c.kind, c.mention)
		}
		if !s.weighted {
			requireRefusal(t, errorOf(s.build(weighing(2))), sharding.ErrInvalidWeight, `"b" has weight 2`)
		}
	})
}

func TestOptionsAreHonouredOrRefused(t *testing.T) {
	options := []struct {
		option     sharding.Option
		acceptedBy string
	}{
		{sharding.WithHash(sharding.Murmur3), "HashMod Jump Rendezvous Ring Slots"},
		{sharding.WithHash(sharding.CRC16), "Slots"},
		{sharding.WithHashTags(), "HashMod Jump Rendezvous Ring Slots"},
		{sharding.WithVirtualNodes(10), "Ring"},
		{sharding.WithSlotCount(10), "Slots"},
		{sharding.WithReplicas(2), "Slots KeyRange"},
		{sharding.WithVirtualNodes(0), ""},
		{sharding.WithSlotCount(-1), ""},
		{sharding.WithReplicas(0), ""},
		{sharding.Option{}, ""},
		{sharding.WithHash(sharding.Hash{}), ""},
		{sharding.WithHash(sharding.NewHash("mine", 64, nil)), ""},
		{sharding.WithHash(sharding.NewHash("mine", 65, xxhash.Sum64String)), ""},
		{sharding.WithHash(sharding.NewHash("XXHash", 64, xxhash.Sum64String)), ""},
	}
	forEach(t, strategies, func(t *testing.T, s strategy) {
		for i, c := range options {
			_, err := s.build(numbered(3), c.option)
			if slices.Contains(strings.Fields(c.acceptedBy), s.name) {
				assert.NoError(t, err, "option %d", i)
			} else {
				assert.ErrorIs(t, err, sharding.ErrInvalidOption, "option %d", i)
			}
		}
	})
}

func TestLimitsAreRefusedBeforeAllocating(t *testing.T) {
	requireRefusal(t, errorOf(sharding.NewRing(numbered(1), sharding.WithVirtualNodes(math.MaxInt))), sharding.ErrLimit, "virtual nodes")
	requireRefusal(t, errorOf(sharding.NewRing([]sharding.Node{{ID: "a", Weight: 1e6}})), sharding.ErrLimit, "512000000 points")
	requireRefusal(t, errorOf(sharding.NewRing(numbered(5), sharding.WithVirtualNodes(1<<20))), sharding.ErrLimit, "at most 4194304")
	requireRefusal(t, errorOf(sharding.NewRing(numbered(40000))), sharding.ErrLimit, "at most 16777216")
	requireRefusal(t, errorOf(sharding.NewSlots(numbered(1), sharding.WithSlotCount(math.MaxInt))), sharding.ErrLimit, "slots")
	requireRefusal(t, errorOf(sharding.NewSlots(numbered(40), sharding.WithReplicas(33))), sharding.ErrLimit, "33 replicas")
	requireRefusal(t, errorOf(sharding.NewKeyRange(numbered(1), make([]string, 1<<20))), sharding.ErrLimit, "1048577 ranges")
}

func TestAnyKeyIsPlacedAmongTenThousandNodes(t *testing.T) {
	nodes := numbered(10000)
	forEach(t, strategies, func(t *testing.T, s strategy) {
		layout := must(s.build(nodes))
		for _, key := range []string{"", "\x00", "\xff\xfe{", "{}", strings.Repeat("long", 1<<18)} {
			assert.Contains(t, nodes, sharding.Node{ID: layout.Locate(key)})
			assert.Equal(t, layout.Locate(key), sharding.LocateBytes(layout, []byte(key)))
		}
	})
}

func TestLookupsDoNotAllocate(t *testing.T) {
	check := func(t *testing.T, layout sharding.Partitioner) {
		key, buffer := []byte("{user:1}:a key of more than thirty-two bytes"), make([]string, 0, 40)
		text := string(key)
		lookUp := func() {
			layout.Locate(text)
			sharding.LocateBytes(layout, key)
			if r, ok := layout.(sharding.Replicator); ok {
				r.AppendReplicas(buffer, text, 3)
				r.AppendReplicas(buffer, text, 20)
				r.AppendReplicas(buffer, text, 40)
			}
		}
		// The best run counts, because under the race detector a sync.Pool drops items at random.
		fewest := testing.AllocsPerRun(1, lookUp)
		for range 50 {
			fewest = min(fewest, testing.AllocsPerRun(1, lookUp))
		}
		assert.Zero(t, fewest)
	}
	forEach(t, strategies, func(t *testing.T, s strategy) {
		layout := must(s.build(zoned(20, 20, 5)))
		check(t, layout)
		check(t, must(sharding.NewPinned(layout).Pin("{user:1}", "n1")))
	})
	forEach(t, hashingStrategies, func(t *testing.T, s strategy) {
		for _, hash := range []sharding.Hash{sharding.Murmur3, sharding.Murmur3x32} {
			check(t, must(s.build(numbered(25), sharding.WithHash(hash), sharding.WithHashTags())))
		}
	})
}

func TestCallersCannotAlterALayout(t *testing.T) {
	forEach(t, strategies, func(t *testing.T, s strategy) {
		nodes := sharding.Nodes("c", "a", "b")
		layout := must(s.build(nodes))
		assert.Equal(t, sharding.Nodes("c", "a", "b"), nodes, "the caller's order")
		fingerprint := layout.Fingerprint()
		clear(nodes)
		clear(layout.Nodes())
		if table, ok := layout.(interface{ Owners(int) []string }); ok {
			clear(table.Owners(0))
		}
		assert.Equal(t, fingerprint, layout.Fingerprint())
	})
	splits := []string{"m"}
	ranges := must(sharding.NewKeyRange(numbered(2), splits))
	splits[0] = "a"
	assert.Equal(t, "m", slices.Collect(ranges.Scan("", ""))[0].End)
}

func permutations(nodes []sharding.Node) iter.Seq[[]sharding.Node] {
	return func(yield func([]sharding.Node) bool) {
		if len(nodes) == 0 {
			yield(nil)
		}
		for _, last := range nodes {
			for rest := range permutations(without(nodes, last.ID)) {
				if !yield(append(rest, last)) {
					return
				}
			}
		}
	}
}

func TestRoutersAgreeWhateverTheOrderOfNodes(t *testing.T) {
	keys := testKeys(10000)
	forEach(t, strategies, func(t *testing.T, s strategy) {
		first, fingerprints := must(s.build(numbered(5))), map[string]bool{}
		owners := ownersOf(first, keys)
		for nodes := range permutations(numbered(5)) {
			layout := must(s.build(nodes))
			fingerprints[layout.Fingerprint()] = true
			require.True(t, s.ordered || slices.Equal(owners, ownersOf(layout, keys)), "%v", nodes)
		}
		assert.Len(t, fingerprints, map[bool]int{false: 1, true: 120}[s.ordered])
	})
}

func TestHashTagsKeepKeysTogether(t *testing.T) {
	forEach(t, hashingStrategies, func(t *testing.T, s strategy) {
		tagged := must(s.build(numbered(10), sharding.WithHash(sharding.XXHash), sharding.WithHashTags()))
		plain := must(s.build(numbered(10), sharding.WithHash(sharding.XXHash)))
		apart := 0
		for _, key := range testKeys(100) {
			assert.Equal(t, plain.Locate(key), tagged.Locate("cart:{"+key+"}:1"))
			if plain.Locate(key) != plain.Locate("cart:{"+key+"}:1") {
				apart++
			}
		}
		assert.Greater(t, apart, 70, "WithHash alone turns tags off")
	})
}

func TestEveryHashSpreadsKeysEvenly(t *testing.T) {
	keys := testKeys(50000)
	forEach(t, hashingStrategies, func(t *testing.T, s strategy) {
		for _, hash := range []sharding.Hash{sharding.XXHash, sharding.Murmur3, sharding.Murmur3x32} {
			layout := must(s.build(numbered(10), sharding.WithHash(hash)))
			assert.Less(t, sharding.Compare(layout, layout, slices.Values(keys)).Before.PeakToMean, 1.12, "%s", hash)
		}
	})
}

func TestMurmur3IsTheLibrarysSum64(t *testing.T) {
	nodes := numbered(7)
	layout := must(sharding.NewHashMod(nodes, sharding.WithHash(sharding.Murmur3)))
	for _, key := range testKeys(100) {
		assert.Equal(t, nodes[murmur3.Sum64([]byte(key))%7].ID, layout.Locate(key))
	}
}

func TestCustomHashIsCutToItsWidth(t *testing.T) {
	length := sharding.WithHash(sharding.NewHash("length", 2, func(key string) uint64 { return uint64(len(key)) }))
	layout := must(sharding.NewHashMod(numbered(3), length))
	assert.Equal(t, []string{"n1", "n2", "n3", "n1", "n1"}, ownersOf(layout, []string{"", "a", "ab", "abc", "abcd"}))
	requireRefusal(t, errorOf(sharding.NewHashMod(numbered(5), length)), sharding.ErrInvalidOption, "cannot reach 5 nodes")
}

func TestANilOrZeroLayoutIsRefused(t *testing.T) {
	valid := must(sharding.NewSlots(numbered(2)))
	zeros := []sharding.Rebalancer{
		new(sharding.HashMod), new(sharding.Jump), new(sharding.Rendezvous), new(sharding.Ring),
		new(sharding.Slots), new(sharding.KeyRange), new(sharding.Pinned), sharding.NewPinned(nil),
	}
	for _, zero := range zeros {
		assert.ErrorIs(t, errorOf(json.Marshal(zero)), sharding.ErrNoNodes)
		for _, blank := range []sharding.Rebalancer{zero, reflect.Zero(reflect.TypeOf(zero)).Interface().(sharding.Rebalancer)} {
			assert.Empty(t, blank.Nodes())
			assert.ErrorIs(t, errorOf(sharding.Diff(valid, blank)), sharding.ErrIncompatible)
			assert.ErrorIs(t, errorOf(sharding.Diff(blank, blank)), sharding.ErrIncompatible)
			assert.ErrorIs(t, errorOf((&sharding.Plan{From: blank, To: valid}).WithSizes(nil)), sharding.ErrInvalidLoad)
			assert.ErrorIs(t, errorOf(sharding.NewPinnedFrom(blank, nil, nil)), sharding.ErrIncompatible)
			assert.ErrorIs(t, errorOf(sharding.NewPinned(valid).WithBase(blank)), sharding.ErrIncompatible)
			assert.ErrorIs(t, errorOf(sharding.NewPinned(blank).Dedicate("big", sharding.Node{ID: "solo"})), sharding.ErrNoNodes)
			assert.ErrorIs(t, errorOf(sharding.NewSalts().Split("k", 2, blank)), sharding.ErrNoNodes)
			assert.ErrorIs(t, errorOf(sharding.NewRouter(blank, func(sharding.Node) (int, error) { return 0, nil }, nil)), sharding.ErrNoNodes)
		}
	}
	_, _, err := must(sharding.NewRangeTuner(sharding.RangeTunerConfig{})).Plan(new(sharding.KeyRange), sharding.Usage{Loads: []float64{}}, 1)
	assert.ErrorIs(t, err, sharding.ErrIncompatible)
}
