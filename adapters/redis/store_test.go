package redis_test

import (
	"errors"
	"math"
	"net"
	"os"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

var durable = []string{"--appendonly", "yes", "--appendfsync", "always"}

func TestUnsafeSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	host, port, err := net.SplitHostPort(testserver.Redis(t).Addr)
	require.NoError(t, err)
	for name, args := range map[string][]string{
		"appendonly":                {"--appendonly", "no"},
		"appendfsync":               {"--appendfsync", "everysec"},
		"no-appendfsync-on-rewrite": {"--no-appendfsync-on-rewrite", "yes"},
		"allkeys-lru":               {"--maxmemory-policy", "allkeys-lru"},
		"replica":                   {"--replicaof", host, port},
		"cluster-enabled":           {"--cluster-enabled", "yes", "--cluster-port", sparePort(t)},
		"allow CONFIG GET":          {"--rename-command", "config", ""},
	} {
		t.Run(name, func(t *testing.T) {
			server := testserver.Redis(t, append(durable, args...)...)
			_, err := redis.NewStore(t.Context(), &goredis.Options{Addr: server.Addr}, redis.Config{})
			require.ErrorIs(t, err, redis.ErrSettings)
			assert.ErrorContains(t, err, name)
			assert.ErrorContains(t, err, server.Addr)
		})
	}
}

func sparePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	_, port, err := net.SplitHostPort(listener.Addr().String())
	require.NoError(t, err)
	return port
}

func TestEmptyAddressIsNotLocalhost(t *testing.T) {
	t.Parallel()
	options := &goredis.Options{Dialer: goredis.NewDialer(&goredis.Options{}), Network: "none"}
	_, err := redis.NewStore(t.Context(), options, redis.Config{})
	assert.ErrorContains(t, err, "no address")
}

func TestFencesAndMarksSurviveARestart(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking, append(durable, "--maxmemory-policy", "volatile-lru")...)
	_, err := n.send("k", "set", "k", "v")
	require.NoError(t, err)

	n.server.Restart()

	store, err := redis.NewStore(t.Context(), &goredis.Options{Addr: n.server.Addr}, redis.Config{})
	require.NoError(t, err)
	marks, err := store.Marks(t.Context(), everything(), 2, 10)
	require.NoError(t, err)
	assert.Equal(t, []migrate.Mark{{Key: "k", Version: 1}}, marks)
	require.NoError(t, store.Close())
}

func TestEmptiedServerRefuses(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	n.must("flushall")
	_, err := n.send("k", "get", "k")
	assert.ErrorIs(t, err, migrate.ErrFenced)
}

func TestEpochsKeepAll64Bits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.advance(1<<53, migrate.Serving)
	n.advance(1<<53+1, migrate.Tracking)
	n.advance(math.MaxUint64, migrate.Importing)
	err := n.Advance(t.Context(), everything(), migrate.Fence{Epoch: math.MaxUint64 - 1, State: migrate.Gone})
	require.ErrorIs(t, err, migrate.ErrFenced)

	fences, err := n.Fences(t.Context(), layout)
	require.NoError(t, err)
	assert.Equal(t, migrate.Fence{Epoch: math.MaxUint64, State: migrate.Importing}, fences[16383])
}

func TestSavedFormatOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	fixture, err := os.ReadFile("testdata/format1.txt")
	require.NoError(t, err)
	for line := range strings.Lines(string(fixture)) {
		var args []any
		for _, word := range strings.Fields(line) {
			args = append(args, word)
		}
		n.must(args...)
	}
	keyspace, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(8), sharding.WithHash(sharding.CRC16))
	require.NoError(t, err)
	scope := func(slot int) migrate.Scope { return migrate.Scope{Keyspace: keyspace, Slots: []int{slot}} }

	_, err = redis.NewStore(t.Context(), &goredis.Options{Addr: n.server.Addr}, redis.Config{SkipDurabilityCheck: true})
	require.ErrorIs(t, err, migrate.ErrNeedsUpgrade)
	_, err = n.Fences(t.Context(), keyspace)
	require.ErrorIs(t, err, migrate.ErrNeedsUpgrade)
	lazy, err := redis.NewStore(t.Context(), &goredis.Options{Addr: n.server.Addr}, redis.Config{SkipDurabilityCheck: true, Lazy: true})
	require.NoError(t, err)
	require.NoError(t, errors.Join(lazy.Upgrade(t.Context()), lazy.Upgrade(t.Context()), lazy.Close()))

	fences, err := n.Fences(t.Context(), keyspace)
	require.NoError(t, err)
	assert.Equal(t, []migrate.Fence{
		{}, {Epoch: 1, State: migrate.Serving}, {Epoch: 26, State: migrate.Importing}, {Epoch: 27, State: migrate.Tracking},
		{Epoch: 28, State: migrate.Frozen}, {Epoch: 29, State: migrate.Gone}, {}, {},
	}, fences)

	require.NoError(t, n.Do(t.Context(), migrate.Call{Keyspace: keyspace, Slot: 3, Key: "123456789"}, func(tx redis.Tx) error {
		return tx.Del(t.Context(), "123456789").Err()
	}))
	marks, err := n.Marks(t.Context(), scope(3), 27, 10)
	require.NoError(t, err)
	assert.ElementsMatch(t, []migrate.Mark{{Key: "a", Version: 40}, {Key: "123456789", Version: 42}}, marks)

	n.must("set", "kept", "v")
	require.NoError(t, n.Import(t.Context(), scope(2), 26, 5, migrate.Batch{Delete: []string{"kept"}}))
	assert.EqualValues(t, 1, n.must("exists", "kept"), "batch 5 was applied already")
}

func TestUnknownFormatIsRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.must("hset", "__sharding__:store", "format", "3")

	_, err := redis.NewStore(t.Context(), &goredis.Options{Addr: n.server.Addr}, redis.Config{SkipDurabilityCheck: true})
	assert.ErrorIs(t, err, redis.ErrFormat)
	assert.ErrorIs(t, n.Advance(t.Context(), everything(), migrate.Fence{Epoch: 1, State: migrate.Serving}), redis.ErrFormat)
	_, err = n.send("k", "get", "k")
	assert.ErrorIs(t, err, redis.ErrFormat)
}
