package query_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/query"
)

// An opener returns an index of rows, placed by byInitial, whose terms are their words.
type opener func(db *database, net network, cfg query.Config) *query.Index[string]

func indexConfig(db *database, net network, cfg query.Config) query.IndexConfig[string] {
	c := connection{db, net}
	return query.IndexConfig[string]{Rows: c, Entries: c, Terms: strings.Fields, Query: cfg}
}

func local(db *database, net network, cfg query.Config) *query.Index[string] {
	return must(query.NewLocalIndex(byInitial(), indexConfig(db, net, cfg)))
}

func global(terms sharding.Partitioner) opener {
	return func(db *database, net network, cfg query.Config) *query.Index[string] {
		return must(query.NewGlobalIndex(byInitial(), terms, indexConfig(db, net, cfg)))
	}
}

var (
	byHash  = global(must(sharding.NewRing(sharding.Nodes("a-r", "s-z"))))
	byRange = global(must(sharding.NewKeyRange(sharding.Nodes("a-r", "s-z"), []string{"s"})))
)

func eachKind(t *testing.T, test func(t *testing.T, open opener)) {
	for name, open := range map[string]opener{"local": local, "global by hash": byHash, "global by range": byRange} {
		t.Run(name, func(t *testing.T) { test(t, open) })
	}
}

func keysOf(t *testing.T, found iter.Seq2[query.Row[string], error]) (keys []string) {
	t.Helper()
	for row, err := range found {
		require.NoError(t, err)
		keys = append(keys, row.Key)
	}
	return keys
}

func put(t *testing.T, index *query.Index[string], rows map[string]string) {
	t.Helper()
	for key, value := range rows {
		require.NoError(t, index.Put(t.Context(), key, value))
	}
}

func TestIndexFollowsWrites(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		ctx, db := t.Context(), newDatabase()
		index := open(db, reliable, query.Config{})
		put(t, index, map[string]string{"c1": "red red", "a1": "red yellow", "b1": "reddish", "b2": "blue", "b3": ""})
		assert.Equal(t, []string{"a1", "c1"}, keysOf(t, index.Find(ctx, "red")))
		assert.Equal(t, []string{"b2", "a1", "c1", "b1"}, keysOf(t, index.FindRange(ctx, "", "")))
		assert.Equal(t, []string{"b1"}, keysOf(t, index.FindRange(ctx, "redd", "yellow")))
		assert.Empty(t, keysOf(t, index.FindRange(ctx, "z", "a")))

		require.NoError(t, index.Delete(ctx, "c1"))
		require.NoError(t, index.Delete(ctx, "absent"))
		require.NoError(t, index.Update(ctx, "a1", func(old string, found bool) (string, error) {
			assert.True(t, found)
			return strings.Replace(old, "red", "blue", 1), nil
		}))
		assert.Empty(t, keysOf(t, index.Find(ctx, "red")))
		assert.Equal(t, []query.Row[string]{{Key: "a1", Value: "blue yellow", Version: 2}}, must(collect(index.Find(ctx, "yellow"))))
		assert.Len(t, db.entries, 4)
		assert.Len(t, db.rows, 5)

		assert.ErrorIs(t, index.Update(ctx, "c1", func(_ string, found bool) (string, error) {
			assert.False(t, found)
			return "red", errDown
		}), errDown)
		assert.Len(t, db.entries, 4)
	})
}

func TestIndexAsksOnlyTheNodesItNeeds(t *testing.T) {
	var mu sync.Mutex
	var calls []string
	recorder := func(op, node string, apply func()) error {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, op+" "+node)
		return reliable(op, node, apply)
	}
	for _, c := range []struct {
		open              opener
		write, find, span []string
	}{
		{local, []string{"get a", "add a", "swap a", "remove a"},
			[]string{"get a", "scan a", "scan b", "scan c"}, []string{"get b", "scan a", "scan b", "scan c"}},
		{byRange, []string{"get a", "add s-z", "swap a", "remove a-r"},
			[]string{"get a", "scan s-z"}, []string{"get b", "scan a-r"}},
	} {
		index := c.open(newDatabase(), recorder, query.Config{})
		put(t, index, map[string]string{"a1": "red van", "b1": "blue"})
		calls = nil
		put(t, index, map[string]string{"a1": "yellow van"})
		assert.Equal(t, c.write, calls)
		calls = nil
		keysOf(t, index.Find(t.Context(), "yellow"))
		assert.ElementsMatch(t, c.find, calls)
		calls = nil
		keysOf(t, index.FindRange(t.Context(), "a", "s"))
		assert.ElementsMatch(t, c.span, calls)
	}
}

func TestRepaintFailsAtEachStep(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		steps := []string{"get", "add", "swap", "remove"}
		for i := range 2 * len(steps) {
			step, applied := steps[i/2], i%2 == 1
			ctx, db := t.Context(), newDatabase()
			index := open(db, reliable, query.Config{})
			put(t, index, map[string]string{"car 7": "red"})
			err := open(db, func(op, _ string, apply func()) error {
				if op != step || applied {
					apply()
				}
				if op == step {
					return errDown
				}
				return nil
			}, query.Config{}).Put(ctx, "car 7", "yellow")
			require.ErrorIs(t, err, errDown)
			assert.Equal(t, step == "remove", errors.Is(err, query.ErrLeftover))

			checkQueries(t, db, index)
			entries := len(db.entries)
			assert.Equal(t, entries-1, must(index.Repair(ctx)))
			assert.Len(t, db.entries, 1)
			checkQueries(t, db, index)
		}
	})
}

