package sharding_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// funcLayout is a Partitioner from outside the package.
type funcLayout struct {
	nodes  []sharding.Node
	locate func(key string) string
}

func (l funcLayout) Nodes() []sharding.Node   { return slices.Clone(l.nodes) }
func (l funcLayout) Locate(key string) string { return l.locate(key) }

func hashModOf(nodes int) *sharding.HashMod { return must(sharding.NewHashMod(numbered(nodes))) }

// saltWrites returns the distinct keys that writes to key go to, in order.
func saltWrites(s *sharding.Salts, key string) []string {
	seen := map[string]bool{}
	for range 40 * max(1, s.Ways(key)) {
		seen[s.WriteKey(key)] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func saltLoads(s *sharding.Salts, key string, p sharding.Partitioner) map[string]int {
	loads := map[string]int{}
	for _, stored := range saltWrites(s, key) {
		loads[p.Locate(stored)]++
	}
	return loads
}

func TestSaltsPassAColdKeyThrough(t *testing.T) {
	split := must(sharding.NewSalts().Split("hot", 4, hashModOf(4)))
	for _, s := range []*sharding.Salts{new(sharding.Salts), sharding.NewSalts(), split} {
		assert.Equal(t, "cold", s.WriteKey("cold"))
		assert.Equal(t, "cold", s.CopyKey("cold"))
		assert.Equal(t, "cold", s.ItemKey("cold", "item"))
		assert.Equal(t, []string{"x", "cold"}, s.AppendReadKeys([]string{"x"}, "cold"))
		assert.Equal(t, []string{"x", "cold"}, s.AppendItemKeys([]string{"x"}, "cold", "item"))
		assert.Zero(t, s.Ways("cold"))
	}
}

func TestSaltsFindEveryKeyOfALargeTable(t *testing.T) {
	layout, s := hashModOf(2), sharding.NewSalts()
	for length := range 100 {
		s = must(s.Split(strings.Repeat("k", length), 2, layout))
	}
	for length := range 100 {
		assert.Equal(t, 2, s.Ways(strings.Repeat("k", length)))
		assert.Zero(t, s.Ways(strings.Repeat("k", length)+"!"))
	}
}

func TestSaltsChosenOnPaper(t *testing.T) {
	// Salts 1 and 2 are on n1, 3 and 4 on n2, 5 and 6 on n3, and so on round.
	layout := funcLayout{numbered(3), func(key string) string {
		salt := must(strconv.Atoi(strings.TrimPrefix(key, "k~salt-")))
		return fmt.Sprint("n", 1+(salt-1)/2%3)
	}}
	three := must(sharding.NewSalts().Split("k", 3, layout))
	assert.Equal(t, []string{"k", "k~salt-1", "k~salt-3", "k~salt-5"}, three.AppendReadKeys(nil, "k"))
	four := must(three.Split("k", 4, layout))
	assert.Equal(t, []string{"k~salt-1", "k~salt-2", "k~salt-3", "k~salt-5"}, saltWrites(four, "k"))
	assert.Equal(t, 3, three.Ways("k"), "an edit leaves its receiver alone")
	assert.Equal(t, uint64(2), four.Version())
}

func TestSaltsSpreadEvenly(t *testing.T) {
	for _, size := range []struct{ nodes, ways int }{{8, 8}, {8, 3}, {8, 100}, {100, 100}, {2, 1024}, {300, 100}} {
		nodes := numbered(size.nodes)
		for name, layout := range map[string]sharding.Partitioner{
			"hashmod":     must(sharding.NewHashMod(nodes)),
			"jump":        must(sharding.NewJump(nodes)),
			"rendezvous":  must(sharding.NewRendezvous(nodes)),
			"ring":        must(sharding.NewRing(nodes)),
			"tagged ring": must(sharding.NewRing(nodes, sharding.WithHashTags())),
			"slots":       must(sharding.NewSlots(nodes)),
		} {
			t.Run(fmt.Sprintf("%s/%d ways on %d nodes", name, size.ways, size.nodes), func(t *testing.T) {
				for _, key := range []string{"likes", "{ada}:likes"} {
					s, err := sharding.NewSalts().Split(key, size.ways, layout)
					require.NoError(t, err)
					assert.ElementsMatch(t, append(saltWrites(s, key), key), s.AppendReadKeys(nil, key))
					loads := slices.Collect(maps.Values(saltLoads(s, key, layout)))
					assert.Len(t, loads, min(size.nodes, size.ways))
					assert.LessOrEqual(t, slices.Max(loads)-slices.Min(loads), 1)
				}
			})
		}
	}
}

func TestSaltsFollowWeights(t *testing.T) {
	ring := must(sharding.NewRing([]sharding.Node{{ID: "big", Weight: 3}, {ID: "small"}}))
	assert.Equal(t, map[string]int{"big": 1, "small": 1}, saltLoads(must(sharding.NewSalts().Split("k", 2, ring)), "k", ring))
	assert.Equal(t, map[string]int{"big": 9, "small": 3}, saltLoads(must(sharding.NewSalts().Split("k", 12, ring)), "k", ring))
}

func TestSaltsStayOffADedicatedNode(t *testing.T) {
	layout := must(sharding.NewPinned(must(sharding.NewSlots(numbered(4)))).Dedicate("big", sharding.Node{ID: "own"}))
	s := must(sharding.NewSalts().Split("k", 8, layout))
	assert.Equal(t, map[string]int{"n1": 2, "n2": 2, "n3": 2, "n4": 2}, saltLoads(s, "k", layout))
}

func TestAPinnedKeyIsSaltedOnlyOnPurpose(t *testing.T) {
	base := must(sharding.NewSlots(numbered(4)))
	layout := must(sharding.NewPinned(base).Dedicate("big", sharding.Node{ID: "own"}))
	for _, key := range []string{"big", "{big}:likes"} {
		requireRefusal(t, errorOf(sharding.NewSalts().Prepare(key, 4, layout)), sharding.ErrPinned, `"own"`)
		requireRefusal(t, errorOf(sharding.NewSalts().Split(key, 4, layout)), sharding.ErrPinned, `"own"`)
		preparedBeforeThePin := must(sharding.NewSalts().Prepare(key, 4, base))
		requireRefusal(t, errorOf(preparedBeforeThePin.Split(key, 4, layout)), sharding.ErrPinned, `"own"`)
		assert.Equal(t, 4, must(preparedBeforeThePin.Split(key, 4, layout.Base())).Ways(key))
	}
}

func TestATableOfSaltsHasALimit(t *testing.T) {
	long := strings.Repeat("k", 4090)
	s, layout := sharding.NewSalts(), hashModOf(1024)
	for i := range 16 {
		s = must(s.Split(long+strconv.Itoa(i), 1024, layout))
	}
	requireRefusal(t, errorOf(s.Split(long, 1024, layout)), sharding.ErrLimit, "64 MiB")
	assert.NoError(t, errorOf(must(must(s.Cool(long+"0")).Retire(long+"0")).Split(long, 1024, layout)))

	sets := make([][]int, 64)
	for salt := range 64 * 1024 {
		sets[salt/1024] = append(sets[salt/1024], salt+1)
	}
	file := fmt.Appendf(nil, `{"format": 1, "version": 1, "keys": [{"key": %q, "earlier": %s}]}`, long, must(json.Marshal(sets)))
	assert.Less(t, bytesAllocated(func() { assert.ErrorIs(t, errorOf(loadSalts(file)), sharding.ErrLimit) }), uint64(8<<20))
}

func TestSaltsSplitRefuses(t *testing.T) {
	layout := hashModOf(4)
	for name, c := range map[string]struct {
		key    string
		ways   int
		layout sharding.Partitioner
		want   error
		names  string
	}{
		"one key range": {"likes", 2, must(sharding.NewKeyRange(numbered(2), []string{"m"})), sharding.ErrCannotSpread, `"n1"`},
		"numbers only":  {"42", 2, slotsBy(sharding.Decimal, 101), sharding.ErrCannotSpread, "decimal"},
		"one node":      {"likes", 2, hashModOf(1), sharding.ErrCannotSpread, `"likes"`},
		"the marker":    {"a~salt-b", 2, layout, sharding.ErrReservedKey, `"a~salt-b"`},
		"no ways":       {"k", 0, layout, sharding.ErrInvalidOption, "0 ways"},
		"one way":       {"k", 1, layout, sharding.ErrInvalidOption, "1 ways"},
		"too many ways": {"k", 1025, layout, sharding.ErrLimit, "1025"},
		"a long key":    {strings.Repeat("k", 4097), 2, layout, sharding.ErrLimit, "4097"},
		"no layout":     {"k", 2, nil, sharding.ErrNoNodes, `"k"`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := sharding.NewSalts().Split(c.key, c.ways, c.layout)
			require.ErrorIs(t, err, c.want)
			assert.ErrorContains(t, err, c.names)
			_, err = sharding.NewSalts().Prepare(c.key, c.ways, c.layout)
			assert.ErrorIs(t, err, c.want)
		})
	}
}

func TestSaltedKeysAreDistinctAndMapBack(t *testing.T) {
	rng := seeded.Rand(t)
	layout := must(sharding.NewSlots(numbered(3)))
	pieces := []string{"{", "}", "~", "~salt", "salt-", "-", "1", "é", "\xff"}
	origins := map[string]string{}
	for range 500 {
		key := ""
		for range rng.IntN(6) {
			key += pieces[rng.IntN(len(pieces))]
		}
		s, err := sharding.NewSalts().Split(key, 12, layout)
		if strings.Contains(key, sharding.SaltMarker) {
			require.ErrorIs(t, err, sharding.ErrReservedKey)
			continue
		}
		require.NoError(t, err)
		for i, stored := range s.AppendReadKeys(nil, key) {
			back, salted := sharding.Unsalt(stored)
			require.Equal(t, key, back)
			require.Equal(t, i > 0, salted)
			require.Equal(t, utf8.ValidString(key), utf8.ValidString(stored))
			if origin, seen := origins[stored]; seen {
				require.Equal(t, origin, key)
			}
			origins[stored] = key
		}
	}
}

func TestUnsaltLeavesLookalikesAlone(t *testing.T) {
	for _, key := range []string{"", "k~salt-", "k~salt-0", "k~salt-01", "k~salt-1x", "{k}~salt-1", "k~salt-1~salt-2", "k~salt-4294967296", "{~salt-1}"} {
		back, salted := sharding.Unsalt(key)
		assert.Equal(t, key, back)
		assert.False(t, salted, key)
	}
}

func TestSaltsLifeCycleKeepsACounterExact(t *testing.T) {
	store := map[string]int{"likes": 100}
	read := func(s *sharding.Salts) (total int) {
		for _, stored := range s.AppendReadKeys(nil, "likes") {
			total += store[stored]
		}
		return total
	}
	split := must(sharding.NewSalts().Split("likes", 8, hashModOf(8)))
	for range 800 {
		store[split.WriteKey("likes")]++
	}
	_, err := split.Retire("likes")
	require.ErrorIs(t, err, sharding.ErrNotCooled)
	assert.Empty(t, slices.Collect(split.Cooled()))

	cooled := must(split.Cool("likes"))
	assert.Equal(t, []string{"likes"}, saltWrites(cooled, "likes"))
	assert.Equal(t, []string{"likes"}, slices.Collect(cooled.Cooled()))
	store[split.WriteKey("likes")] += 5
	assert.Equal(t, 905, read(cooled))

	retired := must(cooled.Retire("likes"))
	assert.Equal(t, []string{"likes"}, retired.AppendReadKeys(nil, "likes"))
	assert.Equal(t, uint64(3), retired.Version())
	_, err = retired.Cool("likes")
	require.ErrorIs(t, err, sharding.ErrNotSplit)
	_, err = retired.Retire("likes")
	require.ErrorIs(t, err, sharding.ErrNotSplit)
}

// This is why copies are deleted after Retire, and not before.
func TestSaltsWriteCopiesUntilRetired(t *testing.T) {
	split := must(sharding.NewSalts().Split("bio", 3, hashModOf(3)))
	cooled := must(split.Cool("bio"))
	assert.Equal(t, "bio", cooled.CopyKey("bio"))
	assert.Equal(t, split.AppendCopyKeys(nil, "bio"), cooled.AppendCopyKeys(nil, "bio"))
	assert.Equal(t, []string{"bio"}, must(cooled.Retire("bio")).AppendCopyKeys(nil, "bio"))
}

func TestSaltsPrepareWidensOnlyReads(t *testing.T) {
	prepared := must(sharding.NewSalts().Prepare("k", 8, hashModOf(8)))
	assert.Equal(t, []string{"k"}, saltWrites(prepared, "k"))
	assert.Len(t, prepared.AppendReadKeys(nil, "k"), 9)
	_, err := prepared.Retire("k")
	require.ErrorIs(t, err, sharding.ErrNotCooled)

	split := must(prepared.Split("k", 8, hashModOf(11)))
	assert.Equal(t, prepared.AppendReadKeys(nil, "k"), split.AppendReadKeys(nil, "k"), "though the layout changed between")
}

// A reader may be one step behind a writer, or any number ahead.
func TestSaltsHideNothingFromAnUnevenFleet(t *testing.T) {
	rng := seeded.Rand(t)
	tables := []*sharding.Salts{sharding.NewSalts()}
	for range 12 {
		ways := 2 + rng.IntN(10)
		prepared := must(tables[len(tables)-1].Prepare("k", ways, hashModOf(2+rng.IntN(10))))
		split := must(prepared.Split("k", ways, hashModOf(2+rng.IntN(10))))
		tables = append(tables, prepared, split)
		if rng.IntN(2) == 0 {
			tables = append(tables, must(split.Cool("k")))
		}
	}
	for i, writer := range tables {
		writes := saltWrites(writer, "k")
		for _, reader := range tables[max(0, i-1):] {
			require.Subset(t, reader.AppendReadKeys(nil, "k"), writes)
			require.Subset(t, reader.AppendCopyKeys(nil, "k"), []string{writer.CopyKey("k")})
			for item := range strings.SplitSeq("abcdefgh", "") {
				require.Contains(t, reader.AppendItemKeys(nil, "k", item), writer.ItemKey("k", item))
			}
		}
	}
}

func TestSaltsFindAnItemWithOneRead(t *testing.T) {
	split := must(sharding.NewSalts().Split("post", 100, hashModOf(8)))
	cooled := must(split.Cool("post"))
	used := map[string]bool{}
	for i := range 2000 {
		item := strconv.Itoa(i)
		stored := split.ItemKey("post", item)
		used[stored] = true
		require.Equal(t, []string{"post", stored, "post"}, split.AppendItemKeys([]string{"post"}, "post", item))
		require.Equal(t, []string{"post", stored}, cooled.AppendItemKeys(nil, "post", item))
	}
	assert.Len(t, used, 100)
}

func TestSaltsSplitAgainAfterARebalance(t *testing.T) {
	before, after := hashModOf(8), must(sharding.NewJump(numbered(8)))
	s := must(sharding.NewSalts().Split("k", 8, before))
	reached := len(saltLoads(s, "k", after))
	require.Less(t, reached, 8)

	again := must(s.Split("k", 8, after))
	assert.Len(t, saltLoads(again, "k", after), 8)
	assert.Len(t, again.AppendReadKeys(nil, "k"), 9+8-reached, "only the salts that collide are replaced")
}

func TestSaltsLimitTheSetsOfOneKey(t *testing.T) {
	layout, s := hashModOf(4), sharding.NewSalts()
	for ways := 2; ways < 66; ways++ {
		s = must(s.Split("k", ways, layout))
	}
	_, err := s.Split("k", 66, layout)
	require.ErrorIs(t, err, sharding.ErrLimit)
	s = must(must(s.Cool("k")).Retire("k"))
	assert.Equal(t, 66, must(s.Split("k", 66, layout)).Ways("k"))
}

func TestSaltsLookupsDoNotAllocate(t *testing.T) {
	s := must(sharding.NewSalts().Split("hot", 8, hashModOf(8)))
	buf := make([]string, 0, 16)
	for _, key := range []string{"hot", "cold"} {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			buf = append(buf[:0], s.WriteKey(key), s.ItemKey(key, "item"))
			buf = s.AppendItemKeys(s.AppendReadKeys(buf, key), key, "item")
		}))
	}
}

