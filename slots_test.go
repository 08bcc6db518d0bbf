package sharding_test

import (
	"cmp"
	"encoding/hex"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// readVectors returns the rows of a tab-separated file, the header first.
func readVectors(path string) (rows [][]string) {
	for line := range strings.Lines(string(must(os.ReadFile(path)))) {
		rows = append(rows, strings.Split(strings.TrimRight(line, "\r\n"), "\t"))
	}
	return rows
}

// The vectors are the replies of Redis 7.0.15 to CLUSTER KEYSLOT.
func TestDefaultSlotsAreThoseOfRedis(t *testing.T) {
	layout, rows := must(sharding.NewSlots(numbered(3))), readVectors("testdata/redis-keyslot.tsv")[1:]
	require.NotEmpty(t, rows)
	for _, row := range rows {
		assert.Equal(t, row[1], strconv.Itoa(layout.Slot(string(must(hex.DecodeString(row[0]))))), row[0])
	}
	assert.Equal(t, "crc16+tags/16384", layout.Scheme())
}

func slotsHeld(s *sharding.Slots) map[string]int {
	held := map[string]int{}
	for slot := range s.Len() {
		for _, id := range s.Owners(slot) {
			held[id]++
		}
	}
	return held
}

func TestEachNodeHoldsItsShareOfSlots(t *testing.T) {
	r := seeded.Rand(t)
	for _, count := range []int{1, 5, 101, 1024, 16384} {
		layout := must(sharding.NewSlots(randomNodes(r, true), sharding.WithSlotCount(count)))
		for range 10 {
			var total float64
			for _, n := range layout.Nodes() {
				total += cmp.Or(n.Weight, 1)
			}
			held := slotsHeld(layout)
			for _, n := range layout.Nodes() {
				require.InDelta(t, float64(count)*cmp.Or(n.Weight, 1)/total, held[n.ID], 1-1e-9)
			}
			layout = must(layout.Rebalance(randomNodes(r, true))).To.(*sharding.Slots)
		}
	}
}

func TestCRC16ServesOnlyPowersOfTwo(t *testing.T) {
	build := func(count int) error {
		return errorOf(sharding.NewSlots(numbered(2), sharding.WithHash(sharding.CRC16), sharding.WithSlotCount(count)))
	}
	require.NoError(t, build(65536))
	requireRefusal(t, build(1000), sharding.ErrInvalidOption, "1000")
	requireRefusal(t, build(1<<17), sharding.ErrInvalidOption, "131072")
}

func slotRange(first, last int, owners ...string) sharding.SlotRange {
	return sharding.SlotRange{First: first, Last: last, Owners: owners}
}

func TestSlotsAssignedByHand(t *testing.T) {
	from := func(ranges ...sharding.SlotRange) (*sharding.Slots, error) {
		return sharding.NewSlotsFrom(numbered(3), ranges, sharding.WithSlotCount(10))
	}
	layout := must(from(slotRange(5, 9, "n2"), slotRange(0, 4, "n1")))
	edited := must(layout.Assign(slotRange(4, 5, "n3", "n1")))
	assert.Equal(t, []sharding.SlotRange{slotRange(0, 3, "n1"), slotRange(4, 5, "n3", "n1"), slotRange(6, 9, "n2")}, slices.Collect(edited.Ranges()))
	assert.Equal(t, []string{"n1"}, layout.Owners(4), "the original is unchanged")
	assert.Nil(t, layout.Owners(10))

	requireRefusal(t, errorOf(from(slotRange(1, 4, "n1"), slotRange(8, 8, "n1"))), sharding.ErrUnowned, "0,5-7,9")
	requireRefusal(t, errorOf(from(slotRange(0, 5, "n1"), slotRange(5, 9, "n2"))), sharding.ErrInvalidRange, "slot 5")
	requireRefusal(t, errorOf(from(slotRange(0, 10, "n1"))), sharding.ErrInvalidRange, "0-10")
	requireRefusal(t, errorOf(from(slotRange(0, 9, "n4"))), sharding.ErrUnknownNode, "n4")
	requireRefusal(t, errorOf(from(slotRange(0, 9))), sharding.ErrTooFewNodes, "0-9")
	requireRefusal(t, errorOf(from(slotRange(0, 9, "n1", "n1"))), sharding.ErrDuplicateNode, "n1")
}

func TestWithNodesMovesNothing(t *testing.T) {
	layout := must(sharding.NewSlots(sharding.Nodes("b", "c")))
	wider := must(layout.WithNodes(sharding.Nodes("a", "b", "c")))
	assert.Equal(t, slices.Collect(layout.Ranges()), slices.Collect(wider.Ranges()))
	assert.Equal(t, layout.Fingerprint(), must(wider.WithNodes(layout.Nodes())).Fingerprint())
	requireRefusal(t, errorOf(wider.WithNodes(sharding.Nodes("a", "b"))), sharding.ErrUnknownNode, `"c"`)

	ranges := must(sharding.NewKeyRange(numbered(2), testSplits))
	requireSameOwners(t, ranges, must(ranges.WithNodes(sharding.Nodes("n3", "n2", "n1"))), testKeys(100))
}

func TestExtraFollowersSurviveARebalance(t *testing.T) {
	layout := must(sharding.NewSlots(numbered(4), sharding.WithSlotCount(40), sharding.WithReplicas(2)))
	hot := must(layout.Assign(slotRange(7, 7, "n1", "n2", "n3", "n4")))
	assert.Len(t, must(hot.Rebalance(numbered(6))).To.(*sharding.Slots).Owners(7), 4)
	assert.Len(t, must(hot.Rebalance(numbered(3))).To.(*sharding.Slots).Owners(7), 3)
}

func TestOnRampsMoveNoKey(t *testing.T) {
	mod := must(sharding.NewHashMod(sharding.Nodes("c", "a", "b"), sharding.WithHash(sharding.Murmur3)))
	table := must(mod.ToSlots(300))
	redis := must(sharding.NewSlots(numbered(5), sharding.WithReplicas(2)))
	for _, pair := range [][2]sharding.Rebalancer{{mod, table}, {table, must(table.Multiply(7))}, {redis, must(redis.Multiply(4))}} {
		requireSameOwners(t, pair[0], pair[1], testKeys(5000))
		plan := must(sharding.Diff(pair[0], pair[1]))
		assert.Empty(t, slices.Collect(plan.Moves()))
		assert.Zero(t, plan.Fraction())
	}
	requireRefusal(t, errorOf(mod.ToSlots(100)), sharding.ErrInvalidOption, "100")
	requireRefusal(t, errorOf(redis.Multiply(8)), sharding.ErrInvalidOption, "131072")
	requireRefusal(t, errorOf(table.Multiply(1<<30)), sharding.ErrLimit, "1073741824")
	requireRefusal(t, errorOf(sharding.Diff(mod, must(table.Rebalance(numbered(4))).To)), sharding.ErrIncompatible, "convert first")
}
