package ownership

import (
	"context"
	"sync/atomic"
	"time"
)

// A lease is a stretch of time in which a run may act. Renewals extend it. Once
// over it stays over, and a later renewal starts another.
type lease struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	now    func() time.Duration
	until  atomic.Int64 // by now; 0 once it is over
}

func newLease(ctx context.Context, now func() time.Duration, until time.Duration) *lease {
	t := &lease{now: now}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.until.Store(int64(until))
	return t
}

// holds reads the clock, since a timer is late after a pause.
func (t *lease) holds() bool { return int64(t.now()) < t.until.Load() }

// extend reports false if the lease is over.
func (t *lease) extend(until time.Duration) bool {
	old := t.until.Load()
	return old != 0 && t.until.CompareAndSwap(old, int64(until))
}

// remaining ends the lease if it has no time left.
func (t *lease) remaining() time.Duration {
	for {
		until := t.until.Load()
		if left := time.Duration(until) - t.now(); left > 0 {
			return left
		}
		if t.until.CompareAndSwap(until, 0) {
			t.cancel(ErrLost)
			return 0
		}
	}
}

func (t *lease) end() {
	t.until.Store(0)
	t.cancel(ErrLost)
}

// A leaseContext ends with its lease. It reads the clock when asked, because the
// lease's timer is late after the process was paused.
type leaseContext struct {
	context.Context
	lease *lease
}

func (c leaseContext) Done() <-chan struct{} {
	c.lease.remaining()
	return c.Context.Done()
}

func (c leaseContext) Err() error {
	c.lease.remaining()
	return c.Context.Err()
}
