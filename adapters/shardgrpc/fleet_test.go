package shardgrpc_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/shardgrpc"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A backend is a server on loopback. Clients know it by a name, so that it can
// return from a crash on another port.
type backend struct {
	testpb.UnimplementedTestServiceServer
	name   string
	work   atomic.Pointer[func(context.Context) error]
	health *health.Server
	server *grpc.Server
	addr   atomic.Pointer[string] // nil while it is stopped
	silent atomic.Bool            // dials get no answer
}

func (b *backend) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	if work := b.work.Load(); work != nil {
		if err := (*work)(ctx); err != nil {
			return nil, err
		}
	}
	return &testpb.SimpleResponse{Hostname: b.name}, nil
}

func (b *backend) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: &testpb.Payload{Body: []byte(b.name)}}); err != nil {
		return err
	}
	_, _ = stream.Recv() // until the client has had enough
	return nil
}

func (b *backend) setWork(work func(context.Context) error) { b.work.Store(&work) }

func (b *backend) start(t testing.TB) {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	b.server, b.health = server, health.NewServer()
	testpb.RegisterTestServiceServer(server, b)
	grpc_health_v1.RegisterHealthServer(server, b.health)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	addr := listener.Addr().String()
	b.addr.Store(&addr)
}

func (b *backend) crash() {
	b.addr.Store(nil)
	b.server.Stop()
}

type fleet struct {
	names    []string
	backends map[string]*backend
}

func startFleet(t testing.TB, size int) *fleet {
	f := &fleet{backends: map[string]*backend{}}
	for i := range size {
		b := &backend{name: fmt.Sprintf("n%d.test:1", i)}
		b.start(t)
		f.names, f.backends[b.name] = append(f.names, b.name), b
	}
	return f
}

func (f *fleet) connect(ctx context.Context, name string) (net.Conn, error) {
	b := f.backends[name]
	if b.silent.Load() {
		<-ctx.Done()
	}
	if addr := b.addr.Load(); addr != nil {
		return new(net.Dialer).DialContext(ctx, "tcp", *addr)
	}
	return nil, fmt.Errorf("%s is stopped", name)
}

func (f *fleet) owner(key string) *backend {
	return f.backends[must(sharding.NewRing(sharding.Nodes(f.names...))).Locate(key)]
}

type client struct {
	testpb.TestServiceClient
	conn     *grpc.ClientConn
	resolver *manual.Resolver
}

func listing(names ...string) (state resolver.State) {
	for _, name := range names {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: name})
	}
	return state
}

func (f *fleet) dial(t testing.TB, first resolver.State, policy grpc.DialOption) *client {
	r := manual.NewBuilderWithScheme("fleet")
	r.InitialState(first)
	conn, err := grpc.NewClient("fleet:///", policy, grpc.WithResolvers(r), grpc.WithContextDialer(f.connect),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, MaxDelay: 10 * time.Millisecond, Multiplier: 1}, MinConnectTimeout: time.Hour,
		}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &client{testpb.NewTestServiceClient(conn), conn, r}
}

// call returns the name of the server that answered.
func (c *client) call(ctx context.Context, key string) (string, error) {
	reply, err := c.UnaryCall(shardgrpc.WithKey(ctx, key), &testpb.SimpleRequest{})
	return reply.GetHostname(), err
}

// awaitPlacement waits until a hundred keys go where a ring of names puts them.
func (c *client) awaitPlacement(t *testing.T, names ...string) {
	t.Helper()
	ring := must(sharding.NewRing(sharding.Nodes(names...)))
	eventually(t, func() bool {
		for i := range 100 {
			key := fmt.Sprint(i)
			if name, _ := c.call(t.Context(), key); name != ring.Locate(key) {
				return false
			}
		}
		return true
	})
}

// keepCalling has workers call until the returned function is called.
func keepCalling(workers int, call func(key string)) (stop func()) {
	var (
		stopped atomic.Bool
		wg      sync.WaitGroup
	)
	for worker := range workers {
		wg.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				call(fmt.Sprint(worker, "-", i))
			}
		})
	}
	return func() {
		stopped.Store(true)
		wg.Wait()
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}
