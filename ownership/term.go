package ownership

import (
	"context"
	"sync/atomic"
	"time"
)

// A term is a stretch of time in which a run may act. Renewals extend it. Once
// over it stays over, and a later renewal starts another.
type term struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	now    func() time.Duration
	until  atomic.Int64 // by now; 0 once it is over
}

func newTerm(ctx context.Context, now func() time.Duration, until time.Duration) *term {
	t := &term{now: now}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.until.Store(int64(until))
	return t
}

// holds reads the clock, since a timer is late after a pause.
func (t *term) holds() bool { return int64(t.now()) < t.until.Load() }

// extend reports false if the term is over.
func (t *term) extend(until time.Duration) bool {
	old := t.until.Load()
	return old != 0 && t.until.CompareAndSwap(old, int64(until))
}

// remaining ends the term if it has no time left.
func (t *term) remaining() time.Duration {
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

func (t *term) end() {
	t.until.Store(0)
	t.cancel(ErrLost)
}

// A punctual context is one within a term, and ends with it even just after a pause.
type punctual struct {
	context.Context
	term *term
}

func (c punctual) Done() <-chan struct{} {
	c.term.remaining()
	return c.Context.Done()
}

func (c punctual) Err() error {
	c.term.remaining()
	return c.Context.Err()
}
