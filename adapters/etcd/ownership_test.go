package etcd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/internal/harness/ownertest"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/ownershiptest"
)

func openOwnership(t testing.TB, addr, prefix string) ownership.Store {
	store, err := etcd.NewOwnership(connect(t, &testserver.Server{Addr: addr}), prefix)
	require.NoError(t, err)
	return store
}

func TestOwnership(t *testing.T) {
	t.Parallel()
	server := testserver.Etcd(t)
	ownershiptest.Run(t, func(t *testing.T, group string) ownership.Store { return openOwnership(t, server.Addr, group) })

	version, err := openOwnership(t, server.Addr, "/jobs").Swap(t.Context(), "table", 0, []byte("x"))
	require.NoError(t, err)
	server.Crash()
	server.Restart()
	record, err := openOwnership(t, server.Addr, "/jobs/").Get(t.Context(), "table", 0)
	require.NoError(t, err)
	assert.Equal(t, version, record.Version, "a swap outlasts a crash, and a trailing slash names the same group")
}

func TestOwnershipAmongProcesses(t *testing.T) {
	ownertest.Processes(t, openOwnership, func() string { return testserver.Etcd(t).Addr })
}

func TestNewOwnershipRefusesBadConfig(t *testing.T) {
	_, err := etcd.NewOwnership(nil, "/jobs")
	assert.ErrorIs(t, err, ownership.ErrInvalid)
	_, err = etcd.NewOwnership(new(clientv3.Client), "")
	assert.ErrorIs(t, err, ownership.ErrInvalid)
}

func BenchmarkOwnership(b *testing.B) { ownertest.Benchmark(b, openOwnership, testserver.Etcd(b).Addr) }
