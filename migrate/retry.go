package migrate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sharding/sharding/topology"
)

// verdicts are the errors that another try would not change.
var verdicts = []error{
	ErrFenced, ErrScheme, ErrInvalid, ErrStalePlan, ErrUnprepared, ErrAborted,
	topology.ErrNotFound, topology.ErrInvalid,
}

// retry calls op, which must be safe to repeat, up to six times in 0.6 seconds.
func retry(ctx context.Context, op func() error) error {
	for pause := 5 * time.Millisecond; ; pause *= 3 {
		err := op()
		if err == nil || pause > time.Second || slices.ContainsFunc(verdicts, func(v error) bool { return errors.Is(err, v) }) {
			return err
		}
		if ended := sleep(ctx, pause); ended != nil {
			if errors.Is(err, ended) {
				return err
			}
			return errors.Join(ended, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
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

// outlasting returns a context that ends a while after ctx does, so that a
// cancelled mover can still put things in order.
func outlasting(ctx context.Context) (context.Context, context.CancelFunc) {
	const grace = 30 * time.Second
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = sleep(longer, grace) // ends early once the work is done
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
