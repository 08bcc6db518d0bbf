package etcd_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

func connect(t testing.TB, server *testserver.Server) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{server.Addr}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// open returns a store under the test's name. Unless cfg says otherwise it never
// polls, so that only etcd's events can move its watch.
func open(t *testing.T, client *clientv3.Client, cfg etcd.Config) *etcd.Store {
	cfg.PollInterval = cmp.Or(cfg.PollInterval, time.Hour)
	store, err := etcd.NewStore(client, t.Name(), cfg)
	require.NoError(t, err)
	return store
}

func expect(t *testing.T, next func() (uint64, error), version uint64, failure error) {
	t.Helper()
	got, err := next()
	require.ErrorIs(t, err, failure)
	require.Equal(t, version, got)
}

func TestStore(t *testing.T) {
	t.Parallel()
	server := testserver.Etcd(t)
	client := connect(t, server)
	topologytest.Run(t, func(t *testing.T, opts ...sharding.Option) topology.Store {
		return open(t, client, etcd.Config{Options: opts})
	})
	for name, test := range map[string]func(*testing.T, *clientv3.Client){
		"a compacted watch catches up":             compactedWatch,
		"a watch without events polls":             silentWatch,
		"a watch outlasts changes behind its back": outsideChanges,
		"a document too large is refused":          tooLarge,
		"a document it could not load is refused":  unloadable,
		"documents of every format open":           savedDocuments,
		"notes are swapped beside the document":    notes,
	} {
		t.Run(name, func(t *testing.T) { test(t, connect(t, server)) })
	}
}

// A spy passes on what a watch receives, noting whether it was compacted.
type spy struct {
	clientv3.Watcher
	compacted bool
}

func (s *spy) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	reply := <-s.Watcher.Watch(ctx, key, opts...)
	s.compacted = s.compacted || errors.Is(reply.Err(), rpctypes.ErrCompacted)
	replies := make(chan clientv3.WatchResponse, 1)
	replies <- reply
	close(replies)
	return replies
}

func compactedWatch(t *testing.T, client *clientv3.Client) {
	watcher := &spy{Watcher: client.Watcher}
	client.Watcher = watcher
	store := open(t, client, etcd.Config{})
	topologytest.Swap(t, store, 1)
	next := topologytest.Watch(t, store)
	expect(t, next, 1, nil)

	topologytest.Swap(t, store, 2, 3)
	reply, err := client.Put(t.Context(), "another key", "")
	require.NoError(t, err)
	_, err = client.Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)
	expect(t, next, 3, nil)
	assert.True(t, watcher.compacted)

	topologytest.Swap(t, store, 4)
	expect(t, next, 4, nil)
}

// A deaf watcher watches the wrong key.
type deaf struct{ clientv3.Watcher }

func (d deaf) Watch(ctx context.Context, _ string, opts ...clientv3.OpOption) clientv3.WatchChan {
	return d.Watcher.Watch(ctx, "nothing", opts...)
}

func silentWatch(t *testing.T, client *clientv3.Client) {
	client.Watcher = deaf{client.Watcher}
	store := open(t, client, etcd.Config{PollInterval: 10 * time.Millisecond})
	next := topologytest.Watch(t, store)
	for version := range uint64(2) {
		topologytest.Swap(t, store, version+1)
		expect(t, next, version+1, nil)
	}
}

func outsideChanges(t *testing.T, client *clientv3.Client) {
	store := open(t, client, etcd.Config{})
	topologytest.Swap(t, store, 1, 2)
	next := topologytest.Watch(t, store)
	expect(t, next, 2, nil)

	_, err := client.Put(t.Context(), t.Name(), "not a document")
	require.NoError(t, err)
	expect(t, next, 0, topology.ErrInvalid)
	assert.ErrorIs(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 1)), topology.ErrInvalid)

	_, err = client.Delete(t.Context(), t.Name())
	require.NoError(t, err)
	expect(t, next, 0, topology.ErrNotFound)
	topologytest.Swap(t, store, 1)
	expect(t, next, 0, topology.ErrRewound)

	data, err := topologytest.Document(t, 40).MarshalJSON()
	require.NoError(t, err)
	_, err = client.Put(t.Context(), t.Name(), string(data))
	require.NoError(t, err)
	topologytest.Swap(t, store, 41)
	expect(t, next, 41, nil)
}

func tooLarge(t *testing.T, client *clientv3.Client) {
	store := open(t, client, etcd.Config{})
	swap := func(version uint64, size int) error {
		layout, err := sharding.NewJump([]sharding.Node{{ID: "a", Addr: strings.Repeat("x", size)}})
		require.NoError(t, err)
		return store.CompareAndSwap(t.Context(), topology.Document{Version: version, Layout: layout})
	}
	require.NoError(t, swap(1, 1500<<10))
	for _, size := range []int{1600 << 10, 2100 << 10} { // over etcd's limit; over the client's
		err := swap(2, size)
		assert.ErrorIs(t, err, topology.ErrInvalid)
		assert.ErrorIs(t, err, sharding.ErrLimit)
	}
	topologytest.Swap(t, store, 2)
}

func unloadable(t *testing.T, client *clientv3.Client) {
	store := open(t, client, etcd.Config{})
	layout, err := sharding.NewRing(sharding.Nodes("a"), topologytest.CustomHash)
	require.NoError(t, err)
	assert.ErrorContains(t, store.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout}), "test-crc32")
	_, err = store.Load(t.Context())
	assert.ErrorIs(t, err, topology.ErrNotFound)
}

func TestFollowerSurvivesRestart(t *testing.T) {
	t.Parallel()
	server := testserver.Etcd(t)
	client := connect(t, server)
	store := open(t, client, etcd.Config{Timeout: time.Minute})
	require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 1, "a")))
	follower, err := topology.NewFollower(t.Context(), store, topology.FollowerConfig[string]{
		Open: func(node sharding.Node) (string, error) { return node.ID, nil },
	})
	require.NoError(t, err)
	defer follower.Close()

	server.Stop()
	hasty := open(t, client, etcd.Config{Timeout: 500 * time.Millisecond})
	next := topologytest.Watch(t, hasty)
	_, err = next()
	require.Error(t, err, "a watch reports the outage")
	err = hasty.CompareAndSwap(t.Context(), topologytest.Document(t, 2, "b"))
	require.Error(t, err)
	assert.NotErrorIs(t, err, topology.ErrConflict)
	assert.Equal(t, "a", follower.Route("key"))

	server.Restart()
	require.NoError(t, store.CompareAndSwap(t.Context(), topologytest.Document(t, 2, "c")))
	require.Eventually(t, func() bool { return follower.Route("key") == "c" }, time.Minute, time.Millisecond)
	version, err := next()
	for err != nil {
		version, err = next()
	}
	assert.EqualValues(t, 2, version)
}

func TestNewStoreRefusesBadConfig(t *testing.T) {
	_, err := etcd.NewStore(nil, "key", etcd.Config{})
	assert.ErrorIs(t, err, topology.ErrInvalid)
	_, err = etcd.NewStore(new(clientv3.Client), "", etcd.Config{})
	assert.ErrorIs(t, err, topology.ErrInvalid)
	_, err = etcd.NewStore(new(clientv3.Client), "key", etcd.Config{Timeout: -1})
	assert.ErrorContains(t, err, "Timeout is -1ns")
}
