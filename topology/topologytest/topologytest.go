// Package topologytest has the tests that every [topology.Store] must pass, and
// helpers for a store's own tests.
package topologytest

import (
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// CustomHash is a hash that a store can load only if it is told of it.
var CustomHash = sharding.WithHash(sharding.NewHash("test-crc32", 32, func(key string) uint64 {
	return uint64(crc32.ChecksumIEEE([]byte(key)))
}))

// Run tests the empty stores that open returns.
func Run(t *testing.T, open func(t *testing.T, opts ...sharding.Option) topology.Store) {
	for name, test := range map[string]func(*testing.T, topology.Store){
		"only the next version is accepted":       onlyNextVersion,
		"every field comes back":                  everyFieldComesBack,
		"every strategy comes back":               everyStrategyComesBack,
		"fencing comes back":                      fencingComesBack,
		"notes are swapped apart":                 notesAreSwappedApart,
		"documents are not shared":                documentsAreNotShared,
		"an invalid document changes nothing":     invalidChangesNothing,
		"an ended context changes nothing":        endedContext,
		"one of many rival swaps wins":            oneRivalWins,
		"concurrent updates lose nothing":         updatesLoseNothing,
		"a watch starts with the current version": watchStartsWithCurrent,
		"a watch rises to the last version":       watchRises,
		"a watch ends with its context":           watchEnds,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
	t.Run("a custom hash comes back", func(t *testing.T) {
		layout, err := sharding.NewRing(sharding.Nodes("a", "b"), CustomHash)
		require.NoError(t, err)
		roundTrip(t, open(t, CustomHash), topology.Document{Version: 1, Layout: layout})
	})
}

// Document returns a document of 64 slots on the nodes, or on a and b.
func Document(t testing.TB, version uint64, ids ...string) topology.Document {
	t.Helper()
	if len(ids) == 0 {
		ids = []string{"a", "b"}
	}
	layout, err := sharding.NewSlots(sharding.Nodes(ids...), sharding.WithSlotCount(64))
	require.NoError(t, err)
	return topology.Document{Version: version, Layout: layout}
}

// Swap stores a [Document] of each version in turn.
func Swap(t testing.TB, store topology.Store, versions ...uint64) {
	t.Helper()
	for _, version := range versions {
		require.NoError(t, store.CompareAndSwap(t.Context(), Document(t, version)))
	}
}

// Watch returns a function that waits for the next thing that store.Watch
// yields. Between its calls, the watch stands still.
func Watch(t testing.TB, store topology.Store) func() (version uint64, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	next, stop := iter.Pull2(store.Watch(ctx))
	t.Cleanup(func() {
		cancel()
		stop()
	})
	return func() (uint64, error) {
		t.Helper()
		doc, err, ok := next()
		require.True(t, ok, "the watch ended")
		return doc.Version, err
	}
}

func load(t *testing.T, store topology.Store) topology.Document {
	t.Helper()
	doc, err := store.Load(t.Context())
	require.NoError(t, err)
	return doc
}

func roundTrip(t *testing.T, store topology.Store, doc topology.Document) topology.Document {
	t.Helper()
	require.NoError(t, store.CompareAndSwap(t.Context(), doc))
	got := load(t, store)
	assert.Equal(t, doc.Version, got.Version)
	assert.Equal(t, doc.Moves, got.Moves)
	assert.Equal(t, doc.Layout.Nodes(), got.Layout.Nodes())
	assert.Equal(t, doc.Layout.Fingerprint(), got.Layout.Fingerprint())
	return got
}

func move(slots ...int) topology.Move {
	return topology.Move{Epoch: 1, Slots: slots, From: "a", To: "b", Phase: topology.Copying}
}

func onlyNextVersion(t *testing.T, store topology.Store) {
	require.ErrorIs(t, store.CompareAndSwap(t.Context(), Document(t, 2)), topology.ErrConflict)
	_, err := store.Load(t.Context())
	require.ErrorIs(t, err, topology.ErrNotFound)

	Swap(t, store, 1, 2)
	for _, version := range []uint64{1, 2, 4} {
		assert.ErrorIs(t, store.CompareAndSwap(t.Context(), Document(t, version, "z")), topology.ErrConflict)
	}
	got := load(t, store)
	assert.EqualValues(t, 2, got.Version)
	assert.Equal(t, "a", got.Layout.Nodes()[0].ID)
}

func everyFieldComesBack(t *testing.T, store topology.Store) {
	assert.Equal(t, "hot", roundTrip(t, store, Document(t, 1)).Salts.WriteKey("hot"), "nil salts come back empty")

	doc := Document(t, 2, "a", "b", "c")
	doc.Moves = []topology.Move{
		move(0, 1, 2, 63, 9, 8),
		{Epoch: 2, Slots: []int{40}, From: "b", To: "a", Phase: topology.Committed},
		{Epoch: 2, Slots: []int{41, 42}, From: "b", To: "c", Phase: topology.Aborted},
	}
	var err error
	doc.Salts, err = sharding.NewSalts().Split("hot", 2, doc.Layout)
	require.NoError(t, err)
	assert.Equal(t, doc.Salts.AppendReadKeys(nil, "hot"), roundTrip(t, store, doc).Salts.AppendReadKeys(nil, "hot"))
}

func fencingComesBack(t *testing.T, store topology.Store) {
	doc := Document(t, 1)
	before, err := keyspace.Unnumbered(doc.Layout)
	require.NoError(t, err)
	pinned, err := sharding.NewPinned(doc.Layout).Pin("big", doc.Layout.Locate("big"))
	require.NoError(t, err)
	shape, err := keyspace.Unnumbered(pinned)
	require.NoError(t, err)
	after, err := before.Cut(shape, 1)
	require.NoError(t, err)
	doc.Layout = after.Layout()
	doc.Fencing = (*topology.Fencing)(keyspace.Seal(keyspace.Fencing{
		Epochs: map[string]uint64{"a": 1}, Numbered: after, Cut: &keyspace.Cut{Epoch: 1, Before: before},
	}))
	want, err := doc.Clone().MarshalJSON()
	require.NoError(t, err)
	got, err := roundTrip(t, store, doc).MarshalJSON()
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))
}

