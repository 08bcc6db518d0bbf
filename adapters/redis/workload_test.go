package redis_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

// whileWriting calls write with 0, 1 and so on until job ends, and returns how often.
func whileWriting(t *testing.T, write func(i int) error, job func()) (writes int) {
	t.Helper()
	running, stop := context.WithCancel(t.Context())
	defer stop()
	var writer errgroup.Group
	writer.Go(func() error {
		for tick := time.Tick(2 * time.Millisecond); running.Err() == nil; <-tick {
			if err := write(writes); err != nil {
				return err
			}
			writes++
		}
		return nil
	})
	job()
	stop()
	require.NoError(t, writer.Wait())
	return writes
}

func TestLargeHashMovesUnderWritesAndIsSentOnce(t *testing.T) {
	t.Parallel()
	const fields = 100_000
	a, b, ctx := newNode(t), newNode(t), t.Context()
	a.grow("hset", "k", fields)
	once := 0
	for _, batch := range a.export() {
		once += len(batch.Data)
	}
	c := newCluster(t, layout, a, b)
	client := c.client()
	var sent int64

	writes := whileWriting(t, func(i int) error {
		return client.Do(ctx, "k", func(tx redis.Tx) error { return tx.HSet(ctx, "k", fmt.Sprint("new", i), i).Err() })
	}, func() {
		require.NoError(t, c.run(migrate.Config{Progress: func(p migrate.Progress) { sent = p.Bytes }}, "b"))
	})

	assert.EqualValues(t, fields+writes, b.must("hlen", "k"))
	assert.Less(t, sent, int64(once*3/2))
	assert.Zero(t, a.holds("k"))
}

func TestScriptUsesKeysOfItsHashTagThatItDoesNotDeclare(t *testing.T) {
	t.Parallel()
	const take = `local id = redis.call('lpop', KEYS[1])
		redis.call('set', '{mail}:taken:' .. id, 1)
		return redis.call('get', '{mail}:job:' .. id)`
	a, b := newNode(t), newNode(t)
	a.must("rpush", "{mail}:waiting", "j1")
	a.must("set", "{mail}:job:j1", "hello")

	require.NoError(t, newCluster(t, layout, a, b).run(at(migrate.StepCatchingUp, func() {
		job, err := a.send("mail", "eval", take, 1, "{mail}:waiting")
		assert.NoError(t, err)
		assert.Equal(t, "hello", job)
	}), "b"))

	assert.Equal(t, 1, b.holds("{mail}:taken:j1", "{mail}:waiting"))
	for _, key := range []string{"{other}:job", "{}{mail}", "__sharding__:{mail}"} {
		_, err := b.send("mail", "eval", "return redis.call('set', ARGV[1], 1)", 0, key)
		assert.ErrorContains(t, err, "not in KEYS", key)
	}
}

func TestUndeclaredKeysAreMarked(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking)
	_, err := n.send("k", "eval", "redis.call('get', '{k}read') return redis.call('set', '{k}written', 1)", 0)
	require.NoError(t, err)
	assert.Equal(t, []string{"{k}written"}, n.marked())
}

func TestTagsMeanNothingToAScriptUnlessTheLayoutHasThem(t *testing.T) {
	t.Parallel()
	plain, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithHash(sharding.XXHash))
	require.NoError(t, err)
	ctx := t.Context()
	err = newCluster(t, plain, newNode(t)).client().Do(ctx, "{k}a", func(tx redis.Tx) error {
		return tx.Eval(ctx, "return redis.call('set', '{k}b', 1)", []string{"{k}a"}).Err()
	})
	assert.ErrorContains(t, err, "not in KEYS")
}

func TestHashMovesWhileItsFieldsExpire(t *testing.T) {
	t.Parallel()
	for _, compareKeys := range []bool{false, true} {
		a, b := newNode(t), newNode(t)
		if !a.has("hpexpireat") {
			t.Skip("this server's hash fields cannot expire")
		}
		now := time.Now().UnixMilli()
		soon, late := now+time.Hour.Milliseconds(), now+24*time.Hour.Milliseconds()
		a.grow("hset", "k", 5000)
		a.must("eval", "for i = 4, 5000 do redis.call('hpexpireat', KEYS[1], ARGV[1] + i, 'fields', 1, i) end return 0", 1, "k", now)
		a.must("hpexpireat", "k", soon, "fields", 1, 2)
		a.must("hpexpireat", "k", late, "fields", 1, 3)
		cfg := at(migrate.StepCatchingUp, func() {
			_, err := a.send("k", "hset", "k", 4, "lasting")
			assert.NoError(t, err)
		})
		cfg.CompareKeys = compareKeys

		require.NoError(t, newCluster(t, layout, a, b).run(cfg, "b"))

		assert.Equal(t, []any{int64(-1), soon, late, int64(-1)}, b.must("hpexpiretime", "k", "fields", 4, 1, 2, 3, 4))
		_, before := b.totals()
		b.must("hpexpireat", "k", late+1, "fields", 1, 3)
		_, after := b.totals()
		assert.NotEqual(t, before, after, "a field's expiry is verified")
	}
}

func TestCommandThatTheServerListsInUpperCase(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	if !a.has("vadd") {
		t.Skip("this server has no vector sets")
	}
	add := func(name string) {
		_, err := a.send("k", "vadd", "k", "values", 2, 1, 2, name)
		assert.NoError(t, err)
	}
	c := newCluster(t, layout, a, b)
	add("before")
	require.NoError(t, c.run(at(migrate.StepCatchingUp, func() { add("during") }), "b"))
	count, err := b.send("k", "VCARD", "k")
	require.NoError(t, err)
	assert.EqualValues(t, 2, count)
}

func TestPurgeIsPacedInGentleSteps(t *testing.T) {
	t.Parallel()
	n, scope := fencedNode(t, migrate.Gone), everything()
	n.fillStrings(2000)
	total := 0
	scope.Gentle, scope.Pace = true, func(_ context.Context, rows int) error {
		total += rows
		assert.Less(t, rows, 200)
		return nil
	}
	require.NoError(t, n.Purge(t.Context(), scope, 2))
	assert.Equal(t, 2000, total)
}
