package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// A Client sends each call to the store that owns its key, even while the key
// moves. Tx is the stores' handle on a transaction or script. A Client is safe
// for concurrent use.
type Client[Tx any] struct {
	current func() *routes[Tx]
	refresh func(context.Context) error
	events  func(context.Context, CallEvent)

	start, end string // the keys that a read across shards covers
}

// routes is one version of the topology, without the stores' own type.
type routes[Tx any] struct {
	*cluster // nil if there is an err
	version  uint64
	err      error
	store    func(id string) Guard[Tx]
}

// NewClient returns a client that routes by follower, which must stay open.
func NewClient[Tx any, S Guard[Tx]](follower *topology.Follower[S]) *Client[Tx] {
	var latest atomic.Pointer[routes[Tx]]
	var building sync.Mutex
	current := func() *routes[Tx] {
		if r := latest.Load(); r != nil && r.version == follower.Snapshot().Document.Version {
			return r
		}
		building.Lock()
		defer building.Unlock()
		snapshot := follower.Snapshot()
		if r := latest.Load(); r != nil && r.version == snapshot.Document.Version {
			return r
		}
		r := &routes[Tx]{version: snapshot.Document.Version, store: func(id string) Guard[Tx] {
			store, _ := snapshot.Routes.Client(id) // id is from the same snapshot
			return store
		}}
		r.cluster, r.err = clusterOf(snapshot.Document)
		latest.Store(r)
		return r
	}
	return &Client[Tx]{current: current, refresh: follower.Refresh}
}

// Err returns why no call can be routed by the present topology, or nil. For one
// in an older format it is [ErrNeedsUpgrade].
func (c *Client[Tx]) Err() error { return c.current().err }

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
	var event CallEvent
	if c.events == nil {
		return c.do(ctx, key, fn, &event)
	}
	start := time.Now()
	event.Err = c.do(ctx, key, fn, &event)
	event.Elapsed = time.Since(start)
	c.events(ctx, event)
	return event.Err
}

func (c *Client[Tx]) do(ctx context.Context, key string, fn func(Tx) error, event *CallEvent) error {
	var waiting time.Time
	for ; ; event.Retries++ {
		r := c.current()
		if r.err != nil {
			return r.err
		}
		if err := r.table.CheckKey(key); err != nil {
			return err
		}
		call := Call{Keyspace: keyspaceOf(r.table), Slot: r.table.Slot(key), Key: key}
		event.Node = r.table.Owner(call.Slot)
		store := r.store(event.Node)
		err := store.Do(ctx, call, fn)
		if r.before != nil && errors.Is(err, ErrFenced) { // the store may be yet to follow the cut
			err = store.Do(ctx, Call{Keyspace: keyspaceOf(r.before), Slot: r.before.Slot(key), Key: key}, fn)
		}
		switch {
		case errors.Is(err, ErrUnreachable):
			return blame(event.Node, err)
		case !errors.Is(err, ErrFenced):
			return err
		}
		err = c.await(ctx, &waiting, r.version, blame(event.Node, err))
		if event.Held = time.Since(waiting); err != nil {
			return err
		}
	}
}

// await refreshes the topology after a refusal under the given version, and
// pauses if that brings no news. since is when the call was first refused.
func (c *Client[Tx]) await(ctx context.Context, since *time.Time, version uint64, refusal error) error {
	if since.IsZero() {
		*since = time.Now()
	}
	waited := time.Since(*since)

	// An abort thaws a slot where it is, so a refresh that fails or hangs is no
	// reason to stop trying.
	limited, cancel := context.WithTimeout(ctx, max(waited, time.Second))
	refreshErr := c.refresh(limited)
	cancel()
	if errors.Is(refreshErr, sharding.ErrClosed) {
		return refreshErr
	}

	var pause time.Duration
	if c.current().version == version {
		pause = min(max(waited/4, time.Millisecond), 250*time.Millisecond)
	}
	ended := sleep(ctx, pause)
	if ended == nil {
		return nil
	}
	// Only the refusal's text is kept. Were ErrFenced wrapped, an enclosing Do
	// would take this error for a refusal of its own.
	reason := refusal.Error()
	if refreshErr != nil && !errors.Is(refreshErr, ended) {
		reason += "; refreshing: " + refreshErr.Error()
	}
	return fmt.Errorf("%w: %w (%s)", ErrUnavailable, ended, reason)
}
