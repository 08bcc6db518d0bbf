package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func TestInitByManyInstances(t *testing.T) {
	c := emptyCluster(t)
	var group errgroup.Group
	for _, ids := range [][]string{{"a", "b"}, {"a", "b"}, {"a", "b", "c"}, {"b", "c"}} {
		m, layout := c.mover(migrate.Config{}, nil), newLayout(t, ids...)
		group.Go(func() error { return m.Init(t.Context(), layout) })
	}
	require.NoError(t, group.Wait())
	c.requireIntact()
}

func TestInitResumes(t *testing.T) {
	c, layout := emptyCluster(t), newLayout(t, "a", "b")
	crash := once("b serving", func(func() error) error { return migrate.ErrScheme })
	require.Error(t, c.mover(migrate.Config{}, crash).Init(t.Context(), layout))
	require.NoError(t, c.mover(migrate.Config{}, nil).Init(t.Context(), layout))
	c.requireAt(layout)
}

func TestInitAfterAMoveChangesNothing(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	m, plan := c.mover(migrate.Config{}, nil), c.plan("b", "c")
	require.NoError(t, m.Run(t.Context(), plan))
	version := c.document().Version
	require.NoError(t, m.Init(t.Context(), newLayout(t, "a", "b")))
	require.Equal(t, version, c.document().Version)
	c.requireAt(plan.To)

	wider, err := sharding.NewSlots(sharding.Nodes("a"))
	require.NoError(t, err)
	require.ErrorIs(t, m.Init(t.Context(), wider), migrate.ErrInvalid)
	require.ErrorIs(t, m.Init(t.Context(), nil), migrate.ErrInvalid)
}

func TestInitFencesAnExistingDocument(t *testing.T) {
	c, layout := emptyCluster(t), newLayout(t, "a", "b")
	for version := range uint64(3) {
		require.NoError(t, c.topo.CompareAndSwap(t.Context(), topology.Document{Version: version + 1, Layout: layout}))
	}
	require.NoError(t, c.mover(migrate.Config{}, nil).Init(t.Context(), layout))
	c.requireAt(layout)
}

func TestEmptiedStoreIsRefused(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	c.wipe("b")
	m := c.mover(migrate.Config{}, nil)
	for _, err := range []error{m.Init(t.Context(), c.layout()), m.Run(t.Context(), c.plan("a"))} {
		require.ErrorIs(t, err, migrate.ErrUnprepared)
		require.ErrorContains(t, err, `node "b"`)
	}
}

// The abort must neither let the empty source serve nor purge the only copy.
func TestSourceEmptiedDuringAMoveIsNotServed(t *testing.T) {
	c := newCluster(t, 100, "a")
	scope := migrate.Scope{Keyspace: c.layout(), Slots: []int{c.layout().Slot("key1")}}
	restart := once("a frozen", func(func() error) error {
		for slot := range testSlots {
			c.store("a").ForceFence(scope.Keyspace, slot, migrate.Fence{})
		}
		return migrate.ErrFenced
	})
	require.ErrorIs(t, c.mover(migrate.Config{}, restart).Run(t.Context(), c.plan("b")), migrate.ErrUnprepared)
	require.Contains(t, sortedKeys(t.Context(), c.store("b"), scope), "key1")

	// The runbook's way to write the data off.
	move := c.document().Moves[0]
	scope.Slots = move.Slots
	require.NoError(t, c.store("a").Advance(t.Context(), scope, migrate.Fence{Epoch: move.Epoch, State: migrate.Serving}))
	require.NoError(t, c.mover(migrate.Config{}, nil).Recover(t.Context()))
	c.requireIntact()
}

func TestLostTopologyIsRefused(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	plan := c.plan("a")
	c.topo = topology.NewMemory()
	m := c.mover(migrate.Config{}, nil)
	require.ErrorIs(t, m.Init(t.Context(), newLayout(t, "a", "b")), migrate.ErrUnprepared)
	require.ErrorIs(t, m.Run(t.Context(), plan), topology.ErrNotFound)
}

