package redis_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

const counters = 200

func counter(i int) string { return fmt.Sprintf("{t%03d}:n", i%counters) }

// becomes leads the cluster to a layout under writes, and checks that each is on its owner alone.
func (c *cluster) becomes(to sharding.Rebalancer, err error) {
	t, ctx := c.t, c.t.Context()
	t.Helper()
	require.NoError(t, err)
	plan, err := sharding.Diff(c.layout(), to)
	require.NoError(t, err)
	sum := func() (sum int) {
		for i := range counters {
			n, _ := c.nodes[c.layout().Locate(counter(i))].raw.Get(ctx, counter(i)).Int()
			sum += n
		}
		return sum
	}
	client := c.client()
	write := func(i int) error {
		return client.Do(ctx, counter(i), func(tx redis.Tx) error { return tx.Incr(ctx, counter(i)).Err() })
	}
	for i := range counters {
		require.NoError(t, write(i))
	}
	before := sum()

	writes := whileWriting(t, write, func() { require.NoError(t, c.mover(migrate.Config{}).Run(ctx, plan)) })

	assert.Equal(t, before+writes, sum())
	counts, err := migrate.Scatter(ctx, client, func(_ context.Context, tx redis.Tx, _ []int) ([]string, error) { return scanAll(t, tx), nil })
	require.NoError(t, err)
	assert.Len(t, slices.Concat(counts...), counters)
	c.requireSound()
}

func TestTenantGetsANodeOfItsOwnAndGivesItBack(t *testing.T) {
	t.Parallel()
	b := newNode(t)
	c := newCluster(t, layout, newNode(t), b)

	c.becomes(sharding.NewPinned(layout).Dedicate("t007", sharding.Node{ID: "b"}))
	assert.Equal(t, []any{counter(7)}, b.must("keys", "{*"))

	c.becomes(layout, nil)
	assert.Empty(t, b.must("keys", "{*"))
}

func TestSlotsMultiplyAndSpread(t *testing.T) {
	t.Parallel()
	few, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithHash(sharding.XXHash), sharding.WithSlotCount(101))
	require.NoError(t, err)
	a, b := newNode(t), newNode(t)
	c := newCluster(t, few, a, b)
	many, err := few.Multiply(1000)
	require.NoError(t, err)
	spread, err := many.Rebalance(sharding.Nodes("a", "b"))
	require.NoError(t, err)

	c.becomes(spread.To, nil)

	assert.InDelta(t, counters/2, len(b.must("keys", "{*").([]any)), 30)
	err = a.Do(t.Context(), migrate.Call{Keyspace: few, Slot: few.Slot("k"), Key: "k"}, func(tx redis.Tx) error { return tx.Incr(t.Context(), "k").Err() })
	assert.ErrorIs(t, err, migrate.ErrFenced, "a router that slept through the cut")
}

func TestRangeSplitsAndMerges(t *testing.T) {
	t.Parallel()
	one, err := sharding.NewKeyRange(sharding.Nodes("a"), nil)
	require.NoError(t, err)
	b := newNode(t)
	c := newCluster(t, one, newNode(t), b)

	c.becomes(sharding.NewKeyRange(sharding.Nodes("a", "b"), []string{counter(150)}))
	assert.Len(t, b.must("keys", "{*"), 50)

	c.becomes(one, nil)
}
