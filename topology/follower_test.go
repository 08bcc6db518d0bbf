//go:build go1.25

package topology_test

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

// A journal is a list that goroutines share.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// take waits until the follower is idle, and empties the journal.
func (j *journal[T]) take() []T {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := j.entries
	j.entries = nil
	return entries
}

// A fixture's clients are their nodes' IDs.
type fixture struct {
	*topology.Follower[string]
	opened, discarded journal[string]
	errs              journal[error]
	refuse            atomic.Value // the ID of a node that will not open
}

func follow(t *testing.T, store topology.Store) *fixture {
	f := new(fixture)
	var err error
	f.Follower, err = topology.NewFollower(t.Context(), store, topology.FollowerConfig[string]{
		Open: func(node sharding.Node) (string, error) {
			if node.ID == "panic" {
				panic("bad node")
			}
			if f.refuse.Load() == node.ID {
				return "", errDown
			}
			f.opened.add(node.ID)
			return node.ID, nil
		},
		Discard: f.discarded.add,
		OnError: f.errs.add,
	})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) version() int {
	synctest.Wait()
	return int(f.Snapshot().Document.Version)
}

func memoryAt(t *testing.T, ids ...string) *topology.Memory {
	store := topology.NewMemory()
	require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 1, ids...)))
	return store
}

// A puppet store loads what load returns, and its watch yields only what it is sent.
type puppet struct {
	topology.Store
	load   func(context.Context) (topology.Document, error)
	events chan topology.Document // the zero document stands for a failure
}

func newPuppet(store topology.Store) *puppet {
	return &puppet{load: store.Load, events: make(chan topology.Document)}
}

func (p *puppet) Load(ctx context.Context) (topology.Document, error) { return p.load(ctx) }

func (p *puppet) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(yield func(topology.Document, error) bool) {
		for {
			select {
			case <-ctx.Done():
				return
			case doc := <-p.events:
				if doc.Version == 0 && !yield(doc, errDown) || doc.Version > 0 && !yield(doc, nil) {
					return
				}
			}
		}
	}
}

func TestFollowerRetiresClientsAfterGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memoryAt(t, "a", "b")
		f := follow(t, store)
		old := f.Snapshot()
		assert.ElementsMatch(t, []string{"a", "b"}, f.opened.take())

		require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 2, "b", "c")))
		assert.Equal(t, 2, f.version())
		assert.Equal(t, []string{"c"}, f.opened.take())
		assert.EqualValues(t, 1, old.Document.Version)
		time.Sleep(29 * time.Second)
		assert.Empty(t, f.discarded.take())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"a"}, f.discarded.take())

		require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 3, "c")))
		assert.Equal(t, 3, f.version())
		assert.Equal(t, "c", f.Route("key"))
		start := time.Now()
		f.Close()
		f.Close()
		assert.Zero(t, time.Since(start))
		assert.ElementsMatch(t, []string{"b", "c"}, f.discarded.take())
		assert.ErrorIs(t, f.Refresh(t.Context()), sharding.ErrClosed)
		assert.Empty(t, f.errs.take())
	})
}

func TestFollowerNeverGoesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newPuppet(memoryAt(t, "a"))
		f := follow(t, store)
		store.events <- topologytest.Document(t, 5, "b")
		store.events <- topologytest.Document(t, 4, "c")
		store.events <- topologytest.Document(t, 5, "d")
		assert.ErrorIs(t, f.Refresh(t.Context()), topology.ErrRewound)
		assert.Equal(t, 5, f.version())
		assert.Equal(t, "b", f.Route("key"))
	})
}

func TestFollowerServesWhileStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newPuppet(memoryAt(t, "a"))
		f := follow(t, store)
		store.load = func(context.Context) (topology.Document, error) { return topology.Document{}, errDown }
		store.events <- topology.Document{}
		assert.Equal(t, []error{errDown}, f.errs.take())
		assert.ErrorIs(t, f.Refresh(t.Context()), errDown)
		time.Sleep(24 * time.Hour)
		assert.Equal(t, "a", f.Route("key"))

		store.events <- topologytest.Document(t, 2, "b")
		assert.Equal(t, 2, f.version())
	})
}

func TestFollowerRetriesClientThatWillNotOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memoryAt(t, "a")
		f := follow(t, store)
		f.refuse.Store("c")
		require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 2, "a", "b", "c")))
		assert.Equal(t, 1, f.version())
		assert.Equal(t, []string{"b"}, f.discarded.take())
		assert.ErrorIs(t, f.errs.take()[0], errDown)

		f.refuse.Store("")
		time.Sleep(time.Second)
		assert.Equal(t, 2, f.version())

		require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 3, "panic")))
		assert.ErrorContains(t, f.errs.take()[0], "bad node")
		assert.Equal(t, 2, f.version())
	})
}

// The load under way when the crowd arrives has missed the swap, so it will not do.
func TestRefreshSharesOnlyLaterLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := memoryAt(t)
		store := newPuppet(memory)
		f := follow(t, store)
		var loads atomic.Int32
		store.load = func(ctx context.Context) (topology.Document, error) {
			loads.Add(1)
			defer time.Sleep(time.Second)
			return memory.Load(ctx)
		}
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, f.Refresh(t.Context())) })
		synctest.Wait()
		topologytest.Swap(t, memory, 2)
		for range 100 {
			wg.Go(func() {
				assert.NoError(t, f.Refresh(t.Context()))
				assert.EqualValues(t, 2, f.Snapshot().Document.Version)
			})
		}
		wg.Wait()
		assert.EqualValues(t, 2, loads.Load())
	})
}

func TestRefreshDoesNotShareDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := memoryAt(t)
		store := newPuppet(memory)
		f := follow(t, store)
		store.load = func(ctx context.Context) (topology.Document, error) {
			time.Sleep(10 * time.Second)
			return memory.Load(ctx)
		}
		// The second gives up during its own load, and the third in the queue.
		timeouts := []time.Duration{time.Hour, 15 * time.Second, time.Second, time.Hour}
		errs := make([]error, len(timeouts))
		var wg sync.WaitGroup
		for i, timeout := range timeouts {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				errs[i] = f.Refresh(ctx)
			})
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, []error{nil, context.DeadlineExceeded, context.DeadlineExceeded, nil}, errs)
	})
}

func TestSnapshotIsConsistentUnderChange(t *testing.T) {
	ids := []string{"a", "b", "c"}
	store := memoryAt(t, "b")
	f := follow(t, store)
	const last = 200
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for seen := uint64(0); seen < last && assert.NoError(t, f.Refresh(t.Context())); {
				s := f.Snapshot()
				assert.GreaterOrEqual(t, s.Document.Version, seen)
				seen = s.Document.Version
				assert.Equal(t, ids[seen%3], s.Routes.Route("key"))
			}
		})
	}
	for version := uint64(2); version <= last; version++ {
		require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, version, ids[version%3])))
		require.NoError(t, f.Refresh(t.Context()))
	}
	wg.Wait()
	f.Close()
	assert.Equal(t, slices.Sorted(slices.Values(f.opened.entries)), slices.Sorted(slices.Values(f.discarded.entries)))
}

func TestFollowerRoutesWithoutAllocating(t *testing.T) {
	f := follow(t, newPuppet(memoryAt(t)))
	assert.Zero(t, testing.AllocsPerRun(100, func() { f.Route("key") }))
}

func TestNewFollowerFails(t *testing.T) {
	open := func(sharding.Node) (int, error) { return 0, errDown }
	_, err := topology.NewFollower(t.Context(), topology.NewMemory(), topology.FollowerConfig[int]{Open: open})
	assert.ErrorIs(t, err, topology.ErrNotFound)
	_, err = topology.NewFollower(t.Context(), memoryAt(t), topology.FollowerConfig[int]{Open: open})
	assert.ErrorIs(t, err, errDown)
	_, err = topology.NewFollower(t.Context(), memoryAt(t), topology.FollowerConfig[int]{})
	assert.ErrorIs(t, err, topology.ErrInvalid)
	_, err = topology.NewFollower(t.Context(), memoryAt(t), topology.FollowerConfig[int]{Open: open, Grace: -1})
	assert.ErrorContains(t, err, "Grace is -1ns")
}