func TestTargetWithTheSourcesAddressIsRefused(t *testing.T) {
	c := newCluster(t, 100, "a")
	plan, err := c.layout().Rebalance([]sharding.Node{{ID: "a"}, {ID: "b", Addr: "a"}})
	require.NoError(t, err)
	require.ErrorIs(t, c.mover(migrate.Config{}, nil).Run(t.Context(), plan), migrate.ErrUnprepared)
	require.Equal(t, sharding.Nodes("a"), c.layout().Nodes())
	c.requireIntact()
}

// Slots sent to the wrong server would leave the node's data in two places.
func TestMistypedAddressOfAnOwnerIsRefused(t *testing.T) {
	for name, nodes := range map[string][]sharding.Node{
		"that gains slots":   {{ID: "a"}, {ID: "b", Addr: "typo"}},
		"that keeps its own": {{ID: "a"}, {ID: "b", Addr: "typo"}, {ID: "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 100, "a", "b", "c")
			plan, err := c.layout().Rebalance(nodes)
			require.NoError(t, err)
			err = c.mover(migrate.Config{}, nil).Run(t.Context(), plan)
			require.ErrorIs(t, err, migrate.ErrUnprepared)
			require.ErrorContains(t, err, `node "b"`)
			c.requireAt(plan.From)
		})
	}
}

// Its fences would refuse both the move and the abort, for good.
func TestTargetFromAnotherClusterIsRefused(t *testing.T) {
	c := newCluster(t, 100, "a")
	scope := migrate.Scope{Keyspace: c.layout(), Slots: []int{7}}
	require.NoError(t, c.store("b").Advance(t.Context(), scope, migrate.Fence{Epoch: 900, State: migrate.Gone}))
	err := c.mover(migrate.Config{}, nil).Run(t.Context(), c.plan("b"))
	c.requireIntact()
	require.ErrorIs(t, err, migrate.ErrUnprepared)
	require.ErrorContains(t, err, "gone@900")
}

func TestTargetsOwnRowsAreNotPurged(t *testing.T) {
	c := newCluster(t, 0, "a")
	c.bypass("b", func(tx *migrate.MemoryTx) error { return tx.Put("key1", "precious") })
	err := c.mover(migrate.Config{}, nil).Run(t.Context(), c.plan("b"))
	require.ErrorIs(t, err, migrate.ErrUnprepared)
	require.ErrorContains(t, err, `"key1"`)
	require.Equal(t, []string{"key1"}, sortedKeys(t.Context(), c.store("b"), migrate.Scope{Keyspace: c.layout(), Slots: []int{c.layout().Slot("key1")}}))
}

// bypass changes the slot of key1 on a node, whatever its fence, and marks nothing.
func (c *cluster) bypass(node string, fn func(*migrate.MemoryTx) error) {
	layout, store := c.layout(), c.store(node)
	slot := layout.Slot("key1")
	defer store.ForceFence(layout, slot, store.ForceFence(layout, slot, migrate.Fence{State: migrate.Serving}))
	require.NoError(c.t, store.Do(c.t.Context(), migrate.Call{Keyspace: layout, Slot: slot, Key: "key1"}, fn))
}

func TestAPasswordInAnAddressIsNeverSaved(t *testing.T) {
	c, withPassword := newCluster(t, 10, "a"), sharding.Node{ID: "b", Addr: "app:hunter2@db2/shop"}
	plan, err := c.layout().Rebalance(append(c.layout().Nodes(), withPassword))
	require.NoError(t, err)
	version := c.document().Version
	_, readdressErr := topology.Update(t.Context(), c.topo, func(doc topology.Document) (topology.Document, error) {
		return doc.Readdress("a", withPassword.Addr)
	})
	for _, err := range []error{
		readdressErr,
		c.mover(migrate.Config{}, nil).Run(t.Context(), plan),
		emptyCluster(t).mover(migrate.Config{}, nil).InitLayout(t.Context(), plan.To),
	} {
		require.ErrorContains(t, err, "has a password")
		require.NotContains(t, err.Error(), "hunter2")
	}
	require.Equal(t, version, c.document().Version)

	// One that is there already does not stop the cluster from changing.
	doc, err := c.document().Readdress("a", withPassword.Addr)
	require.NoError(t, err)
	doc.Version++
	require.NoError(t, c.topo.CompareAndSwap(t.Context(), doc))
	_, err = topology.Update(t.Context(), c.topo, func(doc topology.Document) (topology.Document, error) { return doc, nil })
	require.NoError(t, err)
}
