package otel_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	shardotel "github.com/sharding/sharding/adapters/otel"
	"github.com/sharding/sharding/balance"
)

func TestAPoolsEventsAndNodesAreRecorded(t *testing.T) {
	r := newRig(t)
	pool, err := balance.NewPool(sharding.Nodes("a", "b"), balance.PoolConfig{OnEvent: r.Pool, Failures: 1, Cooldown: time.Hour})
	require.NoError(t, err)
	r.background(func(ctx context.Context) error { return r.WatchPool(ctx, pool) })
	call, err := pool.Start(t.Context(), "k", func(node sharding.Node) error {
		if node.ID == "a" {
			return balance.Retry(context.DeadlineExceeded)
		}
		return nil
	})
	require.NoError(t, err)
	defer call.Release()

	r.await("sharding_pool_node_up", `sharding_node="a"`, 0)
	r.await("sharding_pool_node_up", `sharding_node="b"`, 1)
	r.await("sharding_pool_node_calls", `sharding_node="b"`, 1)
	for label, want := range map[string]float64{`"joined"`: 2, `"ejected"`: 1, `"retried"`: 1, `error_type="timeout"`: 2} {
		assert.Equal(t, want, r.scrape().sum("sharding_pool_events_total", label), label)
	}
	require.NoError(t, pool.Update(sharding.Nodes("b")))
	r.await("sharding_pool_node_up", `sharding_node="a"`, -1)
}

func ExampleObserver_Pool() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	observer, err := shardotel.New(shardotel.Config{})
	must(err)
	nodes := sharding.Nodes("a", "b")

	pool, err := balance.NewPool(nodes, balance.PoolConfig{OnEvent: observer.Pool})
	must(err)
	go func() { must(observer.WatchPool(ctx, pool)) }()
}
