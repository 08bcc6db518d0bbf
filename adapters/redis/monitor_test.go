package redis_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

// lateSteps come after the first copy has been read.
var lateSteps = []migrate.Step{migrate.StepVerifying, migrate.StepCatchingUp, migrate.StepFreezing}

func TestUnguardedWriteAbortsTheMoveAndIsKept(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	c := newCluster(t, layout, a, b)
	for _, step := range lateSteps {
		for _, write := range [][]any{{"set", "k1", "new"}, {"eval", "return redis.call('set', 'k1', 'new')", 0}} {
			a.fillStrings(10)

			err := c.run(at(step, func() { a.must(write...) }), "b")

			require.ErrorIs(t, err, migrate.ErrMismatch, step)
			assert.ErrorContains(t, err, `key "k1" was written by a client that bypasses the guard`)
			assert.Equal(t, "new", a.must("get", "k1"))
			require.NoError(t, c.run(migrate.Config{}, "a"))
		}
	}
	require.NoError(t, c.run(migrate.Config{}, "b"))
	assert.Eventually(t, func() bool { return !strings.Contains(a.raw.ClientList(t.Context()).Val(), "sub=1") }, patience, tick)
}

func TestChangesThatMayBeInnocentAreCarriedOver(t *testing.T) {
	t.Parallel()
	for _, step := range lateSteps {
		a, b := newNode(t), newNode(t)
		a.fillStrings(10)
		a.grow("hset", "large", 100)
		a.must("pfadd", "visitors", "ada")
		c := newCluster(t, layout, a, b)

		require.NoError(t, c.run(at(step, func() {
			a.must("del", "k1")
			a.must("pfadd", "visitors", "bob")
			_, err := a.send("large", "hset", "large", "guarded", "yes")
			require.NoError(t, err)
			a.must("hset", "large", "unguarded", "yes")
		}), "b"))

		assert.Zero(t, b.holds("k1"))
		assert.EqualValues(t, 2, b.must("pfcount", "visitors"))
		assert.Equal(t, []any{"yes", "yes"}, b.must("hmget", "large", "guarded", "unguarded"))
	}
}

func TestUnguardedWritesToSlotsThatStayStopNothing(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	keys := a.fillStrings(10)
	c := newCluster(t, layout, a, newNode(t))
	to := c.plan("a", "b").To
	require.NoError(t, c.run(at(migrate.StepCatchingUp, func() {
		for _, key := range keys {
			if to.Locate(key) == "a" {
				a.must("set", key, "new")
			}
		}
	}), "a", "b"))
	c.requireSound()
}

func TestMoveBetweenDatabasesOfOneServerCarriesUnguardedWritesOver(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	a.fillStrings(1002)
	b, second := *a, &goredis.Options{Addr: a.server.Addr, DB: 1}
	b.Store = openStore(t, second)
	c := newCluster(t, layout, a, &b)

	require.NoError(t, c.run(at(migrate.StepCatchingUp, func() { a.must("set", "k1", "new") }), "b"))

	value, err := b.send("k1", "get", "k1")
	require.NoError(t, err)
	assert.Equal(t, "new", value)
}

func TestWriteWhileTheMonitorIsCutOffIsFound(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	a.fillStrings(10)
	c := newCluster(t, layout, a, newNode(t))
	for _, step := range lateSteps {
		require.Error(t, c.run(at(step, func() {
			a.must("client", "kill", "type", "pubsub")
			a.must("set", "k1", string(step))
		}), "b"), step)
		assert.Equal(t, string(step), a.must("get", "k1"))
		require.NoError(t, c.run(migrate.Config{}, "a"))
	}
	require.NoError(t, c.run(at(migrate.StepVerifying, func() { a.must("client", "kill", "type", "pubsub") }), "b"))
}

func TestMoverThatCannotListenRefusesOnlyWritersThatGoOn(t *testing.T) {
	t.Parallel()
	for _, lack := range []string{"-client|tracking", "resetchannels"} {
		t.Run(lack, func(t *testing.T) {
			t.Parallel()
			a := newNode(t)
			c := newCluster(t, layout, a.as("mover", "~*", "&*", "+@all", lack), newNode(t))
			stop := keepWriting(a.raw)
			require.ErrorContains(t, c.run(migrate.Config{}, "b"), "sent SET")
			stop()

			assert.Contains(t, c.check("b")[0].Cure, "+client|tracking")
			require.NoError(t, c.run(migrate.Config{}, "b"))
		})
	}
}

// keepWriting sets new keys until it is stopped.
func keepWriting(client *goredis.Client) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	client.Set(ctx, "first", "v", 0)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; ctx.Err() == nil; i++ {
			client.Set(context.Background(), fmt.Sprint("other", i%10_000), "v", 0)
		}
	}()
	return func() { cancel(); <-done }
}

func TestBusyOtherDatabaseAddsNothingToAMove(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	keys := a.fillStrings(2000)
	c := newCluster(t, layout, a, newNode(t))
	cache := goredis.NewClient(&goredis.Options{Addr: a.server.Addr, DB: 1})
	t.Cleanup(func() { require.NoError(t, cache.Close()) })
	defer keepWriting(cache)()

	var sent int64
	require.NoError(t, c.run(migrate.Config{Progress: func(p migrate.Progress) { sent = p.Rows }}, "b"))
	assert.EqualValues(t, len(keys), sent)
}

func TestLastExpiringFieldIsNoUnguardedWrite(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	if !a.has("hpexpire") {
		t.Skip("this server's hash fields cannot expire")
	}
	a.must("hset", "session", "user", "ada", "code", "1234")
	c := newCluster(t, layout, a, newNode(t))
	a.must("hpexpire", "session", 1500, "fields", 1, "code")
	require.NoError(t, c.run(at(migrate.StepCatchingUp, func() {
		require.Eventually(t, func() bool { return a.raw.HLen(t.Context(), "session").Val() == 1 }, patience, tick)
	}), "b"))
}
