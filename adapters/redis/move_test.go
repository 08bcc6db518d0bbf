package redis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// drain moves every slot of source to target.
func drain(t *testing.T, source, target *node, cfg migrate.Config) error {
	t.Helper()
	stores := map[string]*redis.Store{"a": source.Store, "b": target.Store}
	mover, err := migrate.NewMover(topology.NewMemory(), func(n sharding.Node) (*redis.Store, error) { return stores[n.ID], nil }, cfg)
	require.NoError(t, err)
	require.NoError(t, mover.Init(t.Context(), layout))
	plan, err := layout.Rebalance(sharding.Nodes("b"))
	require.NoError(t, err)
	return mover.Run(t.Context(), plan)
}

func TestMoveWhileKeysExpire(t *testing.T) {
	t.Parallel()
	for _, compareKeys := range []bool{false, true} {
		source, target := newNode(t), newNode(t)
		keys := fill(source)
		_, want := source.totals()
		now := time.Now()
		pipe := source.raw.Pipeline()
		for i := range 5000 { // one expires every millisecond
			pipe.Do(t.Context(), "set", fmt.Sprint("session", i), "v", "pxat", now.UnixMilli()+int64(i))
		}
		_, err := pipe.Exec(t.Context())
		require.NoError(t, err)

		require.NoError(t, drain(t, source, target, migrate.Config{CompareKeys: compareKeys}))

		_, got := target.totals(keys...)
		assert.Equal(t, want, got)
		assert.Empty(t, source.export())
	}
}

func TestOneMoveServesAPairOfServers(t *testing.T) {
	t.Parallel()
	for slotsPerMove, scans := range map[int]string{0: "calls=2,", 4096: "calls=8,"} { // to copy and to purge
		source, target := newNode(t), newNode(t)
		require.NoError(t, drain(t, source, target, migrate.Config{SlotsPerMove: slotsPerMove}))
		assert.Contains(t, source.raw.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_scan"), scans)
	}
}

func TestMoveToAFullServerAborts(t *testing.T) {
	t.Parallel()
	source, target := newNode(t), newNode(t, "--maxmemory", "4mb")
	for i := range 50 {
		source.must("setrange", fmt.Sprint("k", i), 200_000, "v")
	}

	assert.ErrorContains(t, drain(t, source, target, migrate.Config{}), "OOM")

	assert.Empty(t, target.export())
	length, err := source.send("k7", "strlen", "k7")
	require.NoError(t, err)
	assert.EqualValues(t, 200_001, length)
}

func TestMoveOutlivesARestartOfBothServers(t *testing.T) {
	t.Parallel()
	source, target := newNode(t, durable...), newNode(t, durable...)
	source.must("mset", "kept", "v", "k", "old")
	restarted := false
	require.NoError(t, drain(t, source, target, migrate.Config{Progress: func(p migrate.Progress) {
		if p.Rows > 0 && !restarted {
			restarted = true
			_, err := source.send("k", "set", "k", "new")
			assert.NoError(t, err)
			source.server.Restart()
			target.server.Restart()
		}
	}}))
	assert.Equal(t, []any{"v", "new"}, target.must("mget", "kept", "k"))
}

// Such a server would otherwise be fenced again, and serve as if it had the data.
func TestSourceThatRestartsEmptyKeepsRefusing(t *testing.T) {
	t.Parallel()
	source, target := newNode(t), newNode(t)
	source.must("set", "k", "v")
	err := drain(t, source, target, migrate.Config{Progress: func(p migrate.Progress) {
		if p.Rows > 0 {
			source.server.Restart()
		}
	}})
	assert.ErrorIs(t, err, migrate.ErrUnprepared)
	_, err = source.send("k", "get", "k")
	assert.ErrorIs(t, err, migrate.ErrFenced)
	assert.Equal(t, "v", target.must("get", "k"))
}

func TestTwoNodesAtOneAddressLoseNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.must("set", "k", "v")
	require.Error(t, drain(t, n, n, migrate.Config{}))
	value, err := n.send("k", "get", "k")
	require.NoError(t, err)
	assert.Equal(t, "v", value)
}
