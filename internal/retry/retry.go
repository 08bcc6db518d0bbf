// Package retry has the library's one sleep and its one retry loop.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Sleep waits for d, or until ctx ends, and returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Jitter returns a random time from half of d to one and a half.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(max(d, 1)) }

// A Backoff is a schedule of pauses between tries.
type Backoff struct {
	First  time.Duration // the first pause
	Factor float64       // by which each pause grows; zero keeps them equal
	Max    time.Duration // the longest pause; zero for no limit
	Tries  int           // zero for no limit
	Jitter bool          // keeps rivals from trying in step
}

// Do calls op until it succeeds, fails with an error that transient rejects, or
// has had its tries. If ctx ends in a pause, the error wraps both ctx's and op's last.
func (b Backoff) Do(ctx context.Context, transient func(error) bool, op func() error) error {
	pause := b.First
	for try := 1; ; try++ {
		err := op()
		if err == nil || try == b.Tries || !transient(err) {
			return err
		}
		wait := pause
		if b.Jitter {
			wait = Jitter(pause)
		}
		if ended := Sleep(ctx, wait); ended != nil {
			if errors.Is(err, ended) {
				return err
			}
			return fmt.Errorf("%w, after %w", ended, err)
		}
		pause = time.Duration(float64(pause) * max(b.Factor, 1))
		if b.Max > 0 {
			pause = min(pause, b.Max)
		}
	}
}

var errNotYet = errors.New("still waiting")

// Until asks until the answer is yes or an error, or ctx ends. It ignores Tries.
func (b Backoff) Until(ctx context.Context, ask func() (bool, error)) error {
	b.Tries = 0
	var failure error
	err := b.Do(ctx, func(error) bool { return true }, func() error {
		var yes bool
		if yes, failure = ask(); yes || failure != nil {
			return nil
		}
		return errNotYet
	})
	if err != nil {
		return ctx.Err()
	}
	return failure
}
