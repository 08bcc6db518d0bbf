package keyspace_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/keyspace"
)

const keyCount = 60

var ids = []string{"a", "b", "c"}

func key(i int) string { return fmt.Sprintf("%02d", i) }

func randomTable(t *testing.T, random *rand.Rand, ranged bool) *keyspace.Table {
	var layout sharding.Rebalancer
	var err error
	count := 1 + random.IntN(6)
	if ranged {
		ranges := []sharding.Range{{Owner: ids[random.IntN(3)]}}
		for _, start := range slices.Sorted(slices.Values(random.Perm(keyCount / 5)[:count-1])) {
			ranges[len(ranges)-1].End = key(5 * start)
			ranges = append(ranges, sharding.Range{Index: len(ranges), Start: key(5 * start), Owner: ids[random.IntN(3)]})
		}
		layout, err = sharding.NewKeyRangeFrom(sharding.Nodes(ids...), ranges)
	} else {
		var ranges []sharding.SlotRange
		for slot := range count {
			ranges = append(ranges, sharding.SlotRange{First: slot, Last: slot, Owners: []string{ids[random.IntN(3)]}})
		}
		layout, err = sharding.NewSlotsFrom(sharding.Nodes(ids...), ranges, sharding.WithSlotCount(count))
	}
	require.NoError(t, err)
	if pins := random.IntN(3); pins > 0 {
		pinned := sharding.NewPinned(layout)
		for range pins {
			pinned, err = pinned.Pin(key(10*random.IntN(4)), ids[random.IntN(3)])
			require.NoError(t, err)
		}
		layout = pinned
	}
	table, err := keyspace.Unnumbered(layout)
	require.NoError(t, err)
	return table
}

// A history is a table that goes through cuts, and the slots that it has stopped using.
type history struct {
	t       *testing.T
	table   *keyspace.Table
	epoch   uint64
	retired map[int]bool
}

func (h *history) cut(shape *keyspace.Table) {
	t, before := h.t, h.table
	h.epoch++
	after, err := before.Cut(shape, h.epoch)
	require.NoError(t, err)
	require.True(t, after.SameOwners(shape))
	require.GreaterOrEqual(t, after.Len(), before.Len())
	require.Equal(t, h.epoch, keyspace.CutEpoch(after.Scheme()))
	require.Equal(t, keyspace.Origin(before.Scheme()), keyspace.Origin(after.Scheme()))

	split, err := before.Split(after)
	require.NoError(t, err)
	for i := range keyCount {
		was, is := before.Slot(key(i)), after.Slot(key(i))
		require.Equal(t, before.Owner(was), after.Owner(is), "a cut moves no key")
		require.True(t, was == is || slices.Contains(split, was), "a key that changes slot is relabelled")
	}
	for slot := range after.Len() {
		switch was, is := before.Owner(slot), after.Owner(slot); {
		case is == "":
			h.retired[slot] = true
		case was != "":
			require.Equal(t, was, is, "a slot that is kept stays with its fence")
		default:
			require.False(t, h.retired[slot], "slot %d is used again", slot)
		}
	}
	h.table, err = keyspace.New(after.Layout(), after.Numbering())
	require.NoError(t, err)
}

// follow takes the steps that a mover would: a cut, moves and another cut.
func (h *history) follow(to *keyspace.Table) {
	start, err := h.table.Refine(to)
	require.NoError(h.t, err)
	goal, err := to.Refine(h.table)
	require.NoError(h.t, err)
	require.True(h.t, start.SameKeys(goal))
	h.cut(start)

	arriving := map[string][]int{}
	for partition, slot := range h.table.Slots() {
		arriving[goal.Leader(partition)] = append(arriving[goal.Leader(partition)], slot)
	}
	for id, slots := range arriving {
		scheme := h.table.Scheme()
		h.table, err = h.table.Assign(slices.Sorted(slices.Values(slots)), id)
		require.NoError(h.t, err)
		require.Equal(h.t, scheme, h.table.Scheme())
	}
	h.cut(to)
}

func TestAnyTableLeadsToAnyOther(t *testing.T) {
	random := seeded.Rand(t)
	for round := range 60 {
		ranged := round%2 == 0
		first, err := randomTable(t, random, ranged).First()
		require.NoError(t, err)
		h := &history{t: t, table: first, retired: map[int]bool{}}
		for range 4 {
			to := randomTable(t, random, ranged)
			h.follow(to)
			low, high := random.IntN(keyCount), random.IntN(keyCount)
			scanned := h.table.Scan(key(low), key(high))
			for i := range keyCount {
				slot := h.table.Slot(key(i))
				require.Equal(t, to.Layout().Locate(key(i)), h.table.Owner(slot))
				require.Equal(t, to.Layout().Locate(key(i)), h.table.Layout().Locate(key(i)))
				require.True(t, i < low || i >= high || slices.Contains(scanned, slot), "a scan finds its keys")
			}
		}
	}
}

func TestNumberingMustFit(t *testing.T) {
	layout, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(2))
	require.NoError(t, err)
	for name, n := range map[string]keyspace.Numbering{
		"no scheme":      {Len: 2, Slots: []int{0, 1}},
		"too few":        {Scheme: "s", Len: 2, Slots: []int{0}},
		"a slot twice":   {Scheme: "s", Len: 2, Slots: []int{1, 1}},
		"past its end":   {Scheme: "s", Len: 2, Slots: []int{0, 2}},
		"past any limit": {Scheme: "s", Len: keyspace.MaxLen + 1, Slots: []int{0, 1}},
	} {
		_, err := keyspace.New(layout, n)
		require.Error(t, err, name)
	}
}