// An addition and a removal time out, and arrive once the car is yellow again.
func TestLateRequestsDoNotHideRow(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		ctx, db := t.Context(), newDatabase()
		var late []func()
		delaying := func(slow string) *query.Index[string] {
			return open(db, func(op, node string, apply func()) error {
				if op != slow {
					return reliable(op, node, apply)
				}
				late = append(late, apply)
				return errDown
			}, query.Config{})
		}
		index := open(db, reliable, query.Config{})
		require.ErrorIs(t, delaying("add").Put(ctx, "car", "yellow"), errDown)
		require.NoError(t, index.Put(ctx, "car", "yellow"))
		require.ErrorIs(t, delaying("remove").Put(ctx, "car", "red"), query.ErrLeftover)
		require.NoError(t, index.Put(ctx, "car", "yellow"))
		for _, apply := range late {
			apply()
		}
		assert.Equal(t, []string{"car"}, keysOf(t, index.Find(ctx, "yellow")))
	})
}

var colors = []string{"red", "yellow"}

// checkQueries compares the index's answers with the stored rows.
func checkQueries(t *testing.T, db *database, index *query.Index[string]) {
	t.Helper()
	for _, color := range colors {
		var want []string
		for _, row := range db.rows {
			if !row.Deleted && row.Value == color {
				want = append(want, row.Key)
			}
		}
		slices.Sort(want)
		require.Equal(t, want, keysOf(t, index.Find(t.Context(), color)), color)
	}
}

func TestManyRowsSpanBatches(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		db := newDatabase()
		index := open(db, reliable, query.Config{})
		for i := range 1200 {
			require.NoError(t, index.Put(t.Context(), fmt.Sprint(abc[i%3], i), "red"))
		}
		checkQueries(t, db, index)
		for row, err := range index.FindRange(t.Context(), "", "") {
			require.NoError(t, err)
			assert.Equal(t, "a0", row.Key)
			break
		}
		clear(db.rows)
		assert.Equal(t, 1200, must(index.Repair(t.Context())))
		assert.Empty(t, db.entries)
	})
}

func TestEntriesOnFollowersCountOnce(t *testing.T) {
	db := newDatabase()
	index := local(db, reliable, query.Config{})
	put(t, index, map[string]string{"a1": "red"})
	db.entries[place{"b", "red", "a1"}] = db.entries[place{"a", "red", "a1"}]
	assert.Equal(t, []string{"a1"}, keysOf(t, index.Find(t.Context(), "red")))
}

func TestBackfill(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		db := newDatabase()
		db.rows[place{node: "a", key: "a1"}] = query.Row[string]{Key: "a1", Value: "red", Version: 1}
		index := open(db, reliable, query.Config{})
		require.NoError(t, index.Backfill(t.Context(), "a1"))
		require.NoError(t, index.Backfill(t.Context(), "absent"))
		checkQueries(t, db, index)

		db.rows[place{node: "a", key: "a2"}] = query.Row[string]{Key: "a2", Value: "red"}
		assert.ErrorContains(t, index.Backfill(t.Context(), "a2"), `row "a2" has version 0`)
	})
}

func TestIndexWithNodeDown(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		db := newDatabase()
		put(t, open(db, reliable, query.Config{}), map[string]string{"a1": "red", "b1": "red", "c1": "red"})
		withoutB := func(op, node string, apply func()) error {
			if node == "b" {
				return errDown
			}
			return reliable(op, node, apply)
		}
		rows, err := collect(open(db, withoutB, query.Config{}).Find(t.Context(), "red"))
		assert.Empty(t, rows)
		assert.ErrorIs(t, err, errDown)

		index := open(db, withoutB, partial)
		rows, err = collect(index.FindRange(t.Context(), "red", ""))
		assert.Len(t, rows, 2)
		assert.Equal(t, []string{"b"}, failedNodes(t, err))
		_, err = index.Repair(t.Context())
		assert.ErrorIs(t, err, errDown)
		assert.Len(t, db.entries, 3, "an unreachable row is not a missing one")
	})
}

func TestIndexCatchesPanicsAndHonoursContext(t *testing.T) {
	db := newDatabase()
	put(t, local(db, reliable, query.Config{}), map[string]string{"a1": "red"})
	cfg := indexConfig(db, reliable, query.Config{})
	cfg.Terms = func(string) []string { panic("oops") }
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	index := must(query.NewLocalIndex(byInitial(), cfg))
	for cause, ctx := range map[string]context.Context{"oops": t.Context(), "canceled": ended} {
		assert.ErrorContains(t, index.Put(ctx, "a2", "red"), cause)
		assert.ErrorContains(t, index.Backfill(ctx, "a1"), cause)
		_, err := collect(index.Find(ctx, "red"))
		assert.ErrorContains(t, err, cause)
		_, err = index.Repair(ctx)
		assert.ErrorContains(t, err, cause)
	}
}

func TestNewIndexRefusesBadConfig(t *testing.T) {
	good := indexConfig(newDatabase(), reliable, query.Config{})
	_, err := query.NewLocalIndex(nil, good)
	assert.ErrorIs(t, err, query.ErrInvalid)
	_, err = query.NewGlobalIndex(byInitial(), nil, good)
	assert.ErrorIs(t, err, query.ErrInvalid)
	_, err = query.NewGlobalIndex(byInitial(), byInitial(), query.IndexConfig[string]{})
	assert.ErrorIs(t, err, query.ErrInvalid)
	_, err = query.NewLocalIndex(byInitial(), indexConfig(newDatabase(), reliable, query.Config{Concurrency: -1}))
	assert.ErrorIs(t, err, query.ErrInvalid)
}
