package lanes_test

import (
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/lanes"
)

type item struct {
	key string
	n   int
}

var errBoom = errors.New("boom")

func keyOf(it item) string                  { return it.key }
func discard(context.Context, []item) error { return nil }

func start(t *testing.T, cfg lanes.Config, handle func(context.Context, []item) error) *lanes.Pool[item] {
	t.Helper()
	pool, err := lanes.New(t.Context(), cfg, keyOf, handle)
	require.NoError(t, err)
	return pool
}

func submit(t *testing.T, pool *lanes.Pool[item], items ...item) {
	t.Helper()
	for _, it := range items {
		require.NoError(t, pool.Submit(t.Context(), it))
	}
}

func inParallel(n int, f func(i int)) (wait func()) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Add(1)
		go func() {
			defer wg.Done()
			f(i)
		}()
	}
	return wg.Wait
}

// Each key's counter is a plain int, so the race detector also sees any two
// items of a key that run at once. Close arrives while the writers are at work.
func TestEveryAcceptedItemRunsOnceAndInOrder(t *testing.T) {
	const writers, keysEach = 4, 10
	random := seeded.Rand(t)
	for range 30 {
		cfg := lanes.Config{
			Lanes: 1 + random.IntN(9), BatchSize: 1 + random.IntN(80), Backlog: 1 + random.IntN(3),
			Delay: time.Duration(1 + random.IntN(100_000)),
		}
		var accepted, handled [writers * keysEach]int
		var total atomic.Int64
		enough := make(chan struct{})
		pool := start(t, cfg, func(_ context.Context, batch []item) error {
			assert.NotEmpty(t, batch)
			assert.LessOrEqual(t, len(batch), cfg.BatchSize)
			for _, it := range batch {
				k, _ := strconv.Atoi(it.key)
				assert.Equal(t, handled[k], it.n)
				handled[k]++
				if total.Add(1) == 2000 {
					close(enough)
				}
			}
			return nil
		})
		wait := inParallel(writers, func(writer int) {
			for i := 0; ; i++ {
				k := writer*keysEach + i%keysEach
				if err := pool.Submit(t.Context(), item{strconv.Itoa(k), accepted[k]}); err != nil {
					assert.ErrorIs(t, err, lanes.ErrClosed)
					return
				}
				accepted[k]++
			}
		})
		<-enough
		require.NoError(t, pool.Close())
		wait()
		require.Equal(t, accepted, handled, "%+v", cfg)
		require.Equal(t, total.Load(), pool.Checkpoint())
	}
}

func TestCheckpointIsSafeWhileRunningAndExactOnceStopped(t *testing.T) {
	const items = 2000
	random := seeded.Rand(t)
	for range 30 {
		var done [items + 1]atomic.Bool
		finished := func() (n int64) {
			for done[n].Load() {
				n++
			}
			return n
		}
		bad := random.IntN(items)
		cfg := lanes.Config{Lanes: 1 + random.IntN(9), BatchSize: 1 + random.IntN(80), Backlog: 1, Delay: time.Millisecond}
		pool := start(t, cfg, func(_ context.Context, batch []item) error {
			for _, it := range batch {
				if it.n == bad {
					return errBoom
				}
			}
			for _, it := range batch {
				done[it.n].Store(true)
			}
			return nil
		})
		var last int64
		for n := 0; n < items && pool.Submit(t.Context(), item{strconv.Itoa(random.IntN(50)), n}) == nil; n++ {
			if n%16 == 0 {
				checkpoint := pool.Checkpoint()
				require.LessOrEqual(t, checkpoint, finished())
				require.GreaterOrEqual(t, checkpoint, last)
				last = checkpoint
			}
		}
		require.ErrorIs(t, pool.Close(), errBoom)
		require.Equal(t, finished(), pool.Checkpoint())
	}
}

// Short batches share one counter, and long ones ask each lane for its count.
func TestCheckpointIsSafeWithSeveralSubmitters(t *testing.T) {
	const writers, each = 4, 2000
	for _, batchSize := range []int{2, 32} {
		var handled atomic.Int64
		pool := start(t, lanes.Config{Lanes: 4, BatchSize: batchSize, Delay: time.Millisecond}, func(_ context.Context, batch []item) error {
			handled.Add(int64(len(batch)))
			return nil
		})
		var submitters sync.WaitGroup
		for range writers {
			submitters.Add(1)
			go func() {
				defer submitters.Done()
				var last int64
				for n := range each {
					err := pool.Submit(t.Context(), item{strconv.Itoa(n), n})
					checkpoint := pool.Checkpoint()
					if !assert.NoError(t, err) || !assert.LessOrEqual(t, checkpoint, handled.Load()) || !assert.GreaterOrEqual(t, checkpoint, last) {
						return
					}
					last = checkpoint
				}
			}()
		}
		submitters.Wait()
		require.NoError(t, pool.Close())
		assert.EqualValues(t, writers*each, pool.Checkpoint())
	}
}

