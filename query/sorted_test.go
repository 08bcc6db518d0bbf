package query_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"iter"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/query"
)

type item[K any] struct {
	key  K
	node string
}

// lists merges the keys that each node has.
func lists[K any](compare func(a, b K) int, keys map[string][]K) query.Sorted[item[K], K] {
	return query.Sorted[item[K], K]{
		Key:     func(row item[K]) K { return row.key },
		Compare: compare,
		Fetch: func(_ context.Context, node string, from *K, limit int) (rows []item[K], _ error) {
			for _, key := range keys[node] {
				if len(rows) < limit && (from == nil || compare(key, *from) >= 0) {
					rows = append(rows, item[K]{key, node})
				}
			}
			return rows, nil
		},
	}
}

func ints(keys map[string][]int) query.Sorted[item[int], int] { return lists(cmp.Compare[int], keys) }

func collect[T any](seq iter.Seq2[T, error]) (values []T, err error) {
	for value, failure := range seq {
		if err != nil {
			panic("a value followed an error")
		}
		if err = failure; err == nil {
			values = append(values, value)
		}
	}
	return values, err
}

func allPages[T, K any](t *testing.T, sorted query.Sorted[T, K], limit int) (all []T) {
	for cursor := ""; ; {
		rows, next, err := sorted.Page(t.Context(), query.Config{}, abc, cursor, limit)
		require.NoError(t, err)
		all = append(all, rows...)
		if next == "" {
			require.True(t, cursor == "" || len(rows) > 0, "the last page is empty")
			return all
		}
		require.Len(t, rows, limit)
		cursor = next
	}
}

func TestMergeAgreesWithSorting(t *testing.T) {
	random := seeded.Rand(t)
	for range 300 {
		keys := map[string][]int{}
		var want []item[int]
		density := random.Float64()
		for key := range 20 {
			for _, node := range abc { // equal keys on several nodes are common
				if random.Float64() < density {
					keys[node], want = append(keys[node], key), append(want, item[int]{key, node})
				}
			}
		}
		sorted := ints(keys)
		sorted.BatchSize = random.IntN(6)
		got, err := collect(sorted.All(t.Context(), query.Config{}, []string{"c", "a", "b", "a"}))
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, want, allPages(t, sorted, 1+random.IntN(8)))
		require.Equal(t, want, allPages(t, sorted, math.MaxInt))
	}
}

func TestMergeHoldsOneBatchPerNode(t *testing.T) {
	var fetched atomic.Int64
	endless := query.Sorted[int, int]{
		Key: func(row int) int { return row }, Compare: cmp.Compare[int], BatchSize: 100,
		Fetch: func(_ context.Context, _ string, from *int, limit int) (rows []int, _ error) {
			for i := range limit {
				rows = append(rows, *cmp.Or(from, new(int))+i)
			}
			fetched.Add(int64(limit))
			if from != nil {
				fetched.Add(-1) // the overlap
			}
			return rows, nil
		},
	}
	var consumed int64
	for _, err := range endless.All(t.Context(), query.Config{}, abc) {
		require.NoError(t, err)
		require.LessOrEqual(t, fetched.Load()-consumed, int64(3*100))
		if consumed++; consumed == 10_000 {
			break
		}
	}

	fetched.Store(0)
	_, _, err := endless.Page(t.Context(), query.Config{}, abc[:1], "", 10)
	require.NoError(t, err)
	assert.EqualValues(t, 11, fetched.Load())
}

func TestPagesSurviveChange(t *testing.T) {
	_, cursor, err := ints(map[string][]int{"a": {1, 3, 5}, "b": {2, 4}}).Page(t.Context(), query.Config{}, abc, "", 2)
	require.NoError(t, err)
	// The cursor's own row is deleted, one is inserted before it, and 4 moves.
	rows, _, err := ints(map[string][]int{"a": {0, 1, 3, 5}, "c": {4}}).Page(t.Context(), query.Config{}, abc, cursor, 9)
	require.NoError(t, err)
	assert.Equal(t, []item[int]{{3, "a"}, {4, "c"}, {5, "a"}}, rows)
}

