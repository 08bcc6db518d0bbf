package sharding_test

import (
	"encoding/json"
	"hash/fnv"
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func slotsBy(hash sharding.Hash, count int, opts ...sharding.Option) *sharding.Slots {
	return must(sharding.NewSlots(numbered(3), append(opts, sharding.WithHash(hash), sharding.WithSlotCount(count))...))
}

func TestDecimalIsTheIDModuloN(t *testing.T) {
	nodes := numbered(101)
	fleet := reloaded(must(sharding.NewHashMod(nodes, sharding.WithHash(sharding.Decimal)))).(*sharding.HashMod)
	slots := must(fleet.ToSlots(101))
	assert.Equal(t, "decimal/101", slots.Scheme())
	for _, id := range []uint64{0, 1, 100, 101, 1 << 32, 1 << 63, math.MaxUint64} {
		for _, zeros := range []string{"", "0000000000000000000000000"} {
			key := zeros + strconv.FormatUint(id, 10)
			assert.Equal(t, nodes[id%101].ID, fleet.Locate(key))
			assert.Equal(t, int(id%101), slots.Slot(key))
			assert.NoError(t, slots.CheckKey(key))
		}
	}
}

func TestDecimalSharesSmallIDsFairly(t *testing.T) {
	decimal := sharding.WithHash(sharding.Decimal)
	fleet := must(must(must(sharding.NewHashMod(numbered(10), decimal)).ToSlots(10)).Multiply(1000))
	fresh := must(sharding.NewSlots(numbered(10), decimal))
	for name, layout := range map[string]sharding.Rebalancer{
		"new":         fresh,
		"new, grown":  must(fresh.Rebalance(numbered(11))).To,
		"grown":       must(fleet.Rebalance(numbered(11))).To,
		"doubled":     must(fleet.Rebalance(numbered(20))).To,
		"shrunk":      must(fleet.Rebalance(numbered(7))).To,
		"grown twice": must(must(fleet.Rebalance(numbered(11))).To.(*sharding.Slots).Rebalance(numbered(13))).To,
	} {
		for _, ids := range []int{900, 3000} {
			rows := map[string]int{}
			for id := range ids {
				rows[layout.Locate(strconv.Itoa(id+1))]++
			}
			for _, node := range layout.Nodes() {
				assert.InEpsilon(t, ids/len(layout.Nodes()), rows[node.ID], 0.15, "%s: %d IDs on %s", name, ids, node.ID)
			}
		}
	}
	assert.InDelta(t, 1.0/11, must(fleet.Rebalance(numbered(11))).Fraction(), 0.001)
	assert.Zero(t, must(fresh.Rebalance(numbered(10))).Fraction())
}

func TestDecimalSpreadsAndRefusesWhatIsNotANumber(t *testing.T) {
	decimal, xxhash := slotsBy(sharding.Decimal, 101), slotsBy(sharding.XXHash, 101)
	for _, key := range []string{"", "-1", "+1", " 1", "1 ", "1.0", "1e3", "1_000", "0x1", "/", ":", "١", "{1}", "18446744073709551616", "18446744073709551620", "184467440737095516150"} {
		assert.Equal(t, xxhash.Slot(key), decimal.Slot(key), "%q", key)
		requireRefusal(t, decimal.CheckKey(key), sharding.ErrInvalidKey, strconv.Quote(key))
		assert.NoError(t, xxhash.CheckKey(key))
	}
	tagged := slotsBy(sharding.Decimal, 101, sharding.WithHashTags())
	assert.Equal(t, 7, tagged.Slot("cart:{108}"))
	assert.NoError(t, tagged.CheckKey("cart:{108}"))
	requireRefusal(t, tagged.CheckKey("{ann}:1"), sharding.ErrInvalidKey, `"ann"`)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = decimal.Slot("ann"), decimal.CheckKey("42") }))
}

func TestChecksumHashesAreTheStandardOnes(t *testing.T) {
	const count = 1000003
	assert.Equal(t, 0xcbf43926%count, reloaded(slotsBy(sharding.CRC32, count)).(*sharding.Slots).Slot("123456789"))
	narrow, wide := slotsBy(sharding.FNV1a32, count), slotsBy(sharding.FNV1a64, count)
	for _, key := range append(testKeys(100), "", "\xff\x00") {
		sum32, sum64 := fnv.New32a(), fnv.New64a()
		must(sum32.Write([]byte(key)))
		must(sum64.Write([]byte(key)))
		require.Equal(t, int(sum32.Sum32()%count), narrow.Slot(key))
		require.Equal(t, int(sum64.Sum64()%count), wide.Slot(key))
	}
}

func TestModuloHashesServeOnlyModuloStrategies(t *testing.T) {
	forEach(t, strategies[1:4], func(t *testing.T, s strategy) {
		requireRefusal(t, errorOf(s.build(numbered(3), sharding.WithHash(sharding.Decimal))), sharding.ErrInvalidOption, "only hashmod and slots")
	})
}

// Saved layouts give these names to hashes of their own.
func TestACustomHashKeepsTheNameOfALaterBuiltIn(t *testing.T) {
	for _, builtin := range []sharding.Hash{sharding.Decimal, sharding.CRC32, sharding.FNV1a32, sharding.FNV1a64} {
		for _, bits := range []int{32, 64} {
			mine := sharding.NewHash(builtin.String(), bits, func(key string) uint64 { return uint64(len(key)) })
			layout := slotsBy(mine, 101)
			loaded := reloaded(layout, sharding.WithHash(mine)).(*sharding.Slots)
			assert.Equal(t, 3, loaded.Slot("ann"))
			assert.NoError(t, loaded.CheckKey("ann"))
			assert.NoError(t, errorOf(sharding.NewRing(numbered(3), sharding.WithHash(mine))))
			requireRefusal(t, errorOf(sharding.Unmarshal(must(json.Marshal(layout)))), sharding.ErrFormat, "if it is your own")
			requireRefusal(t, errorOf(sharding.Diff(layout, slotsBy(builtin, 101))), sharding.ErrIncompatible, builtin.String())
		}
	}
}
