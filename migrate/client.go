package migrate

import (
	"context"

	"github.com/sharding/sharding/internal/route"
	"github.com/sharding/sharding/topology"
)

// A Client sends each call to the store that owns its key, even while the key
// moves. Tx is the stores' handle on a transaction or script. A Client is safe
// for concurrent use.
type Client[Tx any] struct {
	router *route.Router[Guard[Tx]]
	events func(context.Context, CallEvent)

	start, end string // the keys that a read across shards covers
}

// NewClient returns a client that routes by follower, which must stay open.
func NewClient[Tx any, S Guard[Tx]](follower *topology.Follower[S]) *Client[Tx] {
	return &Client[Tx]{router: route.New(follower, func(store S) Guard[Tx] { return store })}
}

// Err returns why no call can be routed by the present topology, or nil. For one
// in an older format it is [ErrNeedsUpgrade].
func (c *Client[Tx]) Err() error { return c.router.Current().Err }

// WithEvents returns a client that also tells report of each call of Do, on the
// caller's goroutine and with its context.
func (c *Client[Tx]) WithEvents(report func(context.Context, CallEvent)) *Client[Tx] {
	observed := *c
	observed.events = report
	return &observed
}

// Do runs fn as one transaction or script on the store that owns key. fn may
// touch the keys of that slot alone; hash tags keep related keys together.
//
// If the store refuses, because the slot is frozen or has moved, Do refreshes
// the topology and calls fn again, so fn should have no other effects. When ctx
// ends first, the error wraps [ErrUnavailable] and ctx's error. No other failure
// is retried: a write that timed out may have been committed. If the node is
// down, the error is a [NodeError] that wraps [ErrUnreachable].
func (c *Client[Tx]) Do(ctx context.Context, key string, fn func(Tx) error) error {
	return c.router.Do(ctx, key, c.events, func(store Guard[Tx], call Call) error { return store.Do(ctx, call, fn) })
}
