package etcd_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

func notes(t *testing.T, client *clientv3.Client) {
	store, ctx := open(t, client, etcd.Config{}), t.Context()
	events := client.Watch(ctx, t.Name(), clientv3.WithCreatedNotify())
	require.True(t, (<-events).Created)
	for version, value := range []string{"first", "", "third"} {
		_, stored, err := store.Note(ctx, "mover")
		require.NoError(t, err)
		require.EqualValues(t, version, stored)
		assert.ErrorIs(t, store.SwapNote(ctx, "mover", stored+1, nil), topology.ErrConflict)
		require.NoError(t, store.SwapNote(ctx, "mover", stored, []byte(value)))
		assert.ErrorIs(t, store.SwapNote(ctx, "mover", stored, nil), topology.ErrConflict)
	}
	data, _, err := store.Note(ctx, "mover")
	require.NoError(t, err)
	assert.Equal(t, "third", string(data))

	topologytest.Swap(t, store, 1)
	assert.Contains(t, string((<-events).Events[0].Kv.Value), "layout", "a note must not wake the document's watchers")

	for _, name := range []string{"", "Mover", "a/b", "a\n", strings.Repeat("a", 33)} {
		_, _, err := store.Note(ctx, name)
		assert.ErrorIs(t, err, topology.ErrInvalid)
		assert.ErrorIs(t, store.SwapNote(ctx, name, 0, nil), topology.ErrInvalid)
	}
}

func TestOpensWhileEtcdIsDownAndHonoursContexts(t *testing.T) {
	t.Parallel()
	server := testserver.Etcd(t)
	server.Stop()
	store := open(t, connect(t, server), etcd.Config{Timeout: time.Hour})
	for name, call := range map[string]func(context.Context) error{
		"Load":           func(ctx context.Context) error { _, err := store.Load(ctx); return err },
		"CompareAndSwap": func(ctx context.Context) error { return store.CompareAndSwap(ctx, topologytest.Document(t, 1)) },
		"Note":           func(ctx context.Context) error { _, _, err := store.Note(ctx, "mover"); return err },
		"SwapNote":       func(ctx context.Context) error { return store.SwapNote(ctx, "mover", 0, nil) },
		"Watch": func(ctx context.Context) error {
			for _, err := range store.Watch(ctx) {
				t.Log(err)
			}
			return ctx.Err()
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		assert.ErrorIs(t, call(ctx), context.DeadlineExceeded, name)
		cancel()
	}
	server.Restart()
	topologytest.Swap(t, store, 1)
}
