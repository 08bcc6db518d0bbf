package sharding_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// echoLayout answers with the key itself, which shows the exact text.
type echoLayout struct{ sharding.Partitioner }

func (echoLayout) Locate(key string) string { return strings.Clone(key) }

// intOfAnyLength is as likely to be short as long, and may be negative.
func intOfAnyLength(rng *rand.Rand) int64 { return int64(rng.Uint64()) >> rng.IntN(64) }

func randomUUID(rng *rand.Rand) (id [16]byte) {
	binary.LittleEndian.PutUint64(id[:], rng.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rng.Uint64())
	return id
}

func uuidText(id [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func TestNumbersAndUUIDsAreWrittenAsUsual(t *testing.T) {
	rng := seeded.Rand(t)
	ids := []int64{math.MinInt64, math.MaxInt64, 1e18}
	for power := int64(1); power < 1e18; power *= 10 {
		ids = append(ids, power-1, power, power+1, 1-power, -power)
	}
	for i := range int64(10_000) { // every group of four digits, in both halves of a word
		ids = append(ids, i*10_001, intOfAnyLength(rng))
	}
	for _, id := range ids {
		require.Equal(t, strconv.FormatInt(id, 10), sharding.LocateInt(echoLayout{}, id))
	}
	for range 2000 {
		id := randomUUID(rng)
		require.Equal(t, uuidText(id), sharding.LocateUUID(echoLayout{}, id))
	}
}

func layoutsOfEveryKind() map[string]sharding.Partitioner {
	nodes := numbered(5)
	ring := must(sharding.NewRing(nodes))
	own := sharding.NewHash("own", 64, func(key string) uint64 { return uint64(len(key)) * uint64(key[len(key)-1]) })
	layouts := map[string]sharding.Partitioner{
		"ring":       ring,
		"jump":       must(sharding.NewJump(nodes)),
		"rendezvous": must(sharding.NewRendezvous(nodes, sharding.WithHashTags())),
		"slots":      must(sharding.NewSlots(nodes)),
		"ranges":     must(sharding.NewKeyRange(nodes, []string{"2", "45", "7", "b"})),
		"pinned":     must(sharding.NewPinned(ring).Dedicate("0", sharding.Node{ID: "alone"})),
		"foreign":    struct{ sharding.Partitioner }{ring},
	}
	for _, h := range []sharding.Hash{sharding.XXHash, sharding.Murmur3, sharding.Murmur3x32, sharding.Decimal, sharding.CRC32, sharding.FNV1a64, own} {
		layouts[h.String()] = must(sharding.NewHashMod(nodes, sharding.WithHash(h)))
	}
	return layouts
}

func routerOfIDs(layout sharding.Partitioner) *sharding.Router[string] {
	return must(sharding.NewRouter(layout, func(node sharding.Node) (string, error) { return node.ID, nil }, nil))
}

func TestKeysThatAreNotStringsLiveWhereTheirTextDoes(t *testing.T) {
	rng := seeded.Rand(t)
	for name, layout := range layoutsOfEveryKind() {
		router := routerOfIDs(layout)
		for range 500 {
			n, id := intOfAnyLength(rng), randomUUID(rng)
			owner := layout.Locate(strconv.FormatInt(n, 10))
			require.Equal(t, owner, sharding.LocateInt(layout, n), name)
			require.Equal(t, owner, router.RouteInt(n), name)
			owner = layout.Locate(uuidText(id))
			require.Equal(t, owner, sharding.LocateUUID(layout, id), name)
			require.Equal(t, owner, router.RouteUUID(id), name)
			require.Equal(t, owner, router.RouteBytes([]byte(uuidText(id))), name)
			require.Equal(t, owner, router.Snapshot().RouteBytes([]byte(uuidText(id))), name)
		}
		raw := []byte("a key that is too long for the compiler's own small buffer")
		assert.Zero(t, testing.AllocsPerRun(1000, func() { sharding.LocateInt(layout, math.MinInt64) }), name)
		assert.Zero(t, testing.AllocsPerRun(1000, func() { sharding.LocateUUID(layout, [16]byte{1}) }), name)
		assert.Zero(t, testing.AllocsPerRun(1000, func() { router.RouteInt(1234) }), name)
		assert.Zero(t, testing.AllocsPerRun(1000, func() { router.RouteUUID([16]byte{1}) }), name)
		assert.Zero(t, testing.AllocsPerRun(1000, func() { router.RouteBytes(raw) }), name)
	}
}

func growStack(depth int) int {
	if depth == 0 {
		return 0
	}
	return growStack(depth-1) + 1
}

// A pointer from the heap to the stack would be left behind when the stack grows.
func TestACustomHashMayHoldItsKeyOnTheHeapWhileItRuns(t *testing.T) {
	held := new(string)
	hash := sharding.NewHash("holder", 64, func(key string) uint64 {
		*held = key
		depth := growStack(10_000)
		assert.Same(t, unsafe.StringData(key), unsafe.StringData(*held))
		return uint64(depth)
	})
	sharding.LocateInt(must(sharding.NewRing(numbered(2), sharding.WithHash(hash))), 12345)
}

func BenchmarkLocateInt(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 2))
	ring := must(sharding.NewRing(numbered(10)))
	router := routerOfIDs(ring)
	for _, digits := range []int{6, 10, 18} {
		var ids [1024]int64
		for i := range ids {
			ids[i] = rng.Int64N(int64(math.Pow10(digits)))
		}
		b.Run(fmt.Sprintf("digits=%d/FormatInt", digits), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				ring.Locate(strconv.FormatInt(ids[i%len(ids)], 10))
			}
		})
		b.Run(fmt.Sprintf("digits=%d/LocateInt", digits), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				sharding.LocateInt(ring, ids[i%len(ids)])
			}
		})
		b.Run(fmt.Sprintf("digits=%d/RouteInt", digits), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				router.RouteInt(ids[i%len(ids)])
			}
		})
	}
}

func BenchmarkLocateUUID(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 2))
	ring := must(sharding.NewRing(numbered(10)))
	var ids [1024][16]byte
	var texts [len(ids)]string
	for i := range ids {
		ids[i] = randomUUID(rng)
		texts[i] = uuidText(ids[i])
	}
	b.Run("ready text", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			ring.Locate(texts[i%len(ids)])
		}
	})
	b.Run("LocateUUID", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			sharding.LocateUUID(ring, ids[i%len(ids)])
		}
	})
}

func ExampleLocateInt() {
	ring := must(sharding.NewRing(sharding.Nodes("a", "b", "c")))
	fmt.Println(sharding.LocateInt(ring, 42) == ring.Locate("42"))
	// Output: true
}

func ExampleLocateUUID() {
	ring := must(sharding.NewRing(sharding.Nodes("a", "b", "c")))
	id := [16]byte{0: 0xab, 15: 1} // or a uuid.UUID
	fmt.Println(sharding.LocateUUID(ring, id) == ring.Locate("ab000000-0000-0000-0000-000000000001"))
	// Output: true
}
