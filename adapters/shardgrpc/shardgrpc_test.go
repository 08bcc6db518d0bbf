package shardgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"
	"google.golang.org/grpc/status"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/shardgrpc"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/compat"
)

var byDefault = shardgrpc.DialOption(shardgrpc.Config{})

func withPool(cfg balance.PoolConfig) grpc.DialOption {
	return shardgrpc.DialOption(shardgrpc.Config{Pool: cfg})
}

func TestAJoinALeaveACrashAndAReturn(t *testing.T) {
	f := startFleet(t, 5)
	c := f.dial(t, listing(f.names[:4]...), withPool(balance.PoolConfig{Factor: math.Inf(1)}))
	victim := f.backends[f.names[2]]
	victimAddr := *victim.addr.Load()
	var crashing atomic.Bool
	defer keepCalling(4, func(key string) {
		var server peer.Peer
		_, err := c.UnaryCall(shardgrpc.WithKey(t.Context(), key), &testpb.SimpleRequest{}, grpc.Peer(&server))
		// A call that was sent to the server that crashed may have had its effect.
		if sent := server.Addr != nil && server.Addr.String() == victimAddr; !sent || !crashing.Load() {
			assert.NoError(t, err)
		}
	})()
	c.awaitPlacement(t, f.names[:4]...)
	c.resolver.UpdateState(listing(f.names...))
	c.awaitPlacement(t, f.names...)
	c.resolver.UpdateState(listing(f.names[1:]...))
	c.awaitPlacement(t, f.names[1:]...)

	leaver := f.backends[f.names[1]] // stops before the resolver knows
	leaver.addr.Store(nil)
	leaver.server.GracefulStop()
	c.awaitPlacement(t, f.names[2:]...)

	crashing.Store(true)
	victim.crash()
	c.awaitPlacement(t, f.names[3:]...)
	victim.start(t)
	c.awaitPlacement(t, f.names[2:]...)
}

func TestWithARetryPolicyACrashFailsNoCall(t *testing.T) {
	f := startFleet(t, 3)
	c := f.dial(t, listing(f.names...), shardgrpc.DialOption(shardgrpc.Config{ServiceConfig: `{"methodConfig": [{"name": [{}], "retryPolicy":
		{"maxAttempts": 5, "initialBackoff": "0.01s", "maxBackoff": "1s", "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`}))
	c.awaitPlacement(t, f.names...)
	owner := f.owner("k")
	owner.setWork(func(ctx context.Context) error {
		go owner.crash()
		<-ctx.Done()
		return ctx.Err()
	})
	assert.NotEqual(t, owner.name, must(c.call(t.Context(), "k")))
}

func TestCallsGoRoundAHostThatNeverAnswers(t *testing.T) {
	f := startFleet(t, 3)
	f.owner("k").silent.Store(true)
	assert.NotEqual(t, f.owner("k").name, must(f.dial(t, listing(f.names...), byDefault).call(t.Context(), "k")))
}

func TestWithEveryServerDownACallFailsOrWaitsAsAsked(t *testing.T) {
	f := startFleet(t, 2)
	for _, b := range f.backends {
		b.crash()
	}
	c := f.dial(t, listing(f.names...), byDefault)
	eventually(t, func() bool {
		_, err := c.call(t.Context(), "k")
		return status.Code(err) == codes.Unavailable && assert.ErrorContains(t, err, "is stopped")
	})
	waited := make(chan error)
	go func() {
		_, err := c.UnaryCall(t.Context(), &testpb.SimpleRequest{}, grpc.WaitForReady(true))
		waited <- err
	}()
	f.backends[f.names[0]].start(t)
	assert.NoError(t, <-waited)
}

func TestAServerThatFailsItsCallsIsEjectedAndReturns(t *testing.T) {
	for code, ejects := range map[codes.Code]bool{codes.Unavailable: true, codes.DeadlineExceeded: true, codes.NotFound: false, codes.Internal: false} {
		f := startFleet(t, 3)
		var ejected atomic.Bool
		owner := f.owner("k")
		c := f.dial(t, listing(f.names...), withPool(balance.PoolConfig{Cooldown: 20 * time.Millisecond, OnEvent: func(e balance.Event) {
			if e.Kind == balance.EventEjected && e.Node.ID == owner.name && status.Code(e.Err) == code {
				ejected.Store(true)
			}
		}}))
		c.awaitPlacement(t, f.names...)
		hang := make(chan struct{})
		owner.setWork(func(context.Context) error {
			if code == codes.DeadlineExceeded {
				<-hang
			}
			return status.Error(code, "no")
		})
		for i := 0; !ejected.Load() && (ejects || i < 20); i++ {
			ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{true: 20 * time.Millisecond, false: time.Minute}[code == codes.DeadlineExceeded])
			_, _ = c.call(ctx, "k")
			cancel()
			require.Less(t, i, 1000)
		}
		assert.Equal(t, ejects, ejected.Load(), code)
		close(hang)
		owner.work.Store(nil)
		c.awaitPlacement(t, f.names...)
	}
}

func TestHealthChecksAreHonoured(t *testing.T) {
	f := startFleet(t, 3)
	c := f.dial(t, listing(f.names...), shardgrpc.DialOption(shardgrpc.Config{ServiceConfig: `{"healthCheckConfig": {"serviceName": ""}}`}))
	c.awaitPlacement(t, f.names...)
	f.backends[f.names[0]].health.Shutdown()
	c.awaitPlacement(t, f.names[1:]...)
	f.backends[f.names[0]].health.Resume()
	c.awaitPlacement(t, f.names...)
}

