package shardgrpc

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
)

func TestAPolicyLivesAsLongAsItsOption(t *testing.T) {
	kept := DialOption(Config{})
	DialOption(Config{})
	dropped := lastID.Load()
	require.Eventually(t, func() bool {
		runtime.GC()
		_, held := policies.Load(dropped)
		return !held
	}, time.Minute, time.Millisecond)

	conn, err := grpc.NewClient("passthrough:///unused", kept, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

type lookupCounter struct {
	balancer.ClientConn
	lookups atomic.Int64
}

func (c *lookupCounter) ResolveNow(resolver.ResolveNowOptions) { c.lookups.Add(1) }

func TestTheResolverIsAskedAgainUntilTheBalancerCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cc lookupCounter
		b := builder{}.Build(&cc, balancer.BuildOptions{})
		time.Sleep(time.Hour)
		b.Close()
		time.Sleep(time.Hour)
		require.InDelta(t, 120, cc.lookups.Load(), 30)
	})
}
