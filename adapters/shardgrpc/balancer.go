package shardgrpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/base"
	"google.golang.org/grpc/balancer/endpointsharding"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/ringhash"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/retry"
)

const (
	// connectGrace is how long calls wait for their node to connect before they go
	// round it. A host that has vanished takes gRPC 20 seconds to give up on.
	connectGrace = time.Second
	// gRPC asks DNS again only when a connection breaks, and so misses servers that
	// join. It allows one lookup in resolveEvery.
	resolveEvery = 30 * time.Second
)

// A poolBalancer keeps a pool in step with gRPC. One pick_first balancer for each
// endpoint does the connecting.
type poolBalancer struct {
	balancer.ClientConn // gRPC's, but for UpdateState
	children            balancer.Balancer
	stop                context.CancelFunc

	// report tells the pool of a failed lookup. gRPC makes the calls that use it one at a time.
	report func(balance.Lookup)

	mu     sync.Mutex
	pool   *balance.Pool
	links  map[sharding.Node]*link
	latest balancer.State // of the children
	closed bool
}

// A link is the last known state of the connection to a node.
type link struct {
	state connectivity.State
	grace *time.Timer // runs from when it is first seen connecting
}

func (builder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	ctx, stop := context.WithCancel(context.Background())
	b := &poolBalancer{ClientConn: cc, stop: stop}
	b.children = endpointsharding.NewBalancer(b, opts, balancer.Get(pickfirst.Name).Build, endpointsharding.Options{})
	go func() {
		for retry.Sleep(ctx, retry.Jitter(resolveEvery)) == nil {
			cc.ResolveNow(resolver.ResolveNowOptions{})
		}
	}()
	return b
}

func nodeOf(endpoint resolver.Endpoint) sharding.Node {
	addr := endpoint.Addresses[0].Addr
	return sharding.Node{ID: cmp.Or(ringhash.HashKey(endpoint), addr), Addr: addr}
}

// distinct keeps the first endpoint with each ID and address, and sorts them, since
// resolvers shuffle their lists and some layouts depend on order.
func distinct(given []resolver.Endpoint) (endpoints []resolver.Endpoint, nodes []sharding.Node) {
	byID, taken := map[string]resolver.Endpoint{}, resolver.NewEndpointMap[bool]()
	for _, endpoint := range given {
		if _, repeated := taken.Get(endpoint); repeated || len(endpoint.Addresses) == 0 {
			continue
		}
		if id := nodeOf(endpoint).ID; byID[id].Addresses == nil {
			byID[id] = endpoint
			taken.Set(endpoint, true)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		endpoints, nodes = append(endpoints, byID[id]), append(nodes, nodeOf(byID[id]))
	}
	return endpoints, nodes
}

func (b *poolBalancer) UpdateClientConnState(s balancer.ClientConnState) error {
	policy, ok := s.BalancerConfig.(*policy)
	if !ok {
		b.ResolverError(fmt.Errorf("only shardgrpc.DialOption may choose %s", policyName))
		return balancer.ErrBadResolverState
	}
	var nodes []sharding.Node
	s.ResolverState.Endpoints, nodes = distinct(s.ResolverState.Endpoints)
	if err := b.setNodes(nodes, policy.pool); err != nil {
		b.ResolverError(err)
		return balancer.ErrBadResolverState
	}
	return b.children.UpdateClientConnState(balancer.ClientConnState{ResolverState: pickfirst.EnableHealthListener(s.ResolverState)})
}

func (b *poolBalancer) setNodes(nodes []sharding.Node, cfg balance.PoolConfig) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pool != nil {
		return b.pool.Update(nodes)
	}
	// As a source, the resolver's later failures become the pool's events.
	b.pool, err = balance.Follow(context.Background(), func(ctx context.Context, report func(balance.Lookup)) {
		b.report = report
		report(balance.Lookup{Nodes: nodes})
		<-ctx.Done()
	}, cfg)
	return err
}

// ResolverError keeps the last list, if there is one.
func (b *poolBalancer) ResolverError(err error) {
	if b.pool != nil {
		b.report(balance.Lookup{Err: err})
		return
	}
	b.ClientConn.UpdateState(balancer.State{
		ConnectivityState: connectivity.TransientFailure,
		Picker:            base.NewErrPicker(fmt.Errorf("shardgrpc: no servers: %w", err)),
	})
}

// UpdateState hears of each change in the children's connections.
func (b *poolBalancer) UpdateState(state balancer.State) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	gone := b.links
	b.latest, b.links = state, map[sharding.Node]*link{}
	for _, child := range endpointsharding.ChildStatesFromPicker(state.Picker) {
		node := nodeOf(child.Endpoint)
		l := cmp.Or(gone[node], &link{state: connectivity.Shutdown})
		delete(gone, node)
		b.links[node] = l
		if next := child.State.ConnectivityState; next != l.state {
			b.enter(node.ID, l, next)
		}
	}
	for _, l := range gone {
		l.endGrace()
	}
	b.publish()
}

func (b *poolBalancer) enter(id string, l *link, state connectivity.State) {
	l.state = state
	switch {
	case state == connectivity.Ready:
		l.endGrace()
		b.pool.MarkUp(id)
	case state == connectivity.TransientFailure:
		l.endGrace()
		b.pool.MarkDown(id)
	case l.grace == nil:
		var timer *time.Timer
		timer = time.AfterFunc(connectGrace, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if l.grace == timer {
				b.pool.MarkDown(id)
				b.publish() // so that the calls that wait pick again
			}
		})
		l.grace = timer
	}
}

func (l *link) endGrace() {
	if l.grace != nil {
		l.grace.Stop()
		l.grace = nil
	}
}

func (b *poolBalancer) publish() {
	p := &picker{pool: b.pool, ready: map[string]balancer.Picker{}, fallback: b.latest.Picker}
	for _, child := range endpointsharding.ChildStatesFromPicker(b.latest.Picker) {
		if child.State.ConnectivityState == connectivity.Ready {
			p.ready[nodeOf(child.Endpoint).ID] = child.State.Picker
		}
	}
	b.ClientConn.UpdateState(balancer.State{ConnectivityState: b.latest.ConnectivityState, Picker: p})
}

func (b *poolBalancer) ExitIdle() { b.children.ExitIdle() }

// UpdateSubConnState is never called, as the children have listeners.
func (*poolBalancer) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}

func (b *poolBalancer) Close() {
	b.stop()
	b.children.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, l := range b.links {
		l.endGrace()
	}
	if b.pool != nil {
		b.pool.Close()
	}
}
