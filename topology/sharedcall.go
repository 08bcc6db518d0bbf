package topology

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A sharedCall runs one call at a time, and lets callers share the result of one
// that began after they arrived. singleflight would hand them an earlier one,
// which may have missed the very swap that they are asking about.
type sharedCall struct {
	begun atomic.Uint64

	turn  *semaphore.Weighted // a lock that a context can give up on; covers the rest
	ended uint64              // the number of the last call with a result to share
	err   error
}

func (c *sharedCall) do(ctx context.Context, call func() error) error {
	arrived := c.begun.Load()
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.turn.Release(1)
	if c.ended > arrived {
		return c.err
	}
	number := c.begun.Add(1)
	err := call()
	if err == nil || ctx.Err() == nil { // one caller's deadline is not the others' failure
		c.ended, c.err = number, err
	}
	return err
}
