package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/topology"
)

// verdicts are the errors that another try would not change.
var verdicts = []error{
	ErrFenced, ErrScheme, ErrInvalid, ErrStalePlan, ErrUnprepared, ErrAborted, ErrNeedsUpgrade, ErrSchemaChanged,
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

// A recess runs a part of a watched operation that is not the store's doing.
type recess func(part func() error) error

// watched runs an operation of any length, but ends it if the store takes more
// than limit to get from one recess to the next.
func watched(ctx context.Context, limit time.Duration, op func(context.Context, recess) error) error {
	silence := fmt.Errorf("%w: no answer for %v", ErrUnreachable, limit)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(limit, func() { cancel(silence) })
	defer timer.Stop()
	err := op(ctx, func(part func() error) error {
		timer.Stop()
		defer timer.Reset(limit)
		return part()
	})
	if err != nil && errors.Is(context.Cause(ctx), silence) {
		return fmt.Errorf("%w (%s)", silence, err.Error())
	}
	return err
}

// A pacer hears of each step of a long operation, and may make it wait.
type pacer = func(ctx context.Context, rows int) error

// paced is watched for an operation that is safe to repeat, and whose recesses are its calls of pace.
func paced(ctx context.Context, limit time.Duration, pace pacer, op func(context.Context, pacer) error) error {
	return watched(ctx, limit, func(ctx context.Context, apart recess) error {
		aside := func(ctx context.Context, rows int) error { return apart(func() error { return pace(ctx, rows) }) }
		return retry(ctx, func() error { return op(ctx, aside) })
	})
}

// spawn runs job in a group, where neither a panic nor runtime.Goexit can pass for success.
func spawn(group *errgroup.Group, job func() error) {
	group.Go(func() error {
		result := make(chan error, 1)
		go func() {
			err := panics.ErrGoexit
			defer func() { result <- err }()
			err = panics.Catch(job)
		}()
		return <-result
	})
}

// independently calls fn on the items at once, and returns every failure.
func independently[T any](items []T, fn func(i int, item T) error) error {
	const most = 256
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(most)
	for i, item := range items {
		errs[i] = panics.ErrGoexit
		group.Go(func() error {
			errs[i] = panics.Catch(func() error { return fn(i, item) })
			return nil
		})
	}
	_ = group.Wait() // the failures are in errs
	return errors.Join(errs...)
}
