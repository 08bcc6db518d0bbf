package migrate_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
)

var keysInOrder = migrate.Sorted[*migrate.MemoryTx, string, string]{
	Fetch: func(ctx context.Context, tx *migrate.MemoryTx, slots []int, from *string, limit int) ([]string, error) {
		keys, err := listKeys(ctx, tx, slots)
		keys = slices.DeleteFunc(keys, func(key string) bool { return from != nil && key < *from })
		slices.Sort(keys)
		return keys[:min(limit, len(keys))], err
	},
	Key:       func(key string) string { return key },
	Compare:   strings.Compare,
	BatchSize: 7,
}

func getAll(_ context.Context, tx *migrate.MemoryTx, keys []string) (map[string]string, error) {
	values := map[string]string{}
	for _, key := range keys {
		value, ok, err := tx.Get(key)
		if err != nil {
			return nil, err
		}
		if ok {
			values[key] = value
		}
	}
	return values, nil
}

func (c *cluster) goTo(to sharding.Rebalancer, h hook) {
	plan, err := sharding.Diff(c.document().Layout, to)
	require.NoError(c.t, err)
	require.NoError(c.t, c.mover(migrate.Config{Concurrency: 1}, h).Run(c.t.Context(), plan))
}

// upheaval returns a function that moves slots, or cuts and moves them, by turns.
func (c *cluster) upheaval() func() {
	random, turn := seeded.Rand(c.t), 0
	return func() {
		turn++
		ids := []string{"a", "b", "c", "d"}
		random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		to, err := sharding.NewSlots(sharding.Nodes(ids[:1+random.IntN(3)]...),
			sharding.WithSlotCount(testSlots<<(turn/2%2)), sharding.WithHashTags())
		require.NoError(c.t, err)
		c.goTo(to, nil)
	}
}

func TestPagesListEachRowOnceWhateverHappensBetweenThem(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	client, disturb := c.connect(unwatched{c.topo}), c.upheaval()
	var got []string
	for cursor, more := "", true; more; more = cursor != "" {
		rows, next, err := keysInOrder.Page(t.Context(), client, query.Config{}, cursor, 9)
		require.NoError(t, err)
		got, cursor = append(got, rows...), next
		disturb()
	}
	assert.Equal(t, slices.Sorted(maps.Keys(c.want)), got)
}

func TestAllListsEachRowOnceWhateverHappensMeanwhile(t *testing.T) {
	for _, cfg := range []query.Config{{}, {Partial: true}} {
		c := newCluster(t, 100, "a", "b")
		disturb := c.upheaval()
		var got []string
		for key, err := range keysInOrder.All(t.Context(), c.connect(unwatched{c.topo}), cfg) {
			require.NoError(t, err)
			if got = append(got, key); len(got)%11 == 0 {
				disturb()
			}
		}
		assert.Equal(t, slices.Sorted(maps.Keys(c.want)), got)
	}
}

func TestAReadSurvivesAMoveOrACutUnderIt(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	want, disturb, serial := slices.Sorted(maps.Keys(c.want)), c.upheaval(), query.Config{Concurrency: 1}
	calls := 0
	midway := func() {
		if calls++; calls == 1 {
			disturb()
		}
	}
	for range 4 {
		calls = 0
		byLength, err := migrate.Aggregate(t.Context(), c.client, serial, func(_ context.Context, tx *migrate.MemoryTx, _ []int) (map[int]int, error) {
			midway()
			counts := map[int]int{}
			for key := range tx.All() {
				counts[len(key)]++
			}
			return counts, nil
		}, func(a, b int) int { return a + b })
		require.NoError(t, err)
		assert.Equal(t, map[int]int{len("key1"): 10, len("key10"): 90}, byLength)
	}
	for range 4 {
		calls = 0
		asked := append([]string{"absent", want[0]}, want...)
		results, err := migrate.MultiGet(t.Context(), c.client, serial, asked, func(ctx context.Context, tx *migrate.MemoryTx, keys []string) (map[string]string, error) {
			midway()
			return getAll(ctx, tx, keys)
		})
		require.NoError(t, err)
		for i, key := range asked {
			assert.Equal(t, query.Result[string]{Value: c.want[key], Found: i > 0}, results[i])
		}
	}
	for range 4 {
		calls = 0
		sorted := keysInOrder
		sorted.Fetch = func(ctx context.Context, tx *migrate.MemoryTx, slots []int, from *string, limit int) ([]string, error) {
			midway()
			return keysInOrder.Fetch(ctx, tx, slots, from, limit)
		}
		rows, _, err := sorted.Page(t.Context(), c.client, serial, "", 30)
		require.NoError(t, err)
		assert.Equal(t, want[:30], rows)
	}
}

