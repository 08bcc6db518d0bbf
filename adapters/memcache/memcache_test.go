package memcache

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
	"github.com/sharding/sharding/compat"
	"github.com/sharding/sharding/internal/harness/cachetest"
	"github.com/sharding/sharding/internal/harness/testserver"
)

const patience = 20 * time.Second

func plain(addr string) *gomemcache.Client {
	client := gomemcache.New(addr)
	client.Timeout = patience
	return client
}

func plainGet(t testing.TB, addr, key string) string {
	client := plain(addr)
	defer func() { _ = client.Close() }()
	item, err := client.Get(key)
	if errors.Is(err, gomemcache.ErrCacheMiss) {
		return ""
	}
	require.NoError(t, err)
	return string(item.Value)
}

func TestCache(t *testing.T) {
	cachetest.Run(t, cachetest.Adapter{
		Start: func(t testing.TB) *testserver.Server { return testserver.Memcached(t) },
		New: func(nodes []sharding.Node, cfg cache.Config, dial cachetest.Dial) (*cache.Cache, error) {
			return NewCache(nodes, Config{Config: cfg, DialContext: dial, Timeout: patience})
		},
		Set: func(t testing.TB, addr, key, value string, ttl time.Duration) {
			client := plain(addr)
			require.NoError(t, errors.Join(client.Set(&gomemcache.Item{Key: key, Value: []byte(value), Expiration: expiration(ttl)}), client.Close()))
		},
		Get: plainGet,
	})
}

func openServer(t *testing.T, addr string) cache.Server {
	s, err := Config{Timeout: patience}.withDefaults().open(addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestTTLIsNeverMoreThanIsLeft(t *testing.T) {
	ctx, s := t.Context(), openServer(t, testserver.Memcached(t).Addr)
	for _, want := range []time.Duration{0, time.Hour, 40 * 24 * time.Hour} {
		require.NoError(t, s.Set(ctx, "k", nil, want))
		got, err := s.TTL(ctx, "k")
		require.NoError(t, err)
		assert.True(t, got <= want+time.Second && got >= want*9/10, "%v of %v", got, want)
	}
	got, err := s.TTL(ctx, "absent")
	require.NoError(t, err)
	assert.Negative(t, got)
}

// Were it a failure, the node's contents would be given up.
func TestConnectionThatTheServerClosedIsNoFailure(t *testing.T) {
	process := testserver.Memcached(t)
	s := openServer(t, process.Addr)
	require.NoError(t, s.Set(t.Context(), "k", nil, 0))
	process.Restart()
	require.NoError(t, s.Set(t.Context(), "k", nil, 0))
	process.Restart()
	require.NoError(t, s.Delete(t.Context(), "k"))
}

func TestReadOfAHungServerEndsWithItsContext(t *testing.T) {
	process := testserver.Memcached(t)
	s := openServer(t, process.Addr)
	process.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.Get(ctx, "k")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = s.GetMany(ctx, []string{"k"})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestServerWithoutCASIsNamed(t *testing.T) {
	s := openServer(t, testserver.Memcached(t, "--disable-cas").Addr)
	require.NoError(t, s.Set(t.Context(), "k", []byte("1"), 0))
	_, err := s.Swap(t.Context(), "k", []byte("1"), []byte("2"), 0)
	assert.ErrorContains(t, err, "--disable-cas")
}

func TestBadConfigIsRefused(t *testing.T) {
	_, err := NewCache(nil, Config{})
	require.ErrorIs(t, err, sharding.ErrNoNodes)
	_, err = NewCache(nil, Config{Timeout: -1})
	require.ErrorIs(t, err, cache.ErrInvalid)
}

func TestSelectorPlacesAsItsLayoutDoes(t *testing.T) {
	nodes := sharding.Nodes(testserver.Memcached(t).Addr, testserver.Memcached(t).Addr)
	ring, err := sharding.NewRing(nodes)
	require.NoError(t, err)
	other, err := compat.NewFunc(nodes, compat.KafkaJava)
	require.NoError(t, err)

	selector := new(Selector)
	client := gomemcache.NewFromSelector(selector)
	client.Timeout = patience
	defer func() { _ = client.Close() }()
	require.ErrorIs(t, client.Delete("k"), gomemcache.ErrNoServers)
	for _, layout := range []sharding.Partitioner{ring, other} {
		require.NoError(t, selector.Update(layout))
		require.NoError(t, client.FlushAll())
		for i := range 30 {
			key := strconv.Itoa(i)
			require.NoError(t, client.Set(&gomemcache.Item{Key: key, Value: []byte("v")}))
			for _, node := range nodes {
				assert.Equal(t, node.ID == layout.Locate(key), plainGet(t, node.ID, key) == "v", key)
			}
		}
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = selector.PickServer("k") }))

	require.ErrorIs(t, selector.Update((*sharding.Ring)(nil)), sharding.ErrNoNodes)
	portless, err := sharding.NewRing(sharding.Nodes("a"))
	require.NoError(t, err)
	_, err = NewSelector(portless)
	require.ErrorIs(t, err, sharding.ErrInvalidNode)
}