func TestUnsortedNodeIsAnError(t *testing.T) {
	for _, keys := range [][]int{{2, 1}, {1, 1}, {1, 2, 2, 3}} {
		sorted := ints(map[string][]int{"b": keys})
		sorted.BatchSize = 2
		_, err := collect(sorted.All(t.Context(), query.Config{}, abc))
		assert.ErrorIs(t, err, query.ErrUnsorted, keys)
		assert.ErrorContains(t, err, `node "b"`)
	}
	sorted := ints(map[string][]int{"a": {1, 2, 3}})
	fetch := sorted.Fetch
	sorted.BatchSize = 2
	sorted.Fetch = func(ctx context.Context, node string, _ *int, limit int) ([]item[int], error) {
		return fetch(ctx, node, nil, limit)
	}
	_, err := collect(sorted.All(t.Context(), query.Config{}, abc))
	assert.ErrorContains(t, err, "asked for keys from 2 and got 1")
}

// pageThrough returns the keys of all pages, as far as the first error.
func pageThrough[K any](ctx context.Context, sorted query.Sorted[item[K], K], limit int) (keys []K, err error) {
	for cursor := ""; ; {
		var rows []item[K]
		rows, cursor, err = sorted.Page(ctx, query.Config{}, abc, cursor, limit)
		for _, row := range rows {
			keys = append(keys, row.key)
		}
		if cursor == "" {
			return keys, err
		}
	}
}

func TestAnotherCollationSkipsNoRow(t *testing.T) {
	caseless := func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) }
	requireAllOrUnsorted := func(keys map[string][]string, limit int) {
		sorted := lists(caseless, keys)
		sorted.Compare = strings.Compare
		got, err := pageThrough(t.Context(), sorted, limit)
		if err == nil {
			require.ElementsMatch(t, slices.Concat(keys["a"], keys["b"], keys["c"]), got, "%v in pages of %d", keys, limit)
		} else {
			require.ErrorIs(t, err, query.ErrUnsorted)
		}
	}
	for limit := 1; limit <= 6; limit++ {
		requireAllOrUnsorted(map[string][]string{"a": {"Adams", "Moore", "Young"}, "b": {"de Vries", "van Dijk", "zur Linde"}}, limit)
	}
	random := seeded.Rand(t)
	for range 1000 {
		keys := map[string][]string{}
		for letter := range 1 + random.Int32N(8) {
			node := abc[random.IntN(len(abc))]
			keys[node] = append(keys[node], string([]rune{'A', 'a'}[random.IntN(2)]+letter))
		}
		requireAllOrUnsorted(keys, 1+random.IntN(4))
	}
}

func TestWritesDuringAPageAreNotTakenForDisorder(t *testing.T) {
	for _, later := range [][]int{{}, {9}, {2, 3, 4, 5, 9}} {
		sorted, changed := ints(map[string][]int{"a": {1}, "b": {5, 9}}), ints(map[string][]int{"a": {1}, "b": later})
		first := sorted.Fetch
		sorted.Fetch = func(ctx context.Context, node string, from *int, limit int) ([]item[int], error) {
			if from == nil {
				return first(ctx, node, from, limit)
			}
			return changed.Fetch(ctx, node, from, limit)
		}
		got, err := pageThrough(t.Context(), sorted, 1)
		require.NoError(t, err)
		assert.Equal(t, append([]int{1}, later...), got)
	}
}

func TestNodeFailsPartWay(t *testing.T) {
	sorted := ints(map[string][]int{"a": {1, 3, 5}, "b": {2, 4, 6}})
	fetch := sorted.Fetch
	sorted.BatchSize = 1
	sorted.Fetch = func(ctx context.Context, node string, from *int, limit int) ([]item[int], error) {
		if node == "b" && from != nil {
			return nil, errDown
		}
		return fetch(ctx, node, from, limit)
	}
	rows, err := collect(sorted.All(t.Context(), query.Config{}, abc))
	assert.Equal(t, []item[int]{{1, "a"}, {2, "b"}}, rows)
	assert.ErrorIs(t, err, errDown)
	rows, _, err = sorted.Page(t.Context(), query.Config{}, abc, "", 9)
	assert.Nil(t, rows)
	assert.ErrorIs(t, err, errDown)

	want := []item[int]{{1, "a"}, {2, "b"}, {3, "a"}, {5, "a"}}
	rows, err = collect(sorted.All(t.Context(), partial, abc))
	assert.Equal(t, want, rows)
	assert.Equal(t, []string{"b"}, failedNodes(t, err))
	rows, _, err = sorted.Page(t.Context(), partial, abc, "", 9)
	assert.Equal(t, want, rows)
	assert.Equal(t, []string{"b"}, failedNodes(t, err))
}

func TestMergeEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range ints(map[string][]int{"a": {1, 2, 3}}).All(ctx, query.Config{}, abc) {
		errs = append(errs, err)
		cancel()
	}
	assert.Equal(t, []error{nil, context.Canceled}, errs)
}

func TestMergeCatchesOnlyCallbacksPanics(t *testing.T) {
	sorted := ints(map[string][]int{"a": {1}, "b": {2}})
	assert.PanicsWithValue(t, "mine", func() {
		for _, err := range sorted.All(t.Context(), query.Config{}, abc) {
			require.NoError(t, err)
			panic("mine")
		}
	})
	sorted.Compare = func(int, int) int { panic("oops") }
	_, err := collect(sorted.All(t.Context(), query.Config{}, abc))
	assert.ErrorContains(t, err, "oops")
}

func TestCursorsKeepKeysExactly(t *testing.T) {
	binary := []string{"", "\x00", "<é>", "\xfe", "\xff"}
	assert.Len(t, allPages(t, lists(strings.Compare, map[string][]string{"a": binary, "b": binary}), 1), 10)
	large := []int64{math.MaxInt64 - 2, math.MaxInt64 - 1, math.MaxInt64}
	assert.Len(t, allPages(t, lists(cmp.Compare[int64], map[string][]int64{"a": large}), 1), 3)

	type hidden struct{ id int }
	lossy := lists(func(a, b hidden) int { return a.id - b.id }, map[string][]hidden{"a": {{1}, {2}}})
	_, _, err := lossy.Page(t.Context(), query.Config{}, abc, "", 1)
	assert.ErrorIs(t, err, query.ErrInvalid)
	assert.ErrorContains(t, err, "export its fields")
}

// The cursor was written by the first release. Never regenerate it.
func TestFormat1CursorResumes(t *testing.T) {
	cursor := strings.TrimSpace(string(must(os.ReadFile("testdata/cursor1.txt"))))
	rows, _, err := ints(map[string][]int{"a": {7}, "b": {7}, "c": {7}}).Page(t.Context(), query.Config{}, abc, cursor, 9)
	require.NoError(t, err)
	assert.Equal(t, []item[int]{{7, "c"}}, rows)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	sorted := ints(nil)
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	for _, cursor := range []string{
		"not base 64", encode("{"), strings.Repeat("A", 1<<20),
		encode(`{"format":2,"key":1,"node":"a"}`),
		encode(`{"format":1,"key":"text","node":"a"}`),
		encode(`{"format":1,"node":"a"}`),
	} {
		_, _, err := sorted.Page(t.Context(), query.Config{}, abc, cursor, 1)
		require.ErrorIs(t, err, query.ErrCursor)
		require.ErrorIs(t, err, query.ErrInvalid)
		assert.Less(t, len(err.Error()), 200)
	}
	_, _, err := sorted.Page(t.Context(), query.Config{}, abc, "", 0)
	assert.ErrorContains(t, err, "limit is 0")
	sorted.BatchSize = -1
	_, _, err = sorted.Page(t.Context(), query.Config{}, abc, "", 1)
	assert.ErrorContains(t, err, "BatchSize is -1")
	_, err = collect(query.Sorted[int, int]{}.All(t.Context(), query.Config{}, abc))
	assert.ErrorIs(t, err, query.ErrInvalid)
}

// BenchmarkMerge reports the cost of a row, with nodes that answer at once.
func BenchmarkMerge(b *testing.B) {
	for _, count := range []int{4, 64} {
		b.Run(strconv.Itoa(count)+" nodes", func(b *testing.B) {
			nodes := make([]string, count)
			for i := range nodes {
				nodes[i] = strconv.Itoa(i)
			}
			sorted := query.Sorted[int, int]{
				Key: func(row int) int { return row }, Compare: cmp.Compare[int],
				Fetch: func(_ context.Context, node string, from *int, limit int) ([]int, error) {
					first := slices.Index(nodes, node)
					first = *cmp.Or(from, &first)
					rows := make([]int, limit)
					for i := range rows {
						rows[i] = first + i*count
					}
					return rows, nil
				},
			}
			for _, err := range sorted.All(b.Context(), query.Config{}, nodes) {
				if err != nil {
					b.Fatal(err)
				}
				if !b.Loop() {
					break
				}
			}
		})
	}
}
