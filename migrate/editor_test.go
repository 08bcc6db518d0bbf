//go:build go1.25

package migrate_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

// A crowd is a fleet in which each of five nodes gives a slot to each of twelve.
type crowd struct {
	*fleet
	plan *sharding.Plan

	mu            sync.Mutex
	random        *rand.Rand
	swaps, shared int // and those that left two moves with one epoch
}

const crowdSlots = 5 * 12

func newCrowd(t *testing.T, seed uint64) *crowd {
	var ids []string
	for i := range 12 {
		ids = append(ids, fmt.Sprint("n", i))
	}
	c := &crowd{fleet: &fleet{cluster: emptyCluster(t)}, random: rand.New(rand.NewPCG(seed, 0))}
	c.plan = &sharding.Plan{From: modulo(t, crowdSlots, ids[:5]...), To: modulo(t, crowdSlots, ids...)}
	require.NoError(t, c.mover(migrate.Config{}, nil).InitLayout(t.Context(), c.plan.From))
	c.client = c.connect(c.topo)
	for key := range crowdSlots {
		c.put(strconv.Itoa(key), "first")
	}
	return c
}

func (c *crowd) chance(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

// slowly makes swaps slow, and loses the request or the reply of one call in so many.
func (c *crowd) slowly(oneIn int) hook {
	return func(call string, next func() error) error {
		swap := call[:4] == "swap"
		if time.Sleep(time.Duration(c.chance(1000)) * time.Microsecond); swap {
			time.Sleep(20 * time.Millisecond)
		}
		fate := c.chance(2 * oneIn)
		if fate == 0 {
			return errBroken
		}
		err := next()
		if swap && err == nil {
			c.inspect()
		}
		if fate == 1 {
			return errBroken
		}
		return err
	}
}

func (c *crowd) inspect() {
	doc := c.document()
	epochs, seats := map[uint64]bool{}, map[string]bool{}
	for _, move := range doc.Moves {
		epochs[move.Epoch] = true
		seats[fmt.Sprint(move.Epoch, " ", move.From)], seats[fmt.Sprint(move.Epoch, " ", move.To)] = true, true
	}
	assert.Len(c.t, seats, 2*len(doc.Moves), "a node is in two moves of one epoch: %v", doc.Moves)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.swaps++; len(epochs) < len(doc.Moves) {
		c.shared++
	}
}

func (c *crowd) underWrites(job func()) {
	ctx, stop := context.WithCancel(c.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			c.put(strconv.Itoa(c.chance(2*crowdSlots)), strconv.Itoa(i))
			time.Sleep(3 * time.Millisecond)
		}
	})
	job()
	stop()
	writer.Wait()
}

func TestConcurrentMovesShareSwaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, seeded.Seed(t))
		c.underWrites(func() {
			require.NoError(t, c.mover(migrate.Config{Concurrency: 16}, c.slowly(1<<29)).Run(t.Context(), c.plan))
		})
		c.requireAt(c.plan.To)
		assert.Less(t, c.swaps, crowdSlots) // of three for each move
		assert.Positive(t, c.shared)
	})
}

func TestNoSwapOutlastsACancelledCall(t *testing.T) {
	type job func(*migrate.Mover, context.Context, *sharding.Plan) error
	for name, job := range map[string]job{
		"Run":     (*migrate.Mover).Run,
		"Recover": func(m *migrate.Mover, ctx context.Context, _ *sharding.Plan) error { return m.Recover(ctx) },
	} {
		inBubble(t, name, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			plan := c.plan("b")
			unpurged := c.mover(migrate.Config{}, func(call string, next func() error) error {
				if call == "a purge" {
					return errBroken
				}
				return next()
			})
			require.ErrorIs(t, unpurged.Run(t.Context(), plan), errBroken)
			require.Len(t, c.document().Moves, 1)

			ctx, cancel := context.WithCancel(t.Context())
			var swapped atomic.Bool
			_ = job(c.mover(migrate.Config{Concurrency: 2}, once("swap", func(next func() error) error {
				cancel()
				time.Sleep(time.Second)
				defer swapped.Store(true)
				return next()
			})), ctx, plan)
			assert.True(t, swapped.Load())
			time.Sleep(time.Minute) // or a failure would end in a deadlock
		})
	}
}

func TestConcurrentMovesSurviveFaultsAndRivals(t *testing.T) {
	first := seeded.Seed(t)
	for seed := first; seed < first+*runs/5; seed++ {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, seed)
			c.underWrites(func() {
				var rivals sync.WaitGroup
				for range 3 {
					rivals.Go(func() {
						time.Sleep(time.Duration(c.chance(1000)) * time.Millisecond)
						ctx, cancel := context.WithTimeout(t.Context(), time.Duration(c.chance(1500))*time.Millisecond)
						defer cancel()
						err := c.mover(migrate.Config{Concurrency: 2 + c.chance(16)}, c.slowly(20)).Run(ctx, c.plan)
						assert.NotErrorIs(t, err, migrate.ErrUnprepared, "seed %d", seed)
						assert.NotErrorIs(t, err, migrate.ErrMismatch, "seed %d", seed)
					})
				}
				rivals.Wait()
				require.NoError(t, c.mover(migrate.Config{Concurrency: 8}, nil).Run(t.Context(), c.plan), "seed %d", seed)
			})
			c.requireAt(c.plan.To)
		})
	}
}
