package query_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/query"
)

var (
	errDown = errors.New("down")
	partial = query.Config{Partial: true}
	abc     = []string{"a", "b", "c"}
)

// byInitial puts keys on nodes a, b and c by their first letter.
func byInitial() *sharding.KeyRange {
	return must(sharding.NewKeyRange(sharding.Nodes(abc...), []string{"b", "c"}))
}

func failedNodes(t *testing.T, err error) []string {
	t.Helper()
	var shortfall *query.PartialError
	require.ErrorAs(t, err, &shortfall)
	return slices.Sorted(maps.Keys(shortfall.Failed))
}

func TestScatterCallsEachNodeOnce(t *testing.T) {
	replies, err := query.Scatter(t.Context(), query.Config{}, []string{"c", "a", "c"},
		func(_ context.Context, node string) (string, error) { return node + "!", nil })
	require.NoError(t, err)
	assert.Equal(t, []query.Reply[string]{{Node: "c", Value: "c!"}, {Node: "a", Value: "a!"}}, replies)
}

func TestScatterFailsFast(t *testing.T) {
	var waiting sync.WaitGroup
	waiting.Add(1)
	var ended atomic.Bool
	replies, err := query.Scatter(t.Context(), query.Config{Concurrency: 2}, abc,
		func(ctx context.Context, node string) (int, error) {
			switch node {
			case "a":
				waiting.Done()
				<-ctx.Done()
				ended.Store(true)
			case "b":
				waiting.Wait()
				return 0, errDown
			default:
				assert.Fail(t, "a call began after the failure")
			}
			return 1, nil
		})
	assert.Nil(t, replies)
	assert.ErrorIs(t, err, errDown)
	assert.EqualError(t, err, `query: node "b": down`)
	assert.True(t, ended.Load(), "a call outlived Scatter")
}

func TestPartialScatterNamesFailedNodes(t *testing.T) {
	replies, err := query.Scatter(t.Context(), partial, abc, func(_ context.Context, node string) (int, error) {
		switch node {
		case "a":
			return 7, errDown
		case "c":
			panic("oops")
		}
		return 1, nil
	})
	assert.Equal(t, []query.Reply[int]{{Node: "b", Value: 1}}, replies)
	assert.Equal(t, []string{"a", "c"}, failedNodes(t, err))
	assert.ErrorIs(t, err, errDown)
	assert.ErrorContains(t, err, `node "a": down; node "c": panic: oops`)
}

