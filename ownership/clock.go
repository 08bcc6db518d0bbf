package ownership

import (
	"cmp"
	"context"
	"time"
)

// A clock is one process's sense of time. Its readings mean nothing to another.
type clock struct {
	now   func() time.Duration // monotonic and positive
	after func(time.Duration) <-chan time.Time
	wall  func() time.Time // only ever a floor for tokens
}

func systemClock() clock {
	start := time.Now().Add(-time.Second)
	return clock{now: func() time.Duration { return time.Since(start) }, after: time.After, wall: time.Now}
}

// sleep waits for d or for wake, which may be nil, and reports whether ctx is still live.
func (c clock) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-c.after(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// timing has the intervals that follow from a TTL.
type timing struct {
	ttl       time.Duration // for which peers wait
	lease     time.Duration // for which a member acts; the rest allows for drift
	heartbeat time.Duration // between renewals
	poll      time.Duration // between reads of the store; a takeover may wait for two
	timeout   time.Duration // of one call to the store

	// The rest govern a drain.
	prompt                      time.Duration // a call that takes longer delays its handoff
	pause, longPause            time.Duration // for which a rebalance holds new calls: at first, and at most
	streamPatience, jobPatience time.Duration // for which a rebalance waits before it tells the calls
	requestGrace, jobGrace      time.Duration // which they have after that
}

// handoffPoll is the shortest time between reads of a peer's record during a handoff.
const handoffPoll = 2 * time.Millisecond

// timingFor takes a grace of 0 for the defaults.
func timingFor(ttl, grace time.Duration) timing {
	return timing{
		ttl: ttl, lease: ttl - ttl/10, heartbeat: ttl / 4, poll: min(ttl/10, 150*time.Millisecond), timeout: ttl / 2,
		prompt: 50 * time.Millisecond, pause: 100 * time.Millisecond, longPause: time.Second,
		streamPatience: ttl, jobPatience: 3 * ttl,
		requestGrace: cmp.Or(grace, ttl), jobGrace: cmp.Or(grace, 30*time.Second),
	}
}
