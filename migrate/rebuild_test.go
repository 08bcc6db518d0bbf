//go:build go1.25

package migrate_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func (f *fleet) rebuild(from topology.Document, ids ...string) (conflicts []migrate.Conflict, err error) {
	err = f.mover(migrate.Config{}, nil).Rebuild(f.t.Context(), from, sharding.Nodes(ids...), func(found []migrate.Conflict) error {
		conflicts = found
		return nil
	})
	if err == nil {
		f.client = f.connect(f.topo)
	}
	return conflicts, err
}

func TestRebuildNamesMissingAndDoubledSlots(t *testing.T) {
	quarter := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	for restored, want := range map[string]migrate.Conflict{
		"a": {Slots: quarter, Owner: "b", Others: []string{"a"}},
		"b": {Slots: quarter, Missing: true, Owner: "b", Others: []string{}},
	} {
		inBubble(t, restored+" is from before the move", func(t *testing.T) {
			f := newFleet(t, 200, "a", "b")
			backup := f.store(restored).Clone()
			require.NoError(t, f.mover(migrate.Config{}, nil).Run(t.Context(), f.giving("b")))
			f.restore(restored, backup)

			doc := f.document()
			require.ErrorIs(t, f.mover(migrate.Config{}, nil).Rebuild(t.Context(), doc, doc.Layout.Nodes(), func([]migrate.Conflict) error { return errBroken }), errBroken)
			require.Equal(t, doc.Version, f.document().Version)

			require.Equal(t, []migrate.Conflict{want}, got(f.rebuild(doc, "a", "b")))
			maps.DeleteFunc(f.want, func(key, _ string) bool { return want.Missing && f.layout().Slot(key) < len(quarter) })
			f.requireIntact()
			require.Empty(t, got(f.rebuild(f.document(), "a", "b")))
			_, _, err := f.mover(migrate.Config{}, nil).SavedPlan(t.Context())
			require.ErrorIs(t, err, migrate.ErrNoPlan)
		})
	}
}

func TestRebuildOfALostTopology(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 200, "a")
		first := topology.Document{Layout: f.layout()}
		f.become(f.plan("b", "c").To)
		last := f.document()
		f.topo = topology.NewMemory()
		require.Empty(t, got(f.rebuild(first, "b", "c")))
		f.requireAt(last.Layout)
		require.Greater(t, f.document().Version, last.Version, "or running instances would ignore it")

		f.stores["twin"] = f.store("b")
		_, err := f.rebuild(first, "b", "c", "twin")
		require.ErrorContains(t, err, "the very same fences")
		_, err = f.rebuild(first, "empty")
		require.ErrorContains(t, err, "no node has any fences")
		f.become(got(f.layout().Multiply(2)))
		_, err = f.rebuild(first, "b", "c")
		require.ErrorContains(t, err, "start from a later topology")
	})
}

// Each node is restored to a moment of its own, during moves and cuts.
func TestRebuildLosesOnlyWhatItReports(t *testing.T) {
	random, ids := seeded.Rand(t), []string{"a", "b", "c"}
	synctest.Test(t, func(t *testing.T) {
		f := fleetOn(t, newLayout(t, "a", "b"))
		var mu sync.Mutex
		backups := map[string][]*migrate.Memory{}
		backUp := func(_ string, next func() error) error {
			mu.Lock()
			for _, id := range ids {
				backups[id] = append(backups[id], f.store(id).Clone())
			}
			mu.Unlock()
			return next()
		}
		for _, next := range []func() sharding.Rebalancer{
			func() sharding.Rebalancer { return f.plan(ids...).To },
			func() sharding.Rebalancer { return got(f.layout().Multiply(2)) },
			func() sharding.Rebalancer { return got(sharding.NewPinned(f.layout()).Pin("7", "c")) },
			func() sharding.Rebalancer { return got(f.document().Layout.Rebalance(sharding.Nodes("b", "c"))).To },
		} {
			require.NoError(t, f.mover(migrate.Config{}, backUp).Run(t.Context(), got(sharding.Diff(f.document().Layout, next()))))
		}
		last, all := f.document(), f.want
		table := got(last.Table())
		for range 60 {
			f.topo, f.want = topology.NewMemory(), map[string]string{}
			for _, id := range ids {
				f.stores[id] = backups[id][random.IntN(len(backups[id]))].Clone()
			}
			conflicts := got(f.rebuild(last, ids...))
			for key := range all {
				var found bool
				require.NoError(t, f.client.Do(t.Context(), key, func(tx *migrate.MemoryTx) (err error) {
					_, found, err = tx.Get(key)
					return err
				}))
				missing := slices.ContainsFunc(conflicts, func(c migrate.Conflict) bool { return c.Missing && slices.Contains(c.Slots, table.Slot(key)) })
				if require.True(t, found || missing, "key %s of slot %d: %v", key, table.Slot(key), conflicts); found {
					f.want[key] = all[key]
				}
			}
			f.requireRows()
			f.become(got(f.document().Layout.Rebalance(sharding.Nodes("a", "b", "c", "d"))).To)
			f.wipe("d")
		}
	})
}

func TestHoldFailsIfAnotherTookOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 10, "a")
		mover := f.mover(migrate.Config{}, nil)
		require.NoError(t, mover.Hold(t.Context(), func(ctx context.Context, _ topology.Document) error {
			require.ErrorIs(t, mover.Run(ctx, f.plan("a", "b")), migrate.ErrBusy)
			return nil
		}))
		require.ErrorIs(t, mover.Hold(t.Context(), func(ctx context.Context, _ topology.Document) error {
			_, version, err := f.topo.Note(ctx, "mover")
			require.NoError(t, err)
			return f.topo.SwapNote(ctx, "mover", version, []byte(`{"id":"a migration","ended":true}`))
		}), migrate.ErrAborted)
	})
}
