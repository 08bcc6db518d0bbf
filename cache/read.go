package cache

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	maxHeirs  = 4 // a value whose stamp needs more is stamped anew, before its list is forgotten
	claimSize = 8
	claimTime = 2 * time.Second
)

// Get returns a key's value, which the caller may keep and change. A node that
// is down means a miss, so the error is only ever ctx's or [ErrClosed].
func (c *Cache) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	v, err := c.readable(ctx)
	switch {
	case v == nil:
		return nil, false, err
	case c.sharing(v):
		value = c.origin(key).get(ctx, key)
	default:
		home := v.owner(v.newest(), key)
		value = c.resolve(ctx, v, home, key, home.get(ctx, c.prefix+key))
	}
	if value == nil {
		return nil, false, ended(ctx)
	}
	return value, true, nil
}

// readable returns a view under a lease that runs, or nil if there is none.
func (c *Cache) readable(ctx context.Context) (*view, error) {
	err := ctx.Err()
	var deadline time.Time
	for l := c.current(); err == nil; l, err = c.nextLease(ctx, l, deadline) {
		if l.valid() && len(l.open) > 0 {
			return l.view, nil
		}
		if !l.idle && (l.err != nil || len(l.open) == 0) {
			return nil, nil
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(2 * leaseTime)
		}
	}
	if errors.Is(err, ErrUnavailable) {
		return nil, nil
	}
	return nil, err
}

// resolve returns key's value or nil, given what its newest owner has stored.
func (c *Cache) resolve(ctx context.Context, v *view, home *node, key string, stored []byte) []byte {
	if e, l, heirs := v.check(home, key, stored); l != nil {
		if heirs > maxHeirs {
			renewed, ttl := e.stamped(home, l)
			home.swap(ctx, c.prefix+key, stored, renewed, ttl)
		}
		return e.value
	}
	tried := append(make([]*node, 0, 4), home)
	for _, l := range slices.Backward(v.open[:len(v.open)-1]) {
		source := v.owner(l, key)
		if slices.Contains(tried, source) {
			continue
		}
		tried = append(tried, source)
		if e, l, _ := v.check(source, key, source.get(ctx, c.prefix+key)); l != nil {
			c.carry(ctx, v, key, stored, func() *entry { return c.reread(ctx, v, source, key) })
			return e.value
		}
	}
	if !c.moving(v) {
		return nil
	}
	value := c.origin(key).get(ctx, key)
	if value != nil {
		c.carry(ctx, v, key, stored, func() *entry { return c.rereadOrigin(ctx, v, key) })
	}
	return value
}

// carry copies a value to key's newest owner, which had stored. It leaves a
// claim there before it reads the source. Writes go to the source first, so one
// that this reading misses removes the claim, and the copy fails. So does it if
// the claim is evicted.
func (c *Cache) carry(ctx context.Context, v *view, key string, stored []byte, read func() *entry) {
	home, claim := v.owner(v.newest(), key), binary.BigEndian.AppendUint64(nil, rand.Uint64())
	if len(stored) == claimSize || !home.swap(ctx, c.prefix+key, stored, claim, claimTime) {
		return
	}
	copied, ttl := []byte{}, claimTime // a miss, which lets the next read try again
	if e := read(); e != nil {
		copied, ttl = e.stamped(home, v.newest())
	}
	home.swap(ctx, c.prefix+key, claim, copied, ttl)
}

// since returns the present view, or nil unless it has a lease and sends copies
// where v does. A copy must ask after it has read, for it may have been held up
// until its source was no longer written.
func (c *Cache) since(v *view) *view {
	l := c.lease.Load()
	if !l.valid() || l.era != v.era || len(l.open) == 0 || l.newest().id != v.newest().id {
		return nil
	}
	return l.view
}

func (c *Cache) reread(ctx context.Context, v *view, source *node, key string) *entry {
	stored := source.get(ctx, c.prefix+key)
	if v = c.since(v); v == nil {
		return nil
	}
	if source = v.nodes[source.id]; source == nil || !source.Phase.is(open) {
		return nil
	}
	if e, l, _ := v.check(source, key, stored); l != nil {
		return &e
	}
	return nil
}

// A source is a node or an origin.
type source interface {
	comparable
	reader() *conn
	note(ctx context.Context, c *conn, err error) bool
}

func get[S source](ctx context.Context, from S, key string) []byte {
	c := from.reader()
	if c == nil {
		return nil
	}
	if stored, err := c.Get(ctx, key); from.note(ctx, c, err) {
		return stored
	}
	return nil
}

func (n *node) get(ctx context.Context, key string) []byte { return get(ctx, n, key) }

func (n *node) swap(ctx context.Context, key string, old, value []byte, ttl time.Duration) bool {
	c := n.reader()
	if c == nil {
		return false
	}
	swapped, err := c.Swap(ctx, key, old, value, ttl)
	return n.note(ctx, c, err) && swapped
}