func notesAreSwappedApart(t *testing.T, store topology.Store) {
	notes, ok := store.(topology.Notes)
	if !ok {
		t.Skip("the store keeps no notes")
	}
	requireNote := func(name, want string, wantVersion uint64) {
		t.Helper()
		data, version, err := notes.Note(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, want, string(data))
		require.Equal(t, wantVersion, version)
	}
	requireNote("first", "", 0)
	require.ErrorIs(t, notes.SwapNote(t.Context(), "first", 1, []byte("early")), topology.ErrConflict)
	require.NoError(t, notes.SwapNote(t.Context(), "first", 0, []byte("\x00\xff'")))
	require.ErrorIs(t, notes.SwapNote(t.Context(), "first", 0, []byte("late")), topology.ErrConflict)
	requireNote("first", "\x00\xff'", 1)
	requireNote("second", "", 0)

	Swap(t, store, 1)
	require.NoError(t, notes.SwapNote(t.Context(), "first", 1, nil))
	requireNote("first", "", 2)
	assert.EqualValues(t, 1, load(t, store).Version)
}

func everyStrategyComesBack(t *testing.T, store topology.Store) {
	nodes := []sharding.Node{{ID: "a", Addr: "db-a:5432", Zone: "east"}, {ID: "<b>", Addr: "db-b:5432"}}
	var version uint64
	check := func(layout sharding.Rebalancer, err error) {
		require.NoError(t, err)
		version++
		roundTrip(t, store, topology.Document{Version: version, Layout: layout})
	}
	check(sharding.NewHashMod(nodes))
	check(sharding.NewJump(nodes))
	check(sharding.NewRendezvous(nodes))
	check(sharding.NewRing(nodes))
	check(sharding.NewSlots(nodes, sharding.WithReplicas(2)))
	check(sharding.NewKeyRange(nodes, []string{"m", "\xff\x00"}))
}

func documentsAreNotShared(t *testing.T, store topology.Store) {
	doc := Document(t, 1)
	doc.Moves = []topology.Move{move(1)}
	require.NoError(t, store.CompareAndSwap(t.Context(), doc))
	doc.Moves[0].Slots[0] = 2
	load(t, store).Moves[0].Slots[0] = 3
	for watched, err := range store.Watch(t.Context()) {
		require.NoError(t, err)
		watched.Moves[0].Phase = topology.Aborted
		break
	}
	assert.Equal(t, []topology.Move{move(1)}, load(t, store).Moves)
}

