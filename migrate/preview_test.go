package migrate_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// byParity has the keys 0 to 99, with the even ones on a and the odd ones on b.
func byParity(t *testing.T) (*migrate.Mover, *sharding.Slots, map[string]*migrate.Memory) {
	stores := map[string]*migrate.Memory{"a": migrate.NewMemory(), "b": migrate.NewMemory(), "c": migrate.NewMemory()}
	open := func(n sharding.Node) (*migrate.Memory, error) { return stores[n.ID], nil }
	layout, topo := modulo(t, 2, "a", "b"), topology.NewMemory()
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	require.NoError(t, err)
	require.NoError(t, mover.Init(t.Context(), layout))
	follower, err := topology.NewFollower(t.Context(), topo, topology.FollowerConfig[*migrate.Memory]{Open: open})
	require.NoError(t, err)
	defer follower.Close()
	for i := range 100 {
		key := strconv.Itoa(i)
		require.NoError(t, migrate.NewClient(follower).Do(t.Context(), key, func(tx *migrate.MemoryTx) error { return tx.Put(key, "v") }))
	}
	return mover, layout, stores
}

func modulo(t *testing.T, slots int, ids ...string) *sharding.Slots {
	rule, err := sharding.NewHashMod(sharding.Nodes(ids...), sharding.WithHash(sharding.Decimal))
	require.NoError(t, err)
	layout, err := rule.ToSlots(slots)
	require.NoError(t, err)
	return layout
}

func TestAPreviewSaysWhatARunWillLeave(t *testing.T) {
	pinned, err := sharding.NewPinned(modulo(t, 2, "a", "b")).Dedicate("42", sharding.Node{ID: "c"})
	require.NoError(t, err)
	for name, test := range map[string]struct {
		to    sharding.Rebalancer
		moved map[string]int64
	}{
		"nothing":    {modulo(t, 2, "a", "b"), map[string]int64{}},
		"a drain":    {modulo(t, 2, "a", "c"), map[string]int64{"bc": 50}},
		"a pin":      {pinned, map[string]int64{"ac": 1}},
		"more slots": {modulo(t, 10, "a", "c"), map[string]int64{"bc": 50}},
	} {
		t.Run(name, func(t *testing.T) {
			mover, from, _ := byParity(t)
			plan, err := sharding.Diff(from, test.to)
			require.NoError(t, err)
			preview, err := mover.Preview(t.Context(), plan)
			require.NoError(t, err)
			moved := map[string]int64{}
			for _, transfer := range preview.Transfers {
				moved[transfer.From+transfer.To] = transfer.Rows
			}
			assert.Equal(t, test.moved, moved)
			assert.Empty(t, preview.Problems)
			assert.EqualValues(t, 50, preview.Before["b"].Rows)

			require.NoError(t, mover.Run(t.Context(), plan))
			status, err := mover.Status(t.Context())
			require.NoError(t, err)
			after := map[string]migrate.Share{}
			for _, node := range status.Nodes {
				after[node.ID] = migrate.Share{Slots: node.Slots, Rows: node.Rows, Bytes: node.Bytes}
			}
			assert.Equal(t, after, preview.After)
		})
	}
}

func TestAPreviewOnlyWarnsOfNodesThatTakeNoPart(t *testing.T) {
	for emptied, warning := range map[string]bool{"a": true, "b": false} {
		mover, from, stores := byParity(t)
		*stores[emptied] = *migrate.NewMemory()
		plan := &sharding.Plan{From: from, To: modulo(t, 2, "a", "c")}
		preview, err := mover.Preview(t.Context(), plan)
		require.NoError(t, err)
		require.Len(t, preview.Problems, 1)
		assert.Equal(t, warning, preview.Problems[0].Warning)
		assert.Equal(t, warning, mover.Run(t.Context(), plan) == nil)
	}
}

type faultless struct{ *migrate.Memory }

func (faultless) Inspect(context.Context, migrate.Inspection) (migrate.Findings, error) {
	return migrate.Findings{}, nil
}

func TestCheckLayoutFindsRowsThatDisagreeWithTheRule(t *testing.T) {
	_, _, stores := byParity(t)
	for _, test := range []struct {
		order []string
		found []migrate.ProblemKind
	}{
		{[]string{"a", "b"}, nil},
		{[]string{"b", "a"}, []migrate.ProblemKind{migrate.KindMisplaced, migrate.KindMisplaced}},
		{[]string{"a", "down"}, []migrate.ProblemKind{migrate.KindUnreachable}},
	} {
		problems, err := migrate.CheckLayout(t.Context(), modulo(t, 2, test.order...), true, func(n sharding.Node) (migrate.Inspector, error) {
			if stores[n.ID] == nil {
				return nil, migrate.ErrUnreachable
			}
			return faultless{stores[n.ID]}, nil
		})
		require.NoError(t, err)
		var found []migrate.ProblemKind
		for _, p := range problems {
			found = append(found, p.Kind)
		}
		assert.Equal(t, test.found, found, test.order)
	}
}
