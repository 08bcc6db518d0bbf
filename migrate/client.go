package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// A Client sends each call to the store that owns its key, even while the key
// moves. Tx is the stores' handle on a transaction or script. A Client is safe
// for concurrent use.
type Client[Tx any] struct {
	current func() (routes[Tx], error)
	refresh func(context.Context) error
}

// routes is one version of the topology, without the stores' own type.
type routes[Tx any] struct {
	version uint64
	layout  *sharding.Slots
	stores  interface {
		store(id string) Guard[Tx]
	}
}

type storesOf[Tx any, S Guard[Tx]] struct{ *sharding.Routes[S] }

func (s storesOf[Tx, S]) store(id string) Guard[Tx] {
	store, _ := s.Client(id) // id is from the same snapshot
	return store
}

// NewClient returns a client that routes by follower, which must stay open.
func NewClient[Tx any, S Guard[Tx]](follower *topology.Follower[S]) *Client[Tx] {
	return &Client[Tx]{
		refresh: follower.Refresh,
		current: func() (routes[Tx], error) {
			snapshot := follower.Snapshot()
			layout, err := slotsOf(snapshot.Document.Layout)
			return routes[Tx]{snapshot.Document.Version, layout, storesOf[Tx, S]{snapshot.Routes}}, err
		},
	}
}

// Do runs fn as one transaction or script on the store that owns key. fn may
// touch the keys of that slot alone; hash tags keep related keys together.
//
// If the store refuses, because the slot is frozen or has moved, Do refreshes
// the topology and calls fn again, so fn should have no other effects. When ctx
// ends first, the error wraps [ErrUnavailable] and ctx's error. No other failure
// is retried: a write that timed out may have been committed.
func (c *Client[Tx]) Do(ctx context.Context, key string, fn func(Tx) error) error {
	var waiting time.Time
	for {
		r, err := c.current()
		if err != nil {
			return err
		}
		call := Call{Keyspace: r.layout, Slot: r.layout.Slot(key), Key: key}
		err = r.stores.store(r.layout.Locate(key)).Do(ctx, call, fn)
		if !errors.Is(err, ErrFenced) {
			return err
		}
		if err := c.await(ctx, &waiting, r.version, err); err != nil {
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
	if r, _ := c.current(); r.version == version {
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
