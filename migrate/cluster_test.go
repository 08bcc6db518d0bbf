package migrate_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/migrate/migratetest"
	"github.com/sharding/sharding/topology"
)

type adapter = migratetest.Adapter[*migrate.MemoryTx]

const testSlots = 64

// A cluster is a set of memory stores, and what they should hold.
type cluster struct {
	t      testing.TB
	topo   *topology.Memory
	client *migrate.Client[*migrate.MemoryTx]

	mu     sync.Mutex
	stores map[string]*migrate.Memory // by address, or by ID if there is none
	want   map[string]string
}

func emptyCluster(t testing.TB) *cluster {
	return &cluster{t: t, topo: topology.NewMemory(), stores: map[string]*migrate.Memory{}, want: map[string]string{}}
}

func newCluster(t testing.TB, rows int, ids ...string) *cluster {
	c := emptyCluster(t)
	require.NoError(t, c.mover(migrate.Config{}, nil).Init(t.Context(), newLayout(t, ids...)))
	c.client = c.connect(c.topo)
	for i := range rows {
		c.put(fmt.Sprint("key", i), fmt.Sprint("value", i))
	}
	return c
}

func newLayout(t testing.TB, ids ...string) *sharding.Slots {
	layout, err := sharding.NewSlots(sharding.Nodes(ids...), sharding.WithSlotCount(testSlots), sharding.WithHashTags())
	require.NoError(t, err)
	return layout
}

func (c *cluster) open(node sharding.Node) (*migrate.Memory, error) {
	if node.Addr != "" {
		return c.store(node.Addr), nil
	}
	return c.store(node.ID), nil
}

func (c *cluster) store(name string) *migrate.Memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stores[name] == nil {
		c.stores[name] = migrate.NewMemory()
	}
	return c.stores[name]
}

// wipe replaces a node's server with an empty one.
func (c *cluster) wipe(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stores[name] = migrate.NewMemory()
}

func (c *cluster) connect(topo topology.Store) *migrate.Client[*migrate.MemoryTx] {
	follower, err := topology.NewFollower(c.t.Context(), topo, topology.FollowerConfig[*migrate.Memory]{Open: c.open})
	require.NoError(c.t, err)
	c.t.Cleanup(follower.Close)
	return migrate.NewClient(follower)
}

// A hook stands in for each of a mover's calls, which next makes. Calls are
// named as in "a frozen", "b import", "a purge" and "swap committed".
type hook func(call string, next func() error) error

// once applies h to the first call of that name.
func once(name string, h func(next func() error) error) hook {
	var mu sync.Mutex
	return func(call string, next func() error) error {
		if call == name && mu.TryLock() {
			return h(next)
		}
		return next()
	}
}

// before runs action ahead of the first call of that name.
func before(name string, action func()) hook {
	return once(name, func(next func() error) error {
		action()
		return next()
	})
}

func (c *cluster) mover(cfg migrate.Config, h hook) *migrate.Mover {
	if h == nil {
		h = func(_ string, next func() error) error { return next() }
	}
	m, err := migrate.NewMover(hookedTopology{c.topo, h}, func(node sharding.Node) (hookedStore, error) {
		store, err := c.open(node)
		return hookedStore{store, node.ID, h}, err
	}, cfg)
	require.NoError(c.t, err)
	return m
}

func (c *cluster) document() topology.Document {
	doc, err := c.topo.Load(c.t.Context())
	require.NoError(c.t, err)
	return doc
}

func (c *cluster) layout() *sharding.Slots { return c.document().Layout.(*sharding.Slots) }

func (c *cluster) plan(ids ...string) *sharding.Plan {
	plan, err := c.layout().Rebalance(sharding.Nodes(ids...))
	require.NoError(c.t, err)
	return plan
}

func (c *cluster) put(key, value string) {
	require.NoError(c.t, c.client.Do(c.t.Context(), key, func(tx *migrate.MemoryTx) error { return tx.Put(key, value) }))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want[key] = value
}

func (c *cluster) delete(key string) {
	require.NoError(c.t, c.client.Do(c.t.Context(), key, func(tx *migrate.MemoryTx) error { return tx.Delete(key) }))
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.want, key)
}

// requireIntact checks that no move is under way, and that each row is on its
// owner, which is serving, and nowhere else.
func (c *cluster) requireIntact() {
	c.t.Helper()
	require.Empty(c.t, c.document().Moves)
	layout, got := c.layout(), map[string]string{}
	c.mu.Lock() // the follower may be opening a store
	defer c.mu.Unlock()
	for name, store := range c.stores {
		fences, err := store.Fences(c.t.Context(), layout)
		require.NoError(c.t, err)
		for slot, fence := range fences {
			scope := migrate.Scope{Keyspace: layout, Slots: []int{slot}}
			if layout.Owners(slot)[0] != name {
				require.Contains(c.t, []migrate.State{migrate.Unfenced, migrate.Gone}, fence.State)
				require.Empty(c.t, sortedKeys(c.t.Context(), store, scope))
				continue
			}
			require.Equal(c.t, migrate.Serving, fence.State)
			require.NoError(c.t, store.View(c.t.Context(), scope, func(tx *migrate.MemoryTx) error {
				maps.Insert(got, tx.All())
				return nil
			}))
		}
	}
	require.Equal(c.t, c.want, got)
}

func (c *cluster) requireAt(layout sharding.Rebalancer) {
	c.t.Helper()
	c.requireIntact()
	require.Equal(c.t, slices.Collect(layout.(*sharding.Slots).Ranges()), slices.Collect(c.layout().Ranges()))
}

func sortedKeys(ctx context.Context, store migrate.Store, scope migrate.Scope) (keys []string) {
	for page, err := range store.Keys(ctx, scope) {
		must(err)
		keys = append(keys, page...)
	}
	slices.Sort(keys)
	return keys
}

func keyIn(layout *sharding.Slots, slot int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("k", i); layout.Slot(key) == slot {
			return key
		}
	}
}

type hookedTopology struct {
	topology.Store
	hook hook
}

func (s hookedTopology) CompareAndSwap(ctx context.Context, next topology.Document) error {
	call := "swap"
	if len(next.Moves) > 0 {
		call += " " + string(next.Moves[0].Phase)
	}
	return s.hook(call, func() error { return s.Store.CompareAndSwap(ctx, next) })
}

type hookedStore struct {
	*migrate.Memory
	node string
	hook hook
}

func (s hookedStore) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return s.hook(s.node+" "+to.State.String(), func() error { return s.Memory.Advance(ctx, scope, to) })
}

func (s hookedStore) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	return s.hook(s.node+" import", func() error { return s.Memory.Import(ctx, scope, epoch, seq, batch) })
}

func (s hookedStore) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	return s.hook(s.node+" unmark", func() error { return s.Memory.Unmark(ctx, scope, epoch, marks) })
}

func (s hookedStore) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	return s.hook(s.node+" purge", func() error { return s.Memory.Purge(ctx, scope, epoch) })
}

// Export is named "scan" if it walks whole slots, and "lookup" if it reads keys.
func (s hookedStore) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	call := s.node + " scan"
	if len(scope.Keys) > 0 {
		call = s.node + " lookup"
	}
	return func(yield func(migrate.Batch, error) bool) {
		err := s.hook(call, func() error {
			s.Memory.Export(ctx, scope)(yield)
			return nil
		})
		if err != nil {
			yield(migrate.Batch{}, err)
		}
	}
}