func TestARangeScanAsksOnlyItsNodesThroughoutAMove(t *testing.T) {
	c := emptyCluster(t)
	layout, err := sharding.NewKeyRange(sharding.Nodes("a", "b", "c"), []string{"key3", "key6"})
	require.NoError(t, err)
	require.NoError(t, c.mover(migrate.Config{}, nil).InitLayout(t.Context(), layout))
	c.client = c.connect(c.topo)
	for i := range 9 {
		c.put(fmt.Sprint("key", i), "")
	}
	scan := func() {
		lists, err := migrate.Gather(t.Context(), c.client.Between("key3", "key6"), query.Config{}, listKeys)
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"key3", "key4", "key5"}, slices.Concat(lists...))
	}
	scan()
	rows, _, err := keysInOrder.Page(t.Context(), c.client.Between("key7", ""), query.Config{}, "", 10)
	require.NoError(t, err)
	assert.Equal(t, []string{"key6", "key7", "key8"}, rows)

	to, err := layout.Split("key5")
	require.NoError(t, err)
	to, err = to.Assign(to.Index("key5"), "c")
	require.NoError(t, err)
	scans := 0
	c.goTo(to, func(call string, next func() error) error {
		if call == "b tracking" || call == "c import" || call == "b gone" || call == "b purge" {
			scans++
			scan()
		}
		return next()
	})
	assert.GreaterOrEqual(t, scans, 4)
	scan()
}

func TestAPartialReadKeepsWhatTheOthersGave(t *testing.T) {
	c := newCluster(t, 100, "a", "b", "c")
	layout, partial := c.layout(), query.Config{Partial: true}
	keys := slices.Sorted(maps.Keys(c.want))
	onC := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return layout.Locate(key) != "c" })
	frozen := slices.IndexFunc(keys, func(key string) bool { return layout.Locate(key) == "b" })
	require.NoError(t, c.store("b").Advance(t.Context(),
		migrate.Scope{Keyspace: layout, Slots: []int{layout.Slot(keys[frozen])}}, migrate.Fence{Epoch: 9, State: migrate.Frozen}))
	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	check := func(err error) {
		var shortfall *query.PartialError
		require.ErrorAs(t, err, &shortfall)
		assert.Len(t, shortfall.Failed, 2)
		assert.ErrorIs(t, shortfall.Failed["a"], errBroken)
		assert.ErrorIs(t, shortfall.Failed["b"], context.DeadlineExceeded)
	}
	failOnA := func(slot int) error {
		if layout.Owners(slot)[0] == "a" {
			return errBroken
		}
		return nil
	}

	lists, err := migrate.Gather(brief(), c.client, partial, func(ctx context.Context, tx *migrate.MemoryTx, slots []int) ([]string, error) {
		keys, _ := listKeys(ctx, tx, slots)
		return keys, failOnA(slots[0])
	})
	check(err)
	assert.ElementsMatch(t, onC, slices.Concat(lists...))

	results, err := migrate.MultiGet(brief(), c.client, query.Config{}, keys, func(ctx context.Context, tx *migrate.MemoryTx, keys []string) (map[string]string, error) {
		values, _ := getAll(ctx, tx, keys)
		return values, failOnA(layout.Slot(keys[0]))
	})
	check(err)
	for i, key := range keys {
		assert.Equal(t, slices.Contains(onC, key), results[i].Found)
		assert.Equal(t, results[i].Found, results[i].Err == nil)
	}

	sorted := keysInOrder
	sorted.BatchSize = 0
	sorted.Fetch = func(ctx context.Context, tx *migrate.MemoryTx, slots []int, from *string, limit int) ([]string, error) {
		keys, _ := keysInOrder.Fetch(ctx, tx, slots, from, limit)
		return keys, failOnA(slots[0])
	}
	rows, _, err := sorted.Page(brief(), c.client, partial, "", 100)
	check(err)
	assert.Equal(t, onC, rows)
}

func TestGatherBoundsItsCalls(t *testing.T) {
	c := newCluster(t, 0, "a", "b", "c", "d", "e", "f")
	var running atomic.Int32
	results, err := migrate.Gather(t.Context(), c.client, query.Config{Concurrency: 2}, func(context.Context, *migrate.MemoryTx, []int) (int32, error) {
		defer running.Add(-1)
		running.Add(1)
		runtime.Gosched()
		return running.Load(), nil
	})
	require.NoError(t, err)
	assert.Len(t, results, 6)
	assert.LessOrEqual(t, slices.Max(results), int32(2))

	_, err = migrate.Gather(t.Context(), c.client, query.Config{Concurrency: -1}, listKeys)
	assert.ErrorIs(t, err, query.ErrInvalid)
}

func TestAReadThatWouldBeWrongFails(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	_, err := migrate.Scatter(t.Context(), c.client, func(context.Context, *migrate.MemoryTx, []int) (int, error) {
		runtime.Goexit()
		return 0, nil
	})
	assert.ErrorContains(t, err, "ended its goroutine")

	_, err = migrate.MultiGet(t.Context(), c.client, query.Config{}, []string{"KEY1"}, func(context.Context, *migrate.MemoryTx, []string) (map[string]int, error) {
		return map[string]int{"key1": 1}, nil
	})
	assert.ErrorContains(t, err, `"key1", which was not asked for`)

	same := keysInOrder
	same.Fetch = func(context.Context, *migrate.MemoryTx, []int, *string, int) ([]string, error) {
		return []string{"same"}, nil
	}
	_, _, err = same.Page(t.Context(), c.client, query.Config{}, "", 1)
	assert.ErrorIs(t, err, query.ErrUnsorted)
}
