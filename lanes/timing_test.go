//go:build go1.25

package lanes_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/lanes"
)

// These tests run on a fake clock, and synctest fails any that leaks a goroutine.

func TestBatchesFlushOnSizeOnDelayAndOnClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		sizes := map[time.Duration]int{}
		pool := start(t, lanes.Config{Lanes: 1, BatchSize: 3, Delay: 10 * time.Second},
			func(_ context.Context, batch []item) error {
				sizes[time.Since(began)] += len(batch)
				return nil
			})
		for _, step := range []struct{ items, thenSeconds int }{{3, 5}, {1, 9}, {1, 6}, {1, 1}} {
			submit(t, pool, make([]item, step.items)...)
			time.Sleep(time.Duration(step.thenSeconds) * time.Second)
		}
		require.NoError(t, pool.Close())
		// The delay counts from a batch's first item, which came at 5 s.
		assert.Equal(t, map[time.Duration]int{0: 3, 15 * time.Second: 2, 21 * time.Second: 1}, sizes)
	})
}

func TestOverdueBatchFillsUntilItsLaneIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		pool := start(t, lanes.Config{}, func(_ context.Context, batch []item) error {
			sizes = append(sizes, len(batch))
			time.Sleep(time.Minute)
			return nil
		})
		for range 5 {
			submit(t, pool, item{})
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Minute)
		assert.EqualValues(t, 5, pool.Checkpoint())
		require.NoError(t, pool.Close())
		assert.Equal(t, []int{1, 4}, sizes)
	})
}

// stalled returns a pool with one full lane, whose handler waits to be told
// what to return, and the result of one more Submit, which is blocked.
func stalled(poolCtx, submitCtx context.Context, t *testing.T) (*lanes.Pool[item], chan<- error, <-chan error) {
	t.Helper()
	results, blocked := make(chan error), make(chan error, 1)
	pool, err := lanes.New(poolCtx, lanes.Config{Lanes: 1, BatchSize: 2, Backlog: 2}, keyOf,
		func(ctx context.Context, _ []item) error {
			select {
			case err := <-results:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	require.NoError(t, err)
	submit(t, pool, make([]item, 6)...)
	go func() { blocked <- pool.Submit(submitCtx, item{}) }()
	synctest.Wait()
	require.Empty(t, blocked, "the seventh item must wait")
	return pool, results, blocked
}

func TestBlockedSubmitGoesOnWhenABatchFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, results, blocked := stalled(t.Context(), t.Context(), t)
		results <- nil
		require.NoError(t, <-blocked)
		close(results)
		require.NoError(t, pool.Close())
		assert.EqualValues(t, 7, pool.Checkpoint())
	})
}

func TestBlockedSubmitHonoursItsOwnContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		pool, results, blocked := stalled(t.Context(), ctx, t)
		require.ErrorIs(t, <-blocked, context.DeadlineExceeded)
		close(results)
		synctest.Wait()
		require.ErrorIs(t, pool.Submit(ctx, item{}), context.DeadlineExceeded, "even though there is room")
		require.NoError(t, pool.Close())
		assert.EqualValues(t, 6, pool.Checkpoint())
	})
}

func TestBlockedSubmitIsRefusedByClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, results, blocked := stalled(t.Context(), t.Context(), t)
		wait := inParallel(2, func(int) { assert.NoError(t, pool.Close()) })
		assert.ErrorIs(t, <-blocked, lanes.ErrClosed)
		close(results)
		wait()
		assert.EqualValues(t, 6, pool.Checkpoint())
	})
}

func TestFailureReachesSubmitAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, results, blocked := stalled(t.Context(), t.Context(), t)
		results <- errBoom
		assert.ErrorIs(t, <-blocked, errBoom)
		assert.EqualError(t, pool.Close(), "lanes: batch that begins with item 1: boom")
		assert.ErrorIs(t, pool.Close(), errBoom)
		assert.ErrorIs(t, pool.Submit(t.Context(), item{}), errBoom)
	})
}

func TestCancellingStopsThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		pool, _, blocked := stalled(ctx, t.Context(), t)
		cancel()
		assert.ErrorIs(t, <-blocked, context.Canceled)
		assert.ErrorIs(t, pool.Close(), context.Canceled)
		assert.Zero(t, pool.Checkpoint())
	})
}

func TestCancelledPoolNeedsNoClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(context.Background())
		pool, err := lanes.New(ctx, lanes.Config{}, keyOf, discard)
		require.NoError(t, err)
		submit(t, pool, item{})
		cancel()
		assert.ErrorIs(t, pool.Submit(t.Context(), item{}), context.Canceled)
	})
}

func TestCheckpointStopsBeforeTheFailedRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var finished []int
		pool := start(t, lanes.Config{Lanes: 1000, BatchSize: 1}, func(ctx context.Context, batch []item) error {
			switch batch[0].n {
			case 3:
				time.Sleep(time.Second)
				return errBoom
			case 7:
				<-ctx.Done()
				return ctx.Err()
			}
			mu.Lock()
			defer mu.Unlock()
			finished = append(finished, batch[0].n)
			return nil
		})
		submit(t, pool, item{"a", 1}, item{"b", 2}, item{"c", 3}, item{"d", 4}, item{"e", 5}, item{"c", 6}, item{"f", 7})
		assert.ErrorIs(t, pool.Close(), errBoom, "the first failure, and not the cancellation that it caused")
		assert.ElementsMatch(t, []int{1, 2, 4, 5}, finished)
		assert.EqualValues(t, 2, pool.Checkpoint())
	})
}

func TestRetryHoldsTheLaneAndBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []int
		var times []time.Time
		pool := start(t, lanes.Config{BatchSize: 1, Retries: 9, Backoff: time.Second},
			func(_ context.Context, batch []item) error {
				order, times = append(order, batch[0].n), append(times, time.Now())
				if len(order) < 10 {
					return errBoom
				}
				return nil
			})
		submit(t, pool, item{"a", 1}, item{"a", 2})
		require.NoError(t, pool.Close())
		require.Equal(t, []int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2}, order)
		for i, longest := range []float64{1, 2, 4, 8, 16, 32, 64, 64, 64} {
			assert.InDelta(t, 0.75*longest, times[i+1].Sub(times[i]).Seconds(), 0.25*longest, "pause %d", i)
		}
	})
}

func TestRetriesEnd(t *testing.T) {
	isEOF := func(err error) bool { return errors.Is(err, io.EOF) }
	for name, c := range map[string]struct {
		cfg   lanes.Config
		calls int
		want  error
	}{
		"at once by default":       {lanes.Config{}, 1, errBoom},
		"when they are used up":    {lanes.Config{Retries: 2}, 3, errBoom},
		"on a permanent error":     {lanes.Config{Retries: 2, Retryable: isEOF}, 1, errBoom},
		"when the context is done": {lanes.Config{Retries: 2, Backoff: time.Hour}, 1, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began, calls := time.Now(), 0
				pool, err := lanes.New(ctx, c.cfg, keyOf, func(context.Context, []item) error {
					calls++
					return errBoom
				})
				require.NoError(t, err)
				submit(t, pool, item{})
				assert.ErrorIs(t, pool.Close(), c.want)
				assert.Equal(t, c.calls, calls)
				assert.LessOrEqual(t, time.Since(began), time.Minute)
			})
		})
	}
}
