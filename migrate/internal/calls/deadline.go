// Package calls has the deadlines, retries and goroutines with which a mover calls stores.
package calls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// ShortTimeout is how long to wait for a node that the work at hand can do without.
const ShortTimeout = 2 * time.Second

// permanent are the errors that another try would not change.
var permanent = []error{
	protocol.ErrFenced, protocol.ErrScheme, protocol.ErrInvalid, protocol.ErrStalePlan, protocol.ErrUnprepared, protocol.ErrAborted, protocol.ErrNeedsUpgrade, protocol.ErrSchemaChanged,
	topology.ErrNotFound, topology.ErrInvalid,
}

// Retry calls op, which must be safe to repeat, up to six times in 0.6 seconds.
func Retry(ctx context.Context, op func() error) error {
	transient := func(err error) bool {
		return !slices.ContainsFunc(permanent, func(p error) bool { return errors.Is(err, p) })
	}
	return retry.Backoff{First: 5 * time.Millisecond, Factor: 3, Tries: 6}.Do(ctx, transient, op)
}

// Within gives op a deadline, and takes its passing to mean that a node hangs.
func Within(ctx context.Context, limit time.Duration, op func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := op(limited)
	if err != nil && Expired(limited) && !Expired(ctx) && !errors.Is(err, protocol.ErrUnreachable) {
		return fmt.Errorf("%w: no answer within %v (%w)", protocol.ErrUnreachable, limit, err)
	}
	return err
}

// RetryWithin is Retry with one deadline for all the tries, as in Within.
func RetryWithin(ctx context.Context, limit time.Duration, op func(context.Context) error) error {
	return Within(ctx, limit, func(ctx context.Context) error { return Retry(ctx, func() error { return op(ctx) }) })
}

// Expired reports whether ctx has ended or its deadline has passed. A socket with
// the same deadline can fail a moment before ctx.Err does.
func Expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// Outlasting returns a context that ends a while after ctx does, so that a
// cancelled mover can still put things in order.
func Outlasting(ctx context.Context) (context.Context, context.CancelFunc) {
	const grace = 30 * time.Second
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = retry.Sleep(longer, grace) // ends early once the work is done
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