func TestSubmitAfterCloseIsAnError(t *testing.T) {
	pool := start(t, lanes.Config{}, discard)
	require.NoError(t, pool.Close())
	assert.ErrorIs(t, pool.Submit(t.Context(), item{}), lanes.ErrClosed)
	assert.NoError(t, pool.Close())
	assert.Zero(t, pool.Checkpoint())
}

func TestMergeFoldsEachKeyInOrderAndOnlyOnce(t *testing.T) {
	var got [][]item
	pool, err := lanes.NewMerging(t.Context(),
		lanes.Config{Lanes: 1, BatchSize: 5, Delay: time.Hour, Retries: 1, Backoff: 1}, keyOf,
		func(earlier, later item) item { return item{earlier.key, earlier.n*10 + later.n} },
		func(_ context.Context, batch []item) error {
			if got = append(got, append([]item(nil), batch...)); len(got) == 1 {
				return errBoom
			}
			return nil
		})
	require.NoError(t, err)
	submit(t, pool, item{"a", 1}, item{"b", 2}, item{"a", 3}, item{"c", 4}, item{"a", 5}, item{"b", 6}, item{"b", 7})
	require.NoError(t, pool.Close())

	first := []item{{"a", 135}, {"b", 2}, {"c", 4}}
	assert.Equal(t, [][]item{first, first, {{"b", 67}}}, got)
	assert.EqualValues(t, 7, pool.Checkpoint(), "it counts items as submitted")
}

func TestPanicsBecomeErrors(t *testing.T) {
	fail := func(context.Context, []item) error { return io.EOF }
	for name, c := range map[string]struct {
		key       func(item) string
		merge     func(a, b item) item
		handle    func(context.Context, []item) error
		retryable func(error) bool
	}{
		"key":       {key: func(item) string { panic(errBoom) }, handle: discard},
		"merge":     {key: keyOf, merge: func(_, _ item) item { panic(errBoom) }, handle: discard},
		"handle":    {key: keyOf, handle: func(context.Context, []item) error { panic(errBoom) }},
		"Retryable": {key: keyOf, handle: fail, retryable: func(error) bool { panic(errBoom) }},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := lanes.Config{Delay: time.Hour, Retries: math.MaxInt, Retryable: c.retryable}
			pool, err := lanes.NewMerging(t.Context(), cfg, c.key, c.merge, c.handle)
			require.NoError(t, err)
			for range 2 {
				assert.Equal(t, name == "key", errors.Is(pool.Submit(t.Context(), item{}), errBoom))
			}
			err = pool.Close()
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorContains(t, err, "TestPanicsBecomeErrors.func", "the stack")
			assert.Zero(t, pool.Checkpoint())
		})
	}
}

func TestHandlerThatEndsItsGoroutineFailsThePool(t *testing.T) {
	pool := start(t, lanes.Config{}, func(context.Context, []item) error {
		runtime.Goexit()
		return nil
	})
	submit(t, pool, item{})
	assert.ErrorContains(t, pool.Close(), "ended its goroutine")
}

func TestBadConfigIsRefused(t *testing.T) {
	for want, cfg := range map[string]lanes.Config{
		"Lanes is -1":     {Lanes: -1},
		"Lanes is 65537":  {Lanes: 65537},
		"BatchSize is -2": {BatchSize: -2},
		"Delay is -1s":    {Delay: -time.Second},
		"Backlog is -3":   {Backlog: -3},
		"Retries is -4":   {Retries: -4},
		"Backoff is -1ns": {Backoff: -1},
	} {
		_, err := lanes.New(t.Context(), cfg, keyOf, discard)
		assert.ErrorIs(t, err, lanes.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := lanes.New(t.Context(), lanes.Config{}, nil, discard)
	assert.ErrorContains(t, err, "key is nil")
	_, err = lanes.New(t.Context(), lanes.Config{}, keyOf, nil)
	assert.ErrorContains(t, err, "handle is nil")
}

func TestLimitsAreNotAllocatedUpFront(t *testing.T) {
	pool := start(t, lanes.Config{BatchSize: math.MaxInt, Backlog: math.MaxInt, Delay: math.MaxInt64}, discard)
	submit(t, pool, item{"a", 1}, item{"b", 2})
	require.NoError(t, pool.Close())
	assert.EqualValues(t, 2, pool.Checkpoint())
}

func TestSubmitDoesNotAllocateForEachItem(t *testing.T) {
	pool := start(t, lanes.Config{}, discard)
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(10_000, func() { _ = pool.Submit(ctx, item{key: "a"}) }))
	assert.NoError(t, pool.Close())
}
