package migrate_test

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// unwatched leaves its followers stale until they refresh.
type unwatched struct{ topology.Store }

func (unwatched) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(func(topology.Document, error) bool) { <-ctx.Done() }
}

func TestStaleClientWritesOnceOnTheNewOwner(t *testing.T) {
	c := newCluster(t, 10, "a")
	stale := c.connect(unwatched{c.topo})
	require.NoError(t, c.mover(migrate.Config{}, nil).Run(t.Context(), c.plan("b")))

	writes := 0
	require.NoError(t, stale.Do(t.Context(), "key1", func(tx *migrate.MemoryTx) error {
		writes++
		return tx.Put("key1", "new")
	}))
	require.Equal(t, 1, writes)
	c.want["key1"] = "new"
	c.requireIntact()
}

func TestOnlyARefusalIsRetried(t *testing.T) {
	c := newCluster(t, 0, "a")
	calls := 0
	err := c.client.Do(t.Context(), "key", func(*migrate.MemoryTx) error {
		calls++
		return context.DeadlineExceeded
	})
	require.Equal(t, context.DeadlineExceeded, err)
	require.Equal(t, 1, calls)
}

func TestClientNeedsTheStoresScheme(t *testing.T) {
	c := newCluster(t, 0, "a")
	wider, err := sharding.NewSlots(sharding.Nodes("a"))
	require.NoError(t, err)

	for want, fencing := range map[error]*topology.Fencing{migrate.ErrScheme: {}, migrate.ErrNeedsUpgrade: nil} {
		other := topology.NewMemory()
		require.NoError(t, other.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: wider, Fencing: fencing}))
		client := c.connect(other)
		require.ErrorIs(t, client.Do(t.Context(), "key", func(*migrate.MemoryTx) error { return nil }), want)
		_, err = migrate.Scatter(t.Context(), client, listKeys)
		require.ErrorIs(t, err, want)
	}
}

// A scatter starts after every step of the mover, from an up-to-date client and
// from one that knows only the first layout. One that meets a frozen slot ends
// after the move does.
func TestScatterSeesEachRowOnceInEveryPhase(t *testing.T) {
	c := newCluster(t, 1000, "a", "b")
	want := slices.Sorted(maps.Keys(c.want))
	var stale []*migrate.Client[*migrate.MemoryTx]
	for range 40 {
		stale = append(stale, c.connect(unwatched{c.topo}))
	}
	scatter := func(client *migrate.Client[*migrate.MemoryTx]) {
		lists, err := migrate.Scatter(t.Context(), client, listKeys)
		assert.NoError(t, err)
		assert.Equal(t, want, slices.Sorted(slices.Values(slices.Concat(lists...))))
	}

	var waiting sync.WaitGroup
	frozen := false
	observe := func(call string, next func() error) error {
		err := next()
		if call[2:] == "scan" { // it runs beside the import
			return err
		}
		frozen = call[2:] == "frozen" || frozen && call != "c serving"
		for _, client := range []*migrate.Client[*migrate.MemoryTx]{c.client, stale[0]} {
			if !frozen {
				scatter(client)
				continue
			}
			waiting.Add(1)
			go func() {
				defer waiting.Done()
				scatter(client)
			}()
		}
		stale = stale[1:]
		return err
	}
	require.NoError(t, c.mover(migrate.Config{Concurrency: 1}, observe).Run(t.Context(), c.plan("a", "b", "c")))
	waiting.Wait()
}

func TestScatterReadsAgainOnlyWhatMovedUnderIt(t *testing.T) {
	c := newCluster(t, 1000, "a", "b")
	moving := c.layout().Slot("key1")
	to, err := c.layout().WithNodes(sharding.Nodes("a", "b", "c"))
	require.NoError(t, err)
	to, err = to.Assign(sharding.SlotRange{First: moving, Last: moving, Owners: []string{"c"}})
	require.NoError(t, err)
	move := sync.OnceValue(func() error {
		return c.mover(migrate.Config{}, nil).Run(t.Context(), &sharding.Plan{From: c.layout(), To: to})
	})

	var calls atomic.Int32
	lists, err := migrate.Scatter(t.Context(), c.client, func(ctx context.Context, tx *migrate.MemoryTx, slots []int) ([]string, error) {
		if calls.Add(1); slices.Contains(slots, moving) {
			assert.NoError(t, move())
		}
		return listKeys(ctx, tx, slots)
	})
	require.NoError(t, err)
	require.ElementsMatch(t, slices.Collect(maps.Keys(c.want)), slices.Concat(lists...))
	require.EqualValues(t, 4, calls.Load(), "two owners, and then the source and the target")
}

func TestScatterFailsAsAWhole(t *testing.T) {
	c := newCluster(t, 10, "a", "b")
	results, err := migrate.Scatter(t.Context(), c.client, func(_ context.Context, _ *migrate.MemoryTx, slots []int) (int, error) {
		if c.layout().Owners(slots[0])[0] == "b" {
			panic(errBroken)
		}
		return 1, nil
	})
	require.ErrorIs(t, err, errBroken)
	require.ErrorContains(t, err, `node "b"`)
	require.Nil(t, results)
}

// idle admits every call, to show what the client itself costs.
type idle struct{ *migrate.Memory }

func (idle) Do(_ context.Context, _ migrate.Call, fn func(*migrate.MemoryTx) error) error {
	return fn(nil)
}

func idleClient(t testing.TB) *migrate.Client[*migrate.MemoryTx] {
	follower, err := topology.NewFollower(t.Context(), newCluster(t, 0, "a", "b").topo, topology.FollowerConfig[idle]{
		Open: func(sharding.Node) (idle, error) { return idle{}, nil },
	})
	require.NoError(t, err)
	t.Cleanup(follower.Close)
	return migrate.NewClient(follower)
}

func nothing(*migrate.MemoryTx) error { return nil }

func TestDoAllocatesNothing(t *testing.T) {
	client := idleClient(t)
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = client.Do(t.Context(), "user:1234", nothing) }))
}

func BenchmarkDo(b *testing.B) {
	client, ctx := idleClient(b), b.Context()
	for b.Loop() {
		_ = client.Do(ctx, "user:1234", nothing)
	}
}
