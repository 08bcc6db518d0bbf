package calls

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding/migrate/protocol"
)

// ErrReaddressed means that a node fell silent, and now has another address.
var ErrReaddressed = fmt.Errorf("%w: it has been given a new address", protocol.ErrUnreachable)

// A Watchdog ends an operation of any length when its store falls silent.
type Watchdog struct {
	limit, doubt *time.Timer
	patience     Patience
}

// Patience says how long a store may be silent.
type Patience struct {
	Limit time.Duration
	// After each Doubt of silence, Readdressed is asked whether to wait on.
	Doubt       time.Duration
	Readdressed func(context.Context) bool
}

// Watched runs op, and cancels it if patience runs out between two calls of the watchdog's Pause.
func Watched(ctx context.Context, patience Patience, op func(context.Context, Watchdog) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := fmt.Errorf("%w: no answer for %v", protocol.ErrUnreachable, patience.Limit)
	w := Watchdog{patience: patience}
	w.limit = time.AfterFunc(patience.Limit, func() { cancel(silence) })
	defer w.limit.Stop()
	w.doubt = time.NewTimer(patience.Doubt)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.doubt.C:
			}
			if patience.Readdressed(ctx) {
				cancel(ErrReaddressed)
			}
			w.doubt.Reset(patience.Doubt)
		}
	}()
	err := op(ctx, w)
	if cause := context.Cause(ctx); err != nil && (errors.Is(cause, silence) || errors.Is(cause, ErrReaddressed)) {
		return fmt.Errorf("%w (%s)", cause, err.Error())
	}
	return err
}

// Pause runs work that is the caller's own, and so must not count against the store.
func (w Watchdog) Pause(work func() error) error {
	w.limit.Stop()
	w.doubt.Stop()
	defer w.limit.Reset(w.patience.Limit)
	defer w.doubt.Reset(w.patience.Doubt)
	return work()
}