func invalidChangesNothing(t *testing.T, store topology.Store) {
	Swap(t, store, 1)
	ring, err := sharding.NewRing(sharding.Nodes("a", "b"))
	require.NoError(t, err)
	for cause, spoil := range map[string]func(*topology.Document){
		"version is 0":             func(d *topology.Document) { d.Version = 0 },
		"no layout":                func(d *topology.Document) { d.Layout = nil },
		"has 0 slots":              func(d *topology.Document) { d.Layout = ring },
		"epoch 0":                  func(d *topology.Document) { d.Moves[0].Epoch = 0 },
		"epoch 3":                  func(d *topology.Document) { d.Moves[0].Epoch = 3 },
		`from "a" and to "a"`:      func(d *topology.Document) { d.Moves[0].To = "a" },
		"nodes of the layout":      func(d *topology.Document) { d.Moves[0].To = "z" },
		"document: no layout":      func(d *topology.Document) { d.Layout = (*sharding.Slots)(nil) },
		"a fenced layout":          func(d *topology.Document) { d.Layout, d.Fencing = ring, &topology.Fencing{} },
		`phase ""`:                 func(d *topology.Document) { d.Moves[0].Phase = "" },
		"no slots":                 func(d *topology.Document) { d.Moves[0].Slots = nil },
		"slot -1":                  func(d *topology.Document) { d.Moves[0] = move(-1) },
		"slot 64":                  func(d *topology.Document) { d.Moves[0] = move(64) },
		"slot 5 is already moving": func(d *topology.Document) { d.Moves = append(d.Moves, move(4, 5)) },
	} {
		doc := Document(t, 2)
		doc.Moves = []topology.Move{move(5)}
		spoil(&doc)
		err := store.CompareAndSwap(t.Context(), doc)
		assert.ErrorIs(t, err, topology.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.EqualValues(t, 1, load(t, store).Version)
}

func endedContext(t *testing.T, store topology.Store) {
	Swap(t, store, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := store.Load(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, store.CompareAndSwap(ctx, Document(t, 2)), context.Canceled)
	assert.EqualValues(t, 1, load(t, store).Version)
}

// together runs n jobs at once, and waits for them.
func together(n int, job func(i int)) {
	var wg sync.WaitGroup
	wg.Add(n)
	for i := range n {
		go func() {
			defer wg.Done()
			job(i)
		}()
	}
	wg.Wait()
}

func oneRivalWins(t *testing.T, store topology.Store) {
	for version := range uint64(3) {
		var wins, winner atomic.Int32
		doc := Document(t, version+1)
		together(8, func(i int) {
			doc := doc
			doc.Moves = []topology.Move{move(i)}
			if err := store.CompareAndSwap(t.Context(), doc); err != nil {
				assert.ErrorIs(t, err, topology.ErrConflict)
				return
			}
			wins.Add(1)
			winner.Store(int32(i))
		})
		require.EqualValues(t, 1, wins.Load())
		assert.Equal(t, []topology.Move{move(int(winner.Load()))}, load(t, store).Moves)
	}
}

func updatesLoseNothing(t *testing.T, store topology.Store) {
	Swap(t, store, 1)
	together(12, func(i int) {
		mine, err := topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) {
			doc.Moves = append(doc.Moves, move(i))
			return doc, nil
		})
		assert.NoError(t, err)
		later, err := store.Load(t.Context())
		assert.NoError(t, err)
		assert.GreaterOrEqual(t, later.Version, mine.Version)
	})
	got := load(t, store)
	assert.EqualValues(t, 13, got.Version)
	assert.Len(t, got.Moves, 12)
}

func watchStartsWithCurrent(t *testing.T, store topology.Store) {
	Swap(t, store, 1, 2)
	next := Watch(t, store)
	for want := uint64(2); want < 5; want++ {
		version, err := next()
		require.NoError(t, err)
		assert.Equal(t, want, version)
		Swap(t, store, want+1)
	}
}

func watchRises(t *testing.T, store topology.Store) {
	const last = 10
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	doc := Document(t, 0)
	together(3, func(i int) {
		if i == 2 {
			for doc.Version = 1; doc.Version <= last; doc.Version++ {
				assert.NoError(t, store.CompareAndSwap(ctx, doc))
			}
			return
		}
		var seen uint64
		for watched, err := range store.Watch(ctx) {
			assert.NoError(t, err)
			assert.Greater(t, watched.Version, seen)
			if seen = watched.Version; seen == last {
				break
			}
		}
		assert.EqualValues(t, last, seen)
	})
}

func watchEnds(t *testing.T, store topology.Store) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	for doc, err := range store.Watch(ctx) {
		assert.Fail(t, fmt.Sprintf("an empty store yielded %v, %v", doc, err))
	}
	assert.Error(t, ctx.Err(), "the watch ended early")
}
