package cache

import (
	"context"
	"fmt"
	"time"
)

// These are part of the protocol: all instances must have the same.
const (
	// leaseTime is how long a plan may be used, from the start of its reading.
	leaseTime = 500 * time.Millisecond
	// settleTime outlasts every lease, also on a clock that runs a tenth slower.
	settleTime = leaseTime + leaseTime/9
	// takeoverTime is how long an instance waits for the majority of a list
	// that is not its own, before it goes on without.
	takeoverTime = 5 * time.Second
)

const (
	renewTime = leaseTime * 2 / 5
	idleTime  = 10 * time.Second // without a call, after which the agent stops
	maxWait   = 5 * time.Second  // of a call, for the instances to agree
)

// A lease is the right to use a view for a time, and the outcome of a round.
type lease struct {
	*view
	until    time.Time
	members  *members      // with which the round ran
	err      error         // why the plan cannot be changed
	idle     bool          // the agent has stopped, so that this is no news
	replaced chan struct{} // closed once there is a later lease
}

// newLease returns a lease that has run out.
func newLease(v *view) *lease { return &lease{view: v, idle: true, replaced: make(chan struct{})} }

func (l *lease) valid() bool { return time.Until(l.until) > 0 }

func (c *Cache) publish(l *lease) { close(c.lease.Swap(l).replaced) }

// current returns the latest lease, and keeps the agent at work.
func (c *Cache) current() *lease {
	if !c.used.Load() {
		c.used.Store(true)
		c.start()
	}
	return c.lease.Load()
}

var errNoAgreement = fmt.Errorf("%w: the instances did not agree within %v", ErrUnavailable, maxWait)

// nextLease waits for the lease that follows l.
func (c *Cache) nextLease(ctx context.Context, l *lease, deadline time.Time) (*lease, error) {
	c.current()
	if c.isClosed() {
		return nil, ErrClosed
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-l.replaced:
		return c.lease.Load(), nil
	case <-c.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-timer.C:
		return nil, errNoAgreement
	}
}

// hurry asks the agent for a round at once.
func (c *Cache) hurry() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cache) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.running && !c.isClosed() {
		c.running = true
		c.stopped.Add(1)
		go c.run()
	}
}

// run renews the lease until the cache is closed or idle.
func (c *Cache) run() {
	defer c.stopped.Done()
	timer := time.NewTimer(renewTime)
	defer timer.Stop()
	for lastUsed := time.Now(); ; {
		timer.Reset(time.Until(c.agent.renew()))
		select {
		case <-c.closed:
			return
		case <-c.wake:
		case <-timer.C:
		}
		if c.used.Swap(false) {
			lastUsed = time.Now()
		} else if time.Since(lastUsed) > idleTime && c.stop() {
			return
		}
	}
}

// stop lets the agent rest, unless a call has just come.
func (c *Cache) stop() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used.Load() {
		return false
	}
	c.running = false
	c.agent.stuckSince = time.Time{}
	c.publish(newLease(c.lease.Load().view))
	return true
}
