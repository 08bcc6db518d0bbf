package redis_test

import (
	"context"
	"sync/atomic"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

var layout = func() *sharding.Slots {
	slots, err := sharding.NewSlots(sharding.Nodes("a"))
	if err != nil {
		panic(err)
	}
	return slots
}()

// A node is a server, a store on it, and a plain client that goes round the guard.
type node struct {
	*redis.Store
	t      *testing.T
	server *testserver.Server
	raw    *goredis.Client
	trips  *tripCounter
}

func newNode(t *testing.T, serverArgs ...string) *node {
	t.Helper()
	n := &node{t: t, server: testserver.Redis(t, serverArgs...), trips: &tripCounter{}}
	n.Store = openStore(t, &goredis.Options{Addr: n.server.Addr}, n.trips)
	n.raw = goredis.NewClient(&goredis.Options{Addr: n.server.Addr, Protocol: 2})
	t.Cleanup(func() { require.NoError(t, n.raw.Close()) })
	return n
}

// fencedNode has every slot in the state, at epoch 2.
func fencedNode(t *testing.T, state migrate.State, serverArgs ...string) *node {
	t.Helper()
	n := newNode(t, serverArgs...)
	n.advance(2, state)
	return n
}

func openStore(t *testing.T, options *goredis.Options, hooks ...goredis.Hook) *redis.Store {
	t.Helper()
	store, err := redis.NewStore(t.Context(), options, redis.Config{SkipDurabilityCheck: true, SkipACLCheck: true, Hooks: hooks})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func everything(keys ...string) migrate.Scope {
	slots := make([]int, layout.Len())
	for slot := range slots {
		slots[slot] = slot
	}
	return migrate.Scope{Keyspace: layout, Slots: slots, Keys: keys}
}

func callFor(key string) migrate.Call {
	return migrate.Call{Keyspace: layout, Slot: layout.Slot(key), Key: key}
}

func (n *node) advance(epoch uint64, state migrate.State) {
	n.t.Helper()
	require.NoError(n.t, n.Advance(n.t.Context(), everything(), migrate.Fence{Epoch: epoch, State: state}))
}

func (n *node) do(key string, fn func(redis.Tx) error) error {
	return n.Do(n.t.Context(), callFor(key), fn)
}

// send guards one command with the slot of key.
func (n *node) send(key string, args ...any) (reply any, err error) {
	err = n.do(key, func(tx redis.Tx) error {
		reply, err = tx.Do(n.t.Context(), args...).Result()
		return err
	})
	return reply, err
}

func (n *node) must(args ...any) any {
	n.t.Helper()
	reply, err := n.raw.Do(n.t.Context(), args...).Result()
	require.NoError(n.t, err)
	return reply
}

func (n *node) marked() []string {
	n.t.Helper()
	marks, err := n.Marks(n.t.Context(), everything(), 2, 100)
	require.NoError(n.t, err)
	var keys []string
	for _, mark := range marks {
		keys = append(keys, mark.Key)
	}
	return keys
}

// A tripCounter counts round trips.
type tripCounter struct{ atomic.Int64 }

func (c *tripCounter) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (c *tripCounter) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []goredis.Cmder) error {
		c.Add(1)
		return next(ctx, cmds)
	}
}
