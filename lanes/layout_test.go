package lanes_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/lanes"
)

// byLane returns the items that each lane gets, by making them all one batch.
func byLane(t *testing.T, cfg lanes.Config, items []item) (batches [][]item) {
	t.Helper()
	cfg.BatchSize, cfg.Delay = len(items), time.Hour
	var mu sync.Mutex
	pool := start(t, cfg, func(_ context.Context, batch []item) error {
		mu.Lock()
		defer mu.Unlock()
		batches = append(batches, append([]item(nil), batch...))
		return nil
	})
	submit(t, pool, items...)
	require.NoError(t, pool.Close())
	return batches
}

func TestEachNodesKeysFillAllItsLanes(t *testing.T) {
	must := func(layout sharding.Partitioner, err error) sharding.Partitioner {
		require.NoError(t, err)
		return layout
	}
	nodes := sharding.Nodes("a", "b", "c", "d", "e", "f", "g", "h")
	items := make([]item, 64_000)
	for i := range items {
		items[i].key = "user:" + strconv.Itoa(i)
	}
	for name, layout := range map[string]sharding.Partitioner{
		"HashMod":       must(sharding.NewHashMod(nodes)),
		"Jump":          must(sharding.NewJump(nodes)),
		"Rendezvous":    must(sharding.NewRendezvous(nodes)),
		"Ring":          must(sharding.NewRing(nodes)),
		"Slots":         must(sharding.NewSlots(nodes)),
		"Slots, XXHash": must(sharding.NewSlots(nodes, sharding.WithSlotCount(64))),
	} {
		t.Run(name, func(t *testing.T) {
			owned := map[string]int{}
			for _, it := range items {
				owned[layout.Locate(it.key)]++
			}
			batches := byLane(t, lanes.Config{Lanes: 8, Layout: layout}, items)
			require.Len(t, batches, 8*len(nodes))
			for _, batch := range batches {
				owner := layout.Locate(batch[0].key)
				assert.InEpsilon(t, owned[owner]/8, len(batch), 0.15)
				assert.False(t, slices.ContainsFunc(batch, func(it item) bool { return layout.Locate(it.key) != owner }),
					"a batch is for one node")
			}
		})
	}
}

// A brokenLayout gives every key to a node that it does not list.
type brokenLayout []sharding.Node

func (b brokenLayout) Nodes() []sharding.Node { return b }
func (brokenLayout) Locate(string) string     { return "ghost" }

func TestBadLayoutIsAnError(t *testing.T) {
	for want, cfg := range map[string]lanes.Config{
		"no nodes":       {Layout: brokenLayout{}},
		"nil pointer":    {Layout: (*sharding.Ring)(nil)},
		"limit of 32768": {Layout: brokenLayout(sharding.Nodes("a", "b")), Lanes: 40_000},
	} {
		_, err := lanes.New(t.Context(), cfg, keyOf, discard)
		assert.ErrorIs(t, err, lanes.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}

	pool := start(t, lanes.Config{Layout: brokenLayout(sharding.Nodes("a"))}, discard)
	assert.ErrorContains(t, pool.Submit(t.Context(), item{}), `"ghost"`)
	assert.ErrorIs(t, pool.Close(), sharding.ErrUnknownNode)
	assert.ErrorIs(t, pool.Close(), lanes.ErrInvalid)
}
