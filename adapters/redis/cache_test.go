package redis_test

import (
	"bytes"
	"errors"
	"strconv"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/cache"
	"github.com/sharding/sharding/internal/harness/cachetest"
	"github.com/sharding/sharding/internal/harness/testserver"
)

func patientOptions(addr string) *goredis.Options {
	const timeout = 20 * time.Second
	return &goredis.Options{Addr: addr, DialTimeout: timeout, ReadTimeout: timeout, WriteTimeout: timeout}
}

func plainCommand(t testing.TB, addr string, args ...any) string {
	client := goredis.NewClient(patientOptions(addr))
	defer func() { _ = client.Close() }()
	reply, err := client.Do(t.Context(), args...).Text()
	if !errors.Is(err, goredis.Nil) {
		require.NoError(t, err)
	}
	return reply
}

func TestCache(t *testing.T) {
	t.Parallel()
	cachetest.Run(t, cachetest.Adapter{
		Start: func(t testing.TB) *testserver.Server { return testserver.Redis(t, "--maxmemory", "7mb") },
		New: func(nodes []sharding.Node, cfg cache.Config, dial cachetest.Dial) (*cache.Cache, error) {
			options := patientOptions("")
			options.Dialer = dial
			return redis.NewCache(nodes, redis.CacheConfig{Config: cfg, Options: options})
		},
		Save: func(t testing.TB, addr string) { plainCommand(t, addr, "SAVE") },
		Set: func(t testing.TB, addr, key, value string, ttl time.Duration) {
			args := []any{"SET", key, value}
			if ttl > 0 {
				args = append(args, "PX", ttl.Milliseconds())
			}
			plainCommand(t, addr, args...)
		},
		Get: func(t testing.TB, addr, key string) string { return plainCommand(t, addr, "GET", key) },
	})
}

// rewriteAll finds in each key the last pass's value or none, and stores this one's.
func rewriteAll(t *testing.T, c *cache.Cache, pass byte) {
	next := bytes.Repeat([]byte{pass}, 16<<10)
	for i := range 300 {
		key := strconv.Itoa(i)
		if value, found, _ := c.Get(t.Context(), key); found {
			require.Equal(t, pass-1, value[0], key)
		}
		if err := c.Set(t.Context(), key, next, time.Hour); !errors.Is(err, cache.ErrRefused) {
			require.NoError(t, err)
		}
	}
}

// The servers are too small for the values, and some policies evict the cache's records too.
func TestCacheOnFullServers(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "allkeys-random", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			var nodes []sharding.Node
			for range 4 {
				nodes = append(nodes, sharding.Node{ID: testserver.Redis(t, "--maxmemory", "2mb", "--maxmemory-policy", policy).Addr})
			}
			var instances [2]*cache.Cache
			for i := range instances {
				c, err := redis.NewCache(nodes[:3], redis.CacheConfig{Options: patientOptions("")})
				require.NoError(t, err)
				defer c.Close()
				instances[i] = c
			}
			rewriteAll(t, instances[0], 0)
			require.NoError(t, instances[0].Update(nodes))
			rewriteAll(t, instances[1], 1)
			// A pass evicts a record many times a second, so the change may have to wait for a lull.
			probe := 0
			require.Eventually(t, func() bool {
				probe++
				_ = instances[0].Set(t.Context(), "probe"+strconv.Itoa(probe), nil, time.Hour)
				return plainCommand(t, nodes[3].ID, "EVAL", "return tostring(redis.call('DBSIZE') > 1)", 0) == "true"
			}, time.Minute, 50*time.Millisecond, "the new node is not used")
			rewriteAll(t, instances[0], 2)
			rewriteAll(t, instances[1], 3)
		})
	}
}

func TestCacheNamesAServerThatItMayNotUse(t *testing.T) {
	addr := testserver.Redis(t, "--user", "default", "on", "nopass", "~*", "+@all", "-info").Addr
	c, err := redis.NewCache(sharding.Nodes(addr), redis.CacheConfig{Options: patientOptions("")})
	require.NoError(t, err)
	defer c.Close()
	err = c.Delete(t.Context(), "k")
	require.ErrorIs(t, err, cache.ErrUnavailable)
	assert.ErrorContains(t, err, "'info'")
}

func TestRingHashPlacesAsARingDoes(t *testing.T) {
	nodes := []sharding.Node{{ID: "a"}, {ID: "b", Weight: 3}}
	ring, err := sharding.NewRing(nodes)
	require.NoError(t, err)
	hash, err := redis.RingHash(nodes[1])
	require.NoError(t, err)
	addrs := map[string]string{"a": testserver.Redis(t).Addr, "b": testserver.Redis(t).Addr}
	client := goredis.NewRing(&goredis.RingOptions{Addrs: addrs, NewConsistentHash: hash})
	defer func() { _ = client.Close() }()
	for i := range 40 {
		key := strconv.Itoa(i)
		require.NoError(t, client.Set(t.Context(), key, "v", 0).Err())
		assert.Equal(t, "v", plainCommand(t, addrs[ring.Locate(key)], "GET", key), key)
	}
	assert.Equal(t, "a", hash([]string{"a"}).Get("k"))
	assert.Empty(t, hash(nil).Get("k"))
	_, err = redis.RingHash(sharding.Node{ID: "a", Weight: -1})
	assert.ErrorIs(t, err, sharding.ErrInvalidWeight)
}
