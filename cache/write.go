package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

// Set stores a value for ttl, or without expiry if ttl is zero. Once it has
// returned nil or [ErrRefused], no instance reads an older value.
//
// If the key's node is down, nothing is stored. The first writes to find it so
// wait about half a second, until every instance has stopped reading it.
func (c *Cache) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if ttl < 0 {
		return fmt.Errorf("%w: ttl is %v", ErrInvalid, ttl)
	}
	return c.write(ctx, key, newEntry(value, ttl))
}

// Delete removes a key. Once it has returned nil, no instance reads an older
// value. It waits as [Cache.Set] does.
func (c *Cache) Delete(ctx context.Context, key string) error { return c.write(ctx, key, nil) }

// errBlocked says that a write must wait for a change of the plan.
var errBlocked = errors.New("blocked")

// write stores e, or deletes if e is nil, until it has done so everywhere that a
// view says, and finds that view still in force.
func (c *Cache) write(ctx context.Context, key string, e *entry) error {
	err := ctx.Err()
	var deadline time.Time
	for l := c.current(); err == nil; l, err = c.nextLease(ctx, l, deadline) {
		usable := l.valid() && len(l.open) > 0
		if usable {
			outcome := c.writeAll(ctx, l.view, key, e)
			if now := c.lease.Load(); !errors.Is(outcome, errBlocked) && now.view == l.view && now.valid() {
				return outcome
			}
		}
		if l.err != nil && l == c.lease.Load() {
			if !usable { // It can promise nothing, but should leave no more behind than it must.
				_ = c.writeAll(ctx, l.view, key, nil)
			}
			return l.err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(maxWait)
		} else if time.Now().After(deadline) {
			return errNoAgreement
		}
	}
	return err
}

// writeAll writes to key's owner in each list, the oldest first: see [Cache.carry].
func (c *Cache) writeAll(ctx context.Context, v *view, key string, e *entry) error {
	// A write that is abandoned may still arrive, after a later one.
	ctx = context.WithoutCancel(ctx)
	outcome := c.writeOrigin(ctx, v, key, e)
	blocked := errors.Is(outcome, errBlocked)
	if c.sharing(v) {
		e = nil // The other programs would not delete a copy.
	}
	var last *node
	for _, l := range v.written {
		n := v.owner(l, key)
		if n == last || n.Phase.is(closed) {
			continue
		}
		last = n
		err := c.writeNode(ctx, v, n, key, e)
		blocked, outcome = blocked || errors.Is(err, errBlocked), cmp.Or(outcome, err)
	}
	if blocked {
		return errBlocked
	}
	return outcome
}

// stampFor returns the oldest open list in which n owns key, as the one that
// most instances know, or nil if n may store no value for key.
func (v *view) stampFor(n *node, key string) *layout {
	if !n.Phase.is(open) {
		return nil
	}
	for _, l := range v.open {
		if len(v.written) == 1 || v.owner(l, key) == n {
			return l
		}
	}
	return nil
}

func (c *Cache) writeNode(ctx context.Context, v *view, n *node, key string, e *entry) error {
	conn := n.writer()
	if conn == nil || c.doubts.has(v.era, n.id, n.Phase) {
		if n.failure.Load() != nil { // or else the next poll may mend the link, at less cost
			c.doubt(v, n)
		}
		return errBlocked
	}
	var (
		stored []byte
		ttl    time.Duration
	)
	if l := v.stampFor(n, key); e != nil && l != nil {
		stored, ttl = e.stamped(n, l)
	}
	refusal, err := put(ctx, conn, c.prefix+key, stored, ttl)
	if !n.note(ctx, conn, err) {
		c.doubt(v, n)
		return errBlocked
	}
	return refusal
}

// put stores a value. If that is nil or the server refuses it, put deletes the key.
func put(ctx context.Context, s Server, key string, value []byte, ttl time.Duration) (refusal, err error) {
	if value != nil {
		if refusal = s.Set(ctx, key, value, ttl); !errors.Is(refusal, ErrRefused) {
			return nil, refusal
		}
	}
	return refusal, s.Delete(ctx, key)
}

func (c *Cache) doubt(v *view, n *node) {
	if c.doubts.add(v.era, n.id, n.Phase) {
		c.cfg.Logger.Warn("cache: a write has missed a node, so its contents are given up", "node", n.id)
		c.hurry()
	}
}

// doubts are the nodes that have missed a write of this instance, or may still
// receive one late. Each must close before a write to it counts.
type doubts struct {
	mu  sync.RWMutex
	set map[doubt]bool
}

type doubt struct {
	era    int64
	id     string
	closed phase // which ends it
}

func (d *doubts) add(era int64, id string, p phase) (added bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.set == nil {
		d.set = map[doubt]bool{}
	}
	key := doubt{era, id, p.reach(closed)}
	added, d.set[key] = !d.set[key], true
	return added
}

func (d *doubts) has(era int64, id string, p phase) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.set[doubt{era, id, p.reach(closed)}]
}

// prune forgets the doubts that p has ended.
func (d *doubts) prune(p *plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.set, func(key doubt, _ bool) bool {
		state, listed := p.Nodes[key.id]
		return key.era != p.Era || !listed || state.Phase >= key.closed
	})
}