func TestPartialScatterKeepsWhatBeatItsDeadline(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	replies, err := query.Scatter(ctx, query.Config{Partial: true, Concurrency: 1}, abc,
		func(ctx context.Context, node string) (int, error) {
			if node == "b" {
				cancel()
			}
			return 1, ctx.Err()
		})
	assert.Len(t, replies, 1)
	assert.Equal(t, []string{"b", "c"}, failedNodes(t, err))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestNegativeConcurrencyIsRefused(t *testing.T) {
	_, err := query.Scatter[int](t.Context(), query.Config{Concurrency: -1}, abc, nil)
	assert.ErrorIs(t, err, query.ErrInvalid)
}

func TestNodesInRange(t *testing.T) {
	layout := must(sharding.NewKeyRange(sharding.Nodes("left", "right"), []string{"m", "t"}))
	assert.Equal(t, []string{"left"}, query.NodesInRange(layout, "a", "m"))
	assert.Equal(t, []string{"right"}, query.NodesInRange(layout, "m", "t"))
	assert.Equal(t, []string{"right", "left"}, query.NodesInRange(layout, "m", ""))
	assert.Equal(t, []string{"left", "right"}, query.NodesInRange(layout, "", ""))
	assert.Empty(t, query.NodesInRange(layout, "z", "a"))
}

func TestAggregate(t *testing.T) {
	groups := func(_ context.Context, node string) (map[string]string, error) {
		if node == "down" {
			return map[string]string{"all": "?"}, errDown
		}
		return map[string]string{"all": node, node: node}, nil
	}
	join := func(a, b string) string { return a + b }
	want := map[string]string{"all": "ba", "a": "a", "b": "b"}

	totals, err := query.Aggregate(t.Context(), partial, []string{"b", "down", "a"}, groups, join)
	assert.Equal(t, want, totals)
	assert.Equal(t, []string{"down"}, failedNodes(t, err))

	totals, err = query.Aggregate(t.Context(), query.Config{}, []string{"b", "down"}, groups, join)
	assert.Nil(t, totals)
	assert.ErrorIs(t, err, errDown)

	_, err = query.Aggregate(t.Context(), query.Config{}, abc, groups, func(_, _ string) string { panic("oops") })
	assert.ErrorContains(t, err, "oops")
}

func TestGroupByNode(t *testing.T) {
	assert.Equal(t, map[string][]string{"a": {"a2", "a1"}, "c": {"c"}},
		query.GroupByNode(byInitial(), []string{"a2", "c", "a1", "a2"}))
}

func TestGroupByNodeAgreesWithALoop(t *testing.T) {
	random := seeded.Rand(t)
	nodes := sharding.Nodes(strings.Split("abcdefghijklmnopqrstuvwxyz", "")...)
	ring := must(sharding.NewRing(nodes))
	layouts := []sharding.Partitioner{
		ring, must(sharding.NewRing(nodes[:2], sharding.WithHashTags())), must(sharding.NewSlots(nodes[:5])),
		must(sharding.NewPinned(ring).Dedicate("{1}1", sharding.Node{ID: "own"})), struct{ *sharding.Ring }{ring},
	}
	// These agree in the low bits of their hashes.
	var colliding []string
	for i := 0; len(colliding) < 20; i++ {
		if key := strconv.Itoa(i); xxhash.Sum64String(key)%512 == 0 {
			colliding = append(colliding, key)
		}
	}
	for trial := range 200 {
		keys := make([]string, random.IntN(1<<random.IntN(10)))
		for i := range keys {
			keys[i] = fmt.Sprintf("{%d}%d", random.IntN(20), random.IntN(20))
		}
		if trial < len(layouts) {
			keys = slices.Concat(colliding, colliding)
		}
		layout, want := layouts[trial%len(layouts)], map[string][]string{}
		for _, key := range keys {
			if node := layout.Locate(key); !slices.Contains(want[node], key) {
				want[node] = append(want[node], key)
			}
		}
		got := query.GroupByNode(layout, keys)
		for _, group := range got {
			_ = append(group, "must not reach another group")
		}
		require.Equal(t, want, got)
	}
}

func TestANilLayoutOrSaltTableIsRefused(t *testing.T) {
	fetch := func(context.Context, string, []string) (map[string]int, error) { return nil, nil }
	for _, layout := range []sharding.Partitioner{nil, (*sharding.Slots)(nil), new(sharding.Ring)} {
		_, err := query.MultiGet(t.Context(), query.Config{}, layout, abc, fetch)
		assert.ErrorIs(t, err, query.ErrInvalid)
	}
	_, err := query.ReadSalted(t.Context(), query.Config{}, byInitial(), (*sharding.Salts)(nil), "a", fetch)
	assert.ErrorIs(t, err, query.ErrInvalid)
}

func TestMultiGetFailsKeyByKey(t *testing.T) {
	var mu sync.Mutex
	calls := map[string][][]string{}
	results, err := query.MultiGet(t.Context(), query.Config{}, byInitial(), []string{"a", "b", "a", "c", "b-absent"},
		func(_ context.Context, node string, keys []string) (map[string]string, error) {
			mu.Lock()
			defer mu.Unlock()
			calls[node] = append(calls[node], keys)
			if node == "c" {
				return nil, errDown
			}
			return map[string]string{"a": "a on " + node, "b": "b on " + node, "c": "an old copy"}, nil
		})
	assert.Equal(t, map[string][][]string{"a": {{"a"}}, "b": {{"b", "b-absent"}}, "c": {{"c"}}}, calls)
	assert.Equal(t, []string{"c"}, failedNodes(t, err))
	require.ErrorIs(t, results[3].Err, errDown)
	assert.Equal(t, []query.Result[string]{
		{Value: "a on a", Found: true}, {Value: "b on b", Found: true}, {Value: "a on a", Found: true},
		{Err: results[3].Err}, {},
	}, results)
}

func TestReadSaltedFindsEveryPart(t *testing.T) {
	layout := must(sharding.NewRing(sharding.Nodes(abc...)))
	counters := map[string]int{"likes": 100}
	split := must(sharding.NewSalts().Split("likes", 8, layout))
	for range 800 {
		counters[split.WriteKey("likes")]++
	}
	cooled := must(split.Cool("likes"))
	counters[split.WriteKey("likes")] += 5 // by a writer with the older table

	var calls atomic.Int32
	down := ""
	fetch := func(_ context.Context, node string, keys []string) (map[string]int, error) {
		calls.Add(1)
		for _, key := range keys {
			assert.Equal(t, node, layout.Locate(key))
		}
		if node == down {
			return nil, errDown
		}
		return counters, nil
	}
	parts, err := query.ReadSalted(t.Context(), query.Config{}, layout, cooled, "likes", fetch)
	require.NoError(t, err)
	total := 0
	for _, part := range parts {
		total += part
	}
	assert.Equal(t, 905, total)
	assert.EqualValues(t, 3, calls.Load())

	down = "b"
	parts, err = query.ReadSalted(t.Context(), query.Config{}, layout, cooled, "likes", fetch)
	assert.Nil(t, parts, "a sum of some parts would be wrong")
	assert.ErrorIs(t, err, errDown)
	parts, err = query.ReadSalted(t.Context(), partial, layout, cooled, "likes", fetch)
	assert.NotEmpty(t, parts)
	assert.Equal(t, []string{"b"}, failedNodes(t, err))
}

// As after t.FailNow. It must not pass for an answer, which would be a miss.
func TestACallThatEndsItsGoroutineHasFailed(t *testing.T) {
	fetch := func(ctx context.Context, node string, _ []string) (map[string]int, error) {
		if node == "b" {
			runtime.Goexit()
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	results, err := query.MultiGet(t.Context(), query.Config{}, byInitial(), []string{"bob"}, fetch)
	require.Equal(t, []string{"b"}, failedNodes(t, err))
	assert.ErrorContains(t, results[0].Err, "ended its goroutine")

	_, err = query.Scatter(t.Context(), query.Config{}, abc, func(ctx context.Context, node string) (map[string]int, error) {
		return fetch(ctx, node, nil)
	})
	assert.EqualError(t, err, `query: node "b": a callback ended its goroutine`)
}

func TestMissingLayoutOrSaltsAreRefused(t *testing.T) {
	_, err := query.MultiGet[int](t.Context(), query.Config{}, nil, abc, nil)
	assert.ErrorIs(t, err, query.ErrInvalid)
	_, err = query.ReadSalted[int](t.Context(), query.Config{}, nil, sharding.NewSalts(), "k", nil)
	assert.ErrorIs(t, err, query.ErrInvalid)
	_, err = query.ReadSalted[int](t.Context(), query.Config{}, byInitial(), nil, "k", nil)
	assert.ErrorIs(t, err, query.ErrInvalid)
}
