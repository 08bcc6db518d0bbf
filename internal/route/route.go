// Package route is the way of a client's call: find the key's owner, try it, and after
// a refusal refresh the topology and try again.
package route

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// A Router finds the store, of type S, that owns a key. It is safe for concurrent use.
type Router[S any] struct {
	Current func() *Routes[S] // the latest that the follower has
	refresh func(context.Context) error
}

// Routes are one version of the topology, with its stores.
type Routes[S any] struct {
	*cluster.State        // nil if there is an error
	seen           uint64 // the version, which is known even then
	Err            error  // why nothing can be routed by this version
	Store          func(id string) S
	Owned          func() map[string][]int // the table's, worked out once and not to be changed
}

// New returns a router over follower, which must stay open. as turns the
// follower's stores into the type that the router hands out.
func New[T, S any](follower *topology.Follower[T], as func(T) S) *Router[S] {
	var latest atomic.Pointer[Routes[S]]
	var building sync.Mutex
	current := func() *Routes[S] {
		if r := latest.Load(); r != nil && r.seen == follower.Snapshot().Document.Version {
			return r
		}
		building.Lock()
		defer building.Unlock()
		snapshot := follower.Snapshot()
		if r := latest.Load(); r != nil && r.seen == snapshot.Document.Version {
			return r
		}
		r := &Routes[S]{seen: snapshot.Document.Version, Store: func(id string) S {
			store, _ := snapshot.Routes.Client(id) // id is from the same snapshot
			return as(store)
		}}
		r.State, r.Err = cluster.Of(snapshot.Document)
		r.Owned = sync.OnceValue(func() map[string][]int { return r.Table.Owned() })
		latest.Store(r)
		return r
	}
	return &Router[S]{Current: current, refresh: follower.Refresh}
}

// Do calls attempt with the key's owner, and again each time that it fails with
// ErrFenced, until ctx ends. It tells report of the whole call, unless that is nil.
func (c *Router[S]) Do(ctx context.Context, key string, report func(context.Context, protocol.CallEvent), attempt func(S, protocol.Call) error) error {
	var event protocol.CallEvent
	if report == nil {
		return c.do(ctx, key, attempt, &event)
	}
	start := time.Now()
	event.Err = c.do(ctx, key, attempt, &event)
	event.Elapsed = time.Since(start)
	report(ctx, event)
	return event.Err
}

func (c *Router[S]) do(ctx context.Context, key string, attempt func(S, protocol.Call) error, event *protocol.CallEvent) error {
	var waiting time.Time
	for ; ; event.Retries++ {
		r := c.Current()
		if r.Err != nil {
			return r.Err
		}
		if err := r.Table.CheckKey(key); err != nil {
			return err
		}
		call := protocol.Call{Keyspace: r.Table, Slot: r.Table.Slot(key), Key: key}
		event.Node = r.Table.Owner(call.Slot)
		store := r.Store(event.Node)
		err := attempt(store, call)
		if r.Before != nil && errors.Is(err, protocol.ErrFenced) { // the store may be yet to follow the cut
			err = attempt(store, protocol.Call{Keyspace: r.Before, Slot: r.Before.Slot(key), Key: key})
		}
		switch {
		case errors.Is(err, protocol.ErrUnreachable):
			return cluster.Blame(event.Node, err)
		case !errors.Is(err, protocol.ErrFenced):
			return err
		}
		err = c.Await(ctx, &waiting, r.seen, cluster.Blame(event.Node, err))
		if event.Held = time.Since(waiting); err != nil {
			return err
		}
	}
}

// Await refreshes the topology after a refusal under the given version, and
// pauses if that brings no news. since is when the call was first refused.
func (c *Router[S]) Await(ctx context.Context, since *time.Time, version uint64, refusal error) error {
	if since.IsZero() {
		*since = time.Now()
	}
	waited := time.Since(*since)

	// If the move is aborted, the same node serves the slot again. So a refresh that
	// fails or hangs is no reason to stop trying.
	limited, cancel := context.WithTimeout(ctx, max(waited, time.Second))
	refreshErr := c.refresh(limited)
	cancel()
	if errors.Is(refreshErr, sharding.ErrClosed) {
		return refreshErr
	}

	var pause time.Duration
	if c.Current().seen == version {
		pause = min(max(waited/4, time.Millisecond), 250*time.Millisecond)
	}
	ended := retry.Sleep(ctx, pause)
	if ended == nil {
		return nil
	}
	// Only the refusal's text is kept. Were ErrFenced wrapped, an enclosing Do
	// would take this error for a refusal of its own.
	reason := refusal.Error()
	if refreshErr != nil && !errors.Is(refreshErr, ended) {
		reason += "; refreshing: " + refreshErr.Error()
	}
	return fmt.Errorf("%w: %w (%s)", protocol.ErrUnavailable, ended, reason)
}
