package cache

import (
	"context"
	"fmt"
	"time"
)

// An origin is a server that Config.From names. It has plain values and no record.
type origin struct{ *link }

func (c *Cache) origin(key string) origin { return origin{c.from.to(c.cfg.From(key))} }

// sharing reports whether other programs still write the origins, which are then all that is read.
func (c *Cache) sharing(v *view) bool { return c.cfg.From != nil && !c.cfg.Move && v.from == open }

// moving reports whether a miss may be filled from an origin.
func (c *Cache) moving(v *view) bool { return c.cfg.Move && v.from == open }

// reader returns the way to the server, or nil if it is down. A server that is
// down is tried again in the background.
func (o origin) reader() *conn {
	if c := o.conn.Load(); c != nil {
		return c
	}
	if o.failure.Load() == nil {
		o.connect()
	} else if last, now := o.polled.Load(), time.Now().UnixNano(); time.Duration(now-last).Abs() > renewTime && o.polled.CompareAndSwap(last, now) {
		go o.connect()
	}
	return o.conn.Load()
}

func (o origin) connect() {
	failure := o.failure.Load()
	o.connecting <- struct{}{}
	defer func() { <-o.connecting }()
	if o.conn.Load() == nil && o.failure.Load() == failure { // or else another call has just tried
		o.probe(func(c *conn, _ bool) error {
			_, err := c.Get(context.Background(), o.key)
			return err
		})
	}
}

func (o origin) get(ctx context.Context, key string) []byte { return get(ctx, o, key) }

// rereadOrigin is reread for a plain value, which must keep its expiry.
func (c *Cache) rereadOrigin(ctx context.Context, v *view, key string) *entry {
	o, start := c.origin(key), time.Now()
	conn := o.reader()
	if conn == nil {
		return nil
	}
	ttl, err := conn.TTL(ctx, key)
	if !o.note(ctx, conn, err) || ttl < 0 {
		return nil
	}
	e := newEntry(o.get(ctx, key), ttl)
	if ttl > 0 {
		e.expires -= int64(time.Since(start))
	}
	if v = c.since(v); e.value == nil || v == nil || !c.moving(v) {
		return nil
	}
	return e
}

// writeOrigin writes key where From says, for as long as any instance reads it there.
func (c *Cache) writeOrigin(ctx context.Context, v *view, key string, e *entry) error {
	switch {
	case v.from == closed:
		return nil
	case c.cfg.From == nil, c.forsaken.Load():
		return errBlocked
	}
	var (
		value []byte
		ttl   time.Duration
	)
	if e != nil {
		value, ttl = append([]byte{}, e.value...), e.ttl()
	}
	o := c.origin(key)
	if conn := o.reader(); conn != nil {
		if refusal, err := put(ctx, conn, key, value, ttl); o.note(ctx, conn, err) {
			return refusal
		}
	}
	if !c.cfg.Move {
		return fmt.Errorf("%w: %s is down, and other programs may read it", ErrUnavailable, o.addr)
	}
	if !c.forsaken.Swap(true) {
		c.cfg.Logger.Warn("cache: a write has missed a server of From, so the move ends", "addr", o.addr)
		c.hurry()
	}
	return errBlocked
}
