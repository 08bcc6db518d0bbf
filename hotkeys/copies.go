package hotkeys

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sharding/sharding"
)

// Copies spreads the reads of hot values. While a key is split, its readers keep
// short-lived copies under its salted keys, and each read takes one of them.
// Writers write the key itself, as they would without it.
//
// Each function is given a stored key, and must route by that key.
type Copies[V any] struct {
	// Fleet says which keys are split, and hears of each read.
	Fleet *Fleet
	// Get reads a value or a copy.
	Get func(ctx context.Context, stored string) (value V, found bool, err error)
	// Put writes a copy that must expire after ttl, which is at least a millisecond.
	Put func(ctx context.Context, stored string, value V, ttl time.Duration) error
	// MaxAge is how long a read may go on returning a value after it was replaced,
	// beyond the time that a Put takes; 0 means one second.
	MaxAge time.Duration
}

// Read returns key's value, and has the fleet observe the read if there is one.
// When a copy's node fails, it reads the key itself.
func (c Copies[V]) Read(ctx context.Context, key string) (value V, found bool, err error) {
	switch {
	case c.Fleet == nil || c.Get == nil || c.Put == nil || c.MaxAge < 0:
		return value, false, fmt.Errorf("%w: Copies needs Fleet, Get and Put, and a MaxAge that is not negative", ErrInvalid)
	case strings.Contains(key, sharding.SaltMarker):
		return value, false, fmt.Errorf("%w: %.80q", sharding.ErrReservedKey, key)
	}
	// An old table does no harm here, since a missing copy is filled from the key itself.
	if stored := c.Fleet.latest().CopyKey(key); stored == key {
		value, found, err = c.Get(ctx, key)
	} else {
		value, found, err = c.readCopy(ctx, key, stored)
	}
	// A key with no value has no copies, so splitting it would only add reads.
	if found {
		c.Fleet.Observe(key)
	}
	return value, found, err
}

func (c Copies[V]) readCopy(ctx context.Context, key, stored string) (V, bool, error) {
	value, found, failure := c.Get(ctx, stored)
	if found && failure == nil {
		return value, true, nil
	}
	start := time.Now()
	value, found, err := c.Get(ctx, key)
	if err != nil {
		return value, false, err
	}
	// The copy's age counts from the read, so a slow reader cannot revive an old value.
	if ttl := cmp.Or(c.MaxAge, time.Second) - time.Since(start); found && failure == nil && ttl >= time.Millisecond {
		failure = c.Put(ctx, stored, value, ttl)
	}
	if failure != nil {
		c.Fleet.cfg.OnError(fmt.Errorf("hotkeys: copy %q: %w", stored, failure))
	}
	return value, found, nil
}
