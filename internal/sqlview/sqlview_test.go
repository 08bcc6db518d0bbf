package sqlview_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

func TestDigestIsFrozen(t *testing.T) {
	require.Equal(t, uint64(0xe220a8397b1dcdaf), uint64(sqlview.Digest([]int{0})), "SplitMix64's first output for the seed 0")
}

// A node in a random state shows a random read the keys of its slots, or refuses it.
func TestAReadSeesJustItsSlots(t *testing.T) {
	random := seeded.Rand(t)
	layout, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(4))
	require.NoError(t, err)
	modes := map[sqlview.Mode]int{}
	for range 2000 {
		var summary sqlview.Summary
		slots, scope := make([]sqlview.Slot, layout.Len()), migrate.Scope{Keyspace: layout}
		for i := range slots {
			summary.Add(layout, sqlview.Slot{Number: i, State: migrate.Serving})
			slots[i] = sqlview.Slot{Number: i, State: []migrate.State{migrate.Serving, migrate.Tracking, migrate.Frozen, migrate.Gone}[random.IntN(4)], Rows: sqlview.Leftover(random.IntN(3))}
			summary.Remove(layout, sqlview.Slot{Number: i, State: migrate.Serving})
			summary.Add(layout, slots[i])
			if i == 0 || random.IntN(2) == 0 {
				scope.Slots = append(scope.Slots, i)
			}
		}
		mode, err := sqlview.ModeOf(scope, summary, slots)
		if quick, ok := summary.Mode(scope); ok {
			require.NoError(t, err)
			require.Equal(t, mode, quick)
		}
		if slices.ContainsFunc(scope.Slots, func(slot int) bool { return !slots[slot].State.Admits() }) {
			require.ErrorIs(t, err, migrate.ErrFenced)
			continue
		}
		require.NoError(t, err)
		modes[mode]++

		var held []string
		for i := range 40 {
			if slot := slots[layout.Slot(strconv.Itoa(i))]; slot.State.Admits() || slot.Rows != sqlview.NoRows {
				held = append(held, strconv.Itoa(i))
			}
		}
		filter, err := sqlview.NewFilter(scope, len(slots), func(yield func(string)) error {
			for _, key := range held {
				yield(key)
			}
			return nil
		})
		require.NoError(t, err)
		for _, key := range held {
			slot := slots[layout.Slot(key)]
			shown := map[sqlview.Mode]bool{
				sqlview.ShowAll:    true,
				sqlview.HideListed: slot.State.Admits() || slot.Rows != sqlview.ListedRows,
				sqlview.ByKeys:     slices.Contains(filter.Keys, key) == filter.Only,
			}[mode]
			require.Equal(t, slices.Contains(scope.Slots, slot.Number), shown)
		}
	}
	require.Len(t, modes, 3)
}
