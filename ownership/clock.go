package ownership

import (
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

// A pace is the intervals that follow from a TTL.
type pace struct {
	ttl     time.Duration // for which peers wait
	lease   time.Duration // for which a member acts; the rest allows for drift
	beat    time.Duration // between renewals
	poll    time.Duration // between looks at the store; a takeover may wait for two
	timeout time.Duration // of one call to the store
}

// brisk is the time between looks at a peer in the midst of a handoff.
const brisk = 2 * time.Millisecond

func paceOf(ttl time.Duration) pace {
	return pace{ttl: ttl, lease: ttl - ttl/10, beat: ttl / 4, poll: min(ttl/10, 150*time.Millisecond), timeout: ttl / 2}
}
