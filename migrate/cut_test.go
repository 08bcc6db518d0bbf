//go:build go1.25

package migrate_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

func got[T any](value T, err error) T {
	must(err)
	return value
}

func fleetOn(t *testing.T, layout sharding.Rebalancer) *fleet {
	f := &fleet{cluster: emptyCluster(t)}
	require.NoError(t, f.mover(migrate.Config{}, nil).InitLayout(t.Context(), layout))
	f.client = f.connect(f.topo)
	for i := range 300 {
		f.put(fmt.Sprint(i), "first")
	}
	return f
}

// become runs the plan to a layout, with a write before each of the mover's calls that none would wait for.
func (f *fleet) become(to sharding.Rebalancer) {
	f.t.Helper()
	writes := 0
	write := func(call string, next func() error) error {
		if call == "swap" {
			writes++
			f.put(fmt.Sprint(writes%300), fmt.Sprint("write ", writes))
		}
		return next()
	}
	require.NoError(f.t, f.mover(migrate.Config{}, write).Run(f.t.Context(), got(sharding.Diff(f.document().Layout, to))))
	require.IsType(f.t, to, f.document().Layout)
	require.Equal(f.t, to.Fingerprint(), f.document().Layout.Fingerprint())
	f.requireRows()
}

func TestTenantGetsItsOwnNodeAndKeepsIt(t *testing.T) {
	f := fleetOn(t, newLayout(t, "a", "b"))
	sleeper := f.connect(unwatched{f.topo})
	for i := range 50 {
		f.put(fmt.Sprint("{big}", i), "row")
	}
	f.become(got(sharding.NewPinned(f.layout()).Dedicate("big", sharding.Node{ID: "own"})))
	f.become(got(f.document().Layout.Rebalance(sharding.Nodes("a", "b", "c", "own"))).To)
	require.Len(t, f.store("own").Held(), 50)

	pinned := f.document().Layout.(*sharding.Pinned)
	f.become(got(pinned.WithBase(got(pinned.Base().(*sharding.Slots).Multiply(3)))))
	f.become(f.document().Layout.(*sharding.Pinned).Base())
	require.Empty(t, f.store("own").Held())

	f.client = sleeper // through three cuts
	f.put("{big}0", "awake")
	f.become(got(f.document().Layout.Rebalance(sharding.Nodes("own", "c"))).To) // own has missed none, and a and b will
	f.become(got(f.layout().Multiply(2)))
	f.become(got(f.document().Layout.Rebalance(sharding.Nodes("a", "c"))).To)
}

func TestSlotCountChangesToAnyOther(t *testing.T) {
	modulo := func(n int, ids ...string) *sharding.Slots {
		return got(sharding.NewSlots(sharding.Nodes(ids...), sharding.WithHash(sharding.Decimal), sharding.WithSlotCount(n)))
	}
	f := fleetOn(t, modulo(11, "a", "b"))
	f.become(modulo(100, "a", "b", "c"))
	require.NoError(t, f.mover(migrate.Config{}, nil).Init(t.Context(), modulo(11, "a", "b")), "an instance with the first layout still starts")
	require.ErrorIs(t, f.client.Do(t.Context(), "seven", nothing), sharding.ErrInvalidKey)
}

func TestRangesSplitMergeAndSpread(t *testing.T) {
	ranges := got(sharding.NewKeyRange(sharding.Nodes("a"), nil))
	f := fleetOn(t, ranges)
	ranges = got(got(ranges.Split("15")).Split("25"))
	f.become(got(ranges.Rebalance(sharding.Nodes("a", "b", "c"))).To)
	f.become(got(f.document().Layout.(*sharding.KeyRange).Merge("15")))
	f.become(got(sharding.NewPinned(f.document().Layout).Pin("7", "a")))
}

func TestPlanFromBeforeACutIsStale(t *testing.T) {
	f := fleetOn(t, newLayout(t, "a", "b"))
	stale := f.plan("a", "b", "c")
	f.become(got(sharding.NewPinned(f.layout()).Pin("7", "a")))
	require.ErrorIs(t, f.mover(migrate.Config{}, nil).Run(t.Context(), stale), migrate.ErrStalePlan, "or it would unpin the key")
}

func TestDeadMoversCutHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fleetOn(t, newLayout(t, "a", "b"))
		to := got(f.layout().Multiply(4))
		onlyA := func(call string, next func() error) error {
			if call == "b cut" {
				return errBroken
			}
			return next()
		}
		require.ErrorIs(t, f.mover(migrate.Config{}, onlyA).Run(t.Context(), got(sharding.Diff(f.layout(), to))), errBroken)

		start := time.Now()
		for key := range maps.Clone(f.want) {
			f.put(key, "during the cut")
		}
		require.Len(t, slices.Concat(got(migrate.Scatter(t.Context(), f.client, listKeys))...), len(f.want))
		require.Zero(t, time.Since(start))
		require.Equal(t, []string{"stuck  0"}, f.check(nil))

		require.NoError(t, f.mover(migrate.Config{}, nil).Resume(t.Context()))
		f.requireRows()
	})
}

// A silentCutter never answers a cut.
type silentCutter struct{ *migrate.Memory }

func (silentCutter) Recut(ctx context.Context, _ migrate.Cut) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestACutFollowsAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fleetOn(t, newLayout(t, "a", "b"))
		m := got(migrate.NewMover(f.topo, func(node sharding.Node) (migrate.Store, error) {
			if node.ID == "b" && node.Addr == "" {
				return silentCutter{f.store("b")}, nil
			}
			return f.store(node.ID), nil
		}, migrate.Config{}))
		start := time.Now()
		time.AfterFunc(time.Second, func() { f.readdress("b", "b") })
		require.NoError(t, m.Run(t.Context(), got(sharding.Diff(f.layout(), got(f.layout().Multiply(2))))))
		require.Less(t, time.Since(start), 10*time.Second)
		f.requireRows()
	})
}