func TestStreamsAreLoadUntilTheyEnd(t *testing.T) {
	f := startFleet(t, 10)
	c := f.dial(t, listing(f.names...), byDefault)
	c.awaitPlacement(t, f.names...)
	var streams []testpb.TestService_FullDuplexCallClient
	served := map[string]int{}
	for range 200 {
		stream := must(c.FullDuplexCall(shardgrpc.WithKey(t.Context(), "hot")))
		served[string(must(stream.Recv()).GetPayload().GetBody())]++
		streams = append(streams, stream)
	}
	for _, n := range served {
		assert.LessOrEqual(t, n, 32)
	}
	for _, stream := range streams {
		require.NoError(t, stream.CloseSend())
		_, err := stream.Recv()
		require.ErrorIs(t, err, io.EOF)
	}
	assert.Equal(t, f.owner("hot").name, must(c.call(t.Context(), "hot")))
}

func TestEvenCallsReachTheirOwners(t *testing.T) {
	const workers, each = 64, 100
	f := startFleet(t, 10)
	c, ring := f.dial(t, listing(f.names...), byDefault), must(sharding.NewRing(sharding.Nodes(f.names...)))
	c.awaitPlacement(t, f.names...)
	var (
		home atomic.Int64
		wg   sync.WaitGroup
	)
	for worker := range workers {
		wg.Go(func() {
			for i := range each {
				if key := fmt.Sprint(worker, "-", i); must(c.call(t.Context(), key)) == ring.Locate(key) {
					home.Add(1)
				}
			}
		})
	}
	wg.Wait()
	t.Log(home.Load(), "of", workers*each)
	assert.GreaterOrEqual(t, home.Load(), int64(workers*each*95/100))
}

func TestCallsWithoutAKeyAreSpread(t *testing.T) {
	f := startFleet(t, 3)
	c, served := f.dial(t, listing(f.names...), byDefault), map[string]bool{}
	eventually(t, func() bool {
		served[must(c.UnaryCall(t.Context(), &testpb.SimpleRequest{})).GetHostname()] = true
		return len(served) == 3
	})
}

func TestAFailedOrEmptyLookupKeepsTheLastList(t *testing.T) {
	f := startFleet(t, 3)
	failures := make(chan error, 2)
	c := f.dial(t, listing(), withPool(balance.PoolConfig{OnEvent: func(e balance.Event) {
		if e.Kind == balance.EventLookupFailed {
			failures <- e.Err
		}
	}}))
	_, err := c.call(t.Context(), "k")
	require.ErrorContains(t, err, "shardgrpc: no servers")
	c.resolver.UpdateState(listing(f.names...))
	c.awaitPlacement(t, f.names...)

	c.resolver.UpdateState(listing())
	assert.ErrorIs(t, <-failures, sharding.ErrNoNodes)
	c.resolver.CC().ReportError(errors.New("no answer"))
	assert.EqualError(t, <-failures, "no answer")
	c.awaitPlacement(t, f.names...)
}

func TestALayoutGetsDistinctNodesInOrder(t *testing.T) {
	f := startFleet(t, 3)
	shuffled := listing(f.names[2], f.names[0], f.names[1], f.names[0])
	c := f.dial(t, shuffled, withPool(balance.PoolConfig{Layout: func(nodes []sharding.Node) (sharding.Partitioner, error) {
		return compat.NewFunc(nodes, func(key string, _ int) int { return len(key) - 1 })
	}}))
	eventually(t, func() bool {
		return slices.Equal(f.names, []string{must(c.call(t.Context(), "a")), must(c.call(t.Context(), "ab")), must(c.call(t.Context(), "abc"))})
	})
}

func TestAHashKeyKeepsItsKeysAtANewAddress(t *testing.T) {
	f := startFleet(t, 3)
	named := func(a, b string) resolver.State {
		return resolver.State{Endpoints: []resolver.Endpoint{
			ringhash.SetHashKey(resolver.Endpoint{Addresses: listing(a).Addresses}, "a"),
			ringhash.SetHashKey(resolver.Endpoint{Addresses: listing(b).Addresses}, "b"),
		}}
	}
	require.Equal(t, "a", must(sharding.NewRing(sharding.Nodes("a", "b"))).Locate("k"))
	c := f.dial(t, named(f.names[0], f.names[1]), byDefault)
	eventually(t, func() bool { return must(c.call(t.Context(), "k")) == f.names[0] })
	c.resolver.UpdateState(named(f.names[2], f.names[1]))
	eventually(t, func() bool { return must(c.call(t.Context(), "k")) == f.names[2] })
}

func TestABadConfigFailsNewClient(t *testing.T) {
	for want, cfg := range map[string]shardgrpc.Config{
		"Factor is 0.5":                     {Pool: balance.PoolConfig{Factor: 0.5}},
		"ServiceConfig: unexpected end":     {ServiceConfig: "{"},
		"must not have loadBalancingPolicy": {ServiceConfig: `{"loadBalancingPolicy": "round_robin"}`},
	} {
		_, err := grpc.NewClient("passthrough:///unused", shardgrpc.DialOption(cfg), grpc.WithTransportCredentials(insecure.NewCredentials()))
		assert.ErrorContains(t, err, want)
	}
}
