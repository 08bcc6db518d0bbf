package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// links keeps one link for each address.
type links struct {
	open    func(addr string) (Server, error)
	key     string // of the record
	logger  *slog.Logger
	changed func() // called when a link fails or recovers
	plans   planCache

	mu     sync.Mutex
	byAddr map[string]*link
	ending map[*conn]*time.Timer // released, and to be closed
	closed atomic.Bool
}

// A link is the way to one address, with its health as this instance sees it.
// Calls never wait for a link that has failed: only polls try it again.
type link struct {
	*links
	addr    string
	conn    atomic.Pointer[conn]  // nil unless it is healthy
	failure atomic.Pointer[error] // of the latest poll
	polling atomic.Bool           // gives one goroutine the use of record
	record  *record               // the latest seen, which saves parsing it again
	dropped atomic.Bool

	// No agent polls an origin, so calls do.
	connecting chan struct{} // holds a token meanwhile
	polled     atomic.Int64  // when, in Unix nanoseconds
}

// A conn is a Server that is known to answer.
type conn struct {
	Server
	run atomic.Pointer[string]
}

func newLinks(open func(addr string) (Server, error), cfg Config, changed func()) *links {
	return &links{
		open: open, key: recordKey(cfg.Name), logger: cfg.Logger, changed: changed,
		byAddr: map[string]*link{}, ending: map[*conn]*time.Timer{},
	}
}

func (ls *links) to(addr string) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byAddr[addr]
	if l == nil {
		l = &link{links: ls, addr: addr, connecting: make(chan struct{}, 1)}
		ls.byAddr[addr] = l
	}
	return l
}

// keep drops the links to all other addresses.
func (ls *links) keep(addrs map[string]bool) {
	var dropped []*link
	ls.mu.Lock()
	for addr, l := range ls.byAddr {
		if !addrs[addr] {
			delete(ls.byAddr, addr)
			dropped = append(dropped, l)
		}
	}
	ls.mu.Unlock()
	for _, l := range dropped {
		l.dropped.Store(true)
		l.release(l.conn.Load())
	}
}

// end closes c after a while. Closing it now would fail the writes under way,
// and each of those costs the node's contents.
func (ls *links) end(c *conn) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.closed.Load() {
		_ = c.Close()
		return
	}
	ls.ending[c] = time.AfterFunc(maxWait, func() {
		_ = c.Close()
		ls.mu.Lock()
		defer ls.mu.Unlock()
		delete(ls.ending, c)
	})
}

func (ls *links) close() {
	ls.closed.Store(true)
	ls.keep(nil)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for c, timer := range ls.ending {
		if timer.Stop() {
			_ = c.Close()
		}
	}
}

// adopt makes the link healthy.
func (l *link) adopt(c *conn) {
	l.conn.Store(c)
	if l.failure.Swap(nil) != nil {
		l.logger.Info("cache: a server answers again", "addr", l.addr)
		l.changed()
	}
	if l.dropped.Load() || l.closed.Load() {
		l.release(c)
	}
}

// release stops the use of c, and reports whether it was in use.
func (l *link) release(c *conn) bool {
	if c == nil || !l.conn.CompareAndSwap(c, nil) {
		return false
	}
	l.end(c)
	return true
}

// note takes the outcome of a call on c, and reports whether it succeeded.
func (l *link) note(ctx context.Context, c *conn, err error) bool {
	if err == nil {
		return true
	}
	if !errors.Is(err, ErrRefused) && ended(ctx) == nil && l.release(c) {
		l.logger.Warn("cache: a call failed", "addr", l.addr, "error", err)
		l.changed()
	}
	return false
}

// ended is ctx.Err, which may lag behind a socket that has the same deadline.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// probe runs check on the link's Server, or on a new one if it has none, and
// sets the link's health by the result.
func (l *link) probe(check func(c *conn, fresh bool) error) bool {
	c := l.conn.Load()
	if c != nil {
		if l.note(context.Background(), c, check(c, false)) {
			return true
		}
		l.release(c)
		return false // It may only have restarted, which the next probe will show.
	}
	server, err := l.open(l.addr)
	if err == nil {
		c = &conn{Server: server}
		if err = check(c, true); err == nil {
			l.adopt(c)
			return true
		}
		_ = c.Close()
	}
	if err = fmt.Errorf("%s: %w", l.addr, err); l.failure.Swap(&err) == nil {
		l.logger.Warn("cache: a server is down", "addr", l.addr, "error", err)
		l.changed()
	}
	return false
}

// poll returns the server's record, or nil if the server fails.
func (l *link) poll() *record {
	healthy := l.probe(func(c *conn, fresh bool) error {
		err := l.readRecord(context.Background(), c, fresh)
		if err == nil {
			run := l.record.run()
			c.run.Store(&run)
		}
		return err
	})
	if !healthy {
		return nil
	}
	return l.record
}

// readRecord gives the server a blank record if it has none from its present
// run. With rewrite it stores the record in any case, which shows that the
// server takes writes.
func (l *link) readRecord(ctx context.Context, c *conn, rewrite bool) error {
	run, err := c.Run(ctx)
	if err != nil {
		return err
	}
	for range 4 {
		stored, err := c.Get(ctx, l.key)
		if err != nil {
			return err
		}
		r := l.record
		if r == nil || !bytes.Equal(r.stored, stored) {
			if r, err = parseRecord(stored, &l.plans); err != nil {
				return err
			}
		}
		blank := r == nil || r.Run != run
		if blank {
			r = blankRecord(run)
		}
		if blank || rewrite {
			swapped, err := c.Swap(ctx, l.key, stored, r.stored, 0)
			if err != nil {
				return err
			}
			if blank && !swapped {
				continue
			}
		}
		l.record = r
		return nil
	}
	return errors.New("it does not keep the cache's record")
}

// replace stores next if the server still has old.
func (l *link) replace(old, next *record) bool {
	c, ctx := l.conn.Load(), context.Background()
	if c == nil {
		return false
	}
	swapped, err := c.Swap(ctx, l.key, old.stored, next.stored, 0)
	return l.note(ctx, c, err) && swapped
}
