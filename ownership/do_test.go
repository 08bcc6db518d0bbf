package ownership_test

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

func keyIn(slot, slots int) string {
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); ownership.Slot(key, slots) == slot {
			return key
		}
	}
}

func openZero(context.Context, ownership.Grant) (int, error) { return 0, nil }
func nothing(context.Context, ownership.Grant, int) error    { return nil }

func alone(t testing.TB) *ownership.Member[int] {
	m, err := ownership.Join(t.Context(), ownership.NewMemory(), ownership.Config[int]{Self: sharding.Node{ID: "a"}, TTL: time.Hour, Open: openZero})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Leave(context.Background())) })
	require.Eventually(t, func() bool { return len(m.Grants()) == 256 }, time.Minute, time.Millisecond)
	return m
}

func TestDoAllocatesNothing(t *testing.T) {
	m, calls := alone(t), 0
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		_ = m.Do(t.Context(), "room:42", func(context.Context, ownership.Grant, int) error { calls++; return nil })
	}))
	assert.Equal(t, 1001, calls)
}

func TestDoRefusesAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, alone(t).Do(ctx, "key", nothing), context.Canceled)
}

func TestSlotIsThatOfASlotsLayout(t *testing.T) {
	for _, slots := range []int{1, 100, 16384} {
		layout, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(slots), sharding.WithHash(sharding.XXHash))
		require.NoError(t, err)
		for _, key := range []string{"", "room:42", "{tag}rest"} {
			assert.Equal(t, layout.Slot(key), ownership.Slot(key, slots))
		}
	}
}

func TestJoinRefusesBadConfigAndWritesNothing(t *testing.T) {
	store := ownership.NewMemory()
	for want, edit := range map[string]func(*ownership.Config[int]){
		"Open is nil":       func(c *ownership.Config[int]) { c.Open = nil },
		"empty ID":          func(c *ownership.Config[int]) { c.Self.ID = "" },
		"weight NaN":        func(c *ownership.Config[int]) { c.Self.Weight = math.NaN() },
		"at most 255 bytes": func(c *ownership.Config[int]) { c.Self.Addr = strings.Repeat("x", 256) },
		"not UTF-8":         func(c *ownership.Config[int]) { c.Release = "\xff" },
		"-1 Slots":          func(c *ownership.Config[int]) { c.Slots = -1 },
		"16385 Slots":       func(c *ownership.Config[int]) { c.Slots = 16385 },
		"TTL 10ns":          func(c *ownership.Config[int]) { c.TTL = 10 },
		"Grace -1ns":        func(c *ownership.Config[int]) { c.Grace = -1 },
		"Concurrency -1":    func(c *ownership.Config[int]) { c.Concurrency = -1 },
	} {
		cfg := ownership.Config[int]{Self: sharding.Node{ID: "a"}, Open: openZero}
		edit(&cfg)
		_, err := ownership.Join(t.Context(), store, cfg)
		assert.ErrorIs(t, err, ownership.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	records, err := store.List(t.Context(), "")
	require.NoError(t, err)
	assert.Empty(t, records)

	cfg := ownership.Config[int]{Self: sharding.Node{ID: "a"}, Open: openZero}
	_, err = ownership.Join(t.Context(), nil, cfg)
	assert.ErrorIs(t, err, ownership.ErrInvalid)
	m, err := ownership.Join(t.Context(), store, cfg)
	require.NoError(t, err)
	require.NoError(t, m.Leave(t.Context()))
	cfg.Slots = 8
	_, err = ownership.Join(t.Context(), store, cfg)
	assert.ErrorContains(t, err, "Slots is 8, but the group has 256")
}

// Run with -cpu 1,2 to see how it scales.
func BenchmarkDo(b *testing.B) {
	for _, count := range []int{1, 1024} {
		b.Run("keys="+strconv.Itoa(count), func(b *testing.B) {
			m, keys := alone(b), make([]string, count)
			for i := range keys {
				keys[i] = "room:" + strconv.Itoa(i)
			}
			var workers atomic.Int64
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				ctx := b.Context()
				for i := int(workers.Add(397)); pb.Next(); i++ {
					if err := m.Do(ctx, keys[i&(count-1)], nothing); err != nil {
						b.Error(err)
					}
				}
			})
			b.StopTimer()
		})
	}
}