func BenchmarkSalts(b *testing.B) {
	cold := make([]string, 1024)
	for i := range cold {
		cold[i] = fmt.Sprintf("user:%07d:likes", i)
	}
	hot := slices.Repeat([]string{"star:0"}, len(cold))
	layout, s, split := hashModOf(8), sharding.NewSalts(), 0
	for _, size := range []int{1, 8, 100, 1000} {
		for ; split < size; split++ {
			s = must(s.Split("star:"+strconv.Itoa(split), 8, layout))
		}
		for _, c := range []struct {
			name string
			keys []string
		}{{"cold", cold}, {"hot", hot}} {
			b.Run(fmt.Sprintf("WriteKey/%s/split=%d", c.name, size), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					s.WriteKey(c.keys[i%1024])
				}
			})
			b.Run(fmt.Sprintf("AppendReadKeys/%s/split=%d", c.name, size), func(b *testing.B) {
				buf := make([]string, 0, 9)
				for i := 0; b.Loop(); i++ {
					s.AppendReadKeys(buf, c.keys[i%1024])
				}
			})
		}
	}
}

func TestAUsersKeyNeverSharesStorageWithASaltedOne(t *testing.T) {
	store, layout := map[string]int{}, hashModOf(4)
	read := func(s *sharding.Salts, key string) (total int) {
		for _, stored := range s.AppendReadKeys(nil, key) {
			total += store[stored]
		}
		return total
	}
	keys := []string{"likes:bob", "likes:bob~salt-~salt-2", "likes:bob~salt-02", "likes:bob~salt-", "{bob}:likes", "{bob~salt-~salt-1}:likes"}
	split := must(must(sharding.NewSalts().Split("likes:bob", 4, layout)).Split("{bob}:likes", 4, layout))
	keys = split.AppendReadKeys(split.AppendReadKeys(keys, "likes:bob"), "{bob}:likes")
	slices.Sort(keys)
	keys = slices.Compact(keys)
	require.Contains(t, keys, "likes:bob~salt-2")

	for round, s := range []*sharding.Salts{sharding.NewSalts(), split} {
		users := map[string]string{}
		for _, key := range keys {
			for range 100 {
				store[s.WriteKey(key)]++
			}
			stored := s.AppendCopyKeys(s.AppendItemKeys(s.AppendReadKeys(nil, key), key, "item"), key)
			for _, stored := range append(stored, s.ItemKey(key, "item"), s.CopyKey(key)) {
				require.Equal(t, key, cmp.Or(users[stored], key), "both use %q", stored)
				users[stored] = key
			}
			back, salted := sharding.Unsalt(sharding.EscapeKey(key))
			assert.Equal(t, key, back)
			assert.False(t, salted)
		}
		for _, key := range keys {
			assert.Equal(t, 100*(round+1), read(s, key), key)
		}
	}
}

// Data is stored under these keys: no release may change an expectation here.
func TestOnlyAKeyThatLooksSaltedIsEscaped(t *testing.T) {
	s := sharding.NewSalts()
	assert.Equal(t, []string{"k~salt-~salt-2"}, s.AppendReadKeys(nil, "k~salt-2"), "a retired key may have left a part under the unescaped name")
	assert.Equal(t, []string{"k~salt-~salt-2"}, s.AppendItemKeys(nil, "k~salt-2", "item"))
	assert.Equal(t, "{a~salt-~salt-~salt-2}b", s.WriteKey("{a~salt-~salt-2}b"))
	for _, key := range []string{"k~salt-", "k~salt-b", "k~salt-02", "{k}~salt-1", "~salt-~salt-"} {
		assert.Equal(t, []string{key}, s.AppendReadKeys(nil, key))
	}
}
