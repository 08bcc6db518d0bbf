package lanes_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/lanes"
)

const (
	benchLanes = 8
	benchBatch = 500
	benchItems = 1 << 18 // in a round
)

// BenchmarkVersusChannels alternates a pool with the code it replaces, both
// with an empty handler, and reports the medians.
func BenchmarkVersusChannels(b *testing.B) {
	items := make([]item, 1<<13)
	for i := range items {
		items[i] = item{"user:" + strconv.Itoa(i), i}
	}
	for _, writers := range []int{1, 4} {
		b.Run(fmt.Sprintf("writers=%d", writers), func(b *testing.B) {
			var ours, theirs, ratios []float64
			for b.Loop() {
				pool := nanosPerItem(func() { throughPool(b, items, writers) })
				channels := nanosPerItem(func() { throughChannels(items, writers) })
				ours, theirs, ratios = append(ours, pool), append(theirs, channels), append(ratios, channels/pool)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "lanes-ns/item")
			b.ReportMetric(median(theirs), "channels-ns/item")
			b.ReportMetric(median(ratios), "times-faster")
		})
	}
}

func throughPool(b *testing.B, items []item, writers int) {
	ctx := b.Context()
	pool, err := lanes.New(ctx, lanes.Config{Lanes: benchLanes, BatchSize: benchBatch}, keyOf, discard)
	require.NoError(b, err)
	feed(items, writers, func(it item) {
		if err := pool.Submit(ctx, it); err != nil {
			b.Error(err)
		}
	})
	assert.NoError(b, pool.Close())
}

// throughChannels buffers as much as the pool does, and is spared its delay,
// cancellation and checkpoint.
func throughChannels(items []item, writers int) {
	var workers sync.WaitGroup
	var queues [benchLanes]chan item
	for i := range queues {
		queues[i] = make(chan item, 4*benchBatch)
		workers.Add(1)
		go func() {
			defer workers.Done()
			batch := make([]item, 0, benchBatch)
			for it := range queues[i] {
				if batch = append(batch, it); len(batch) == benchBatch {
					_ = discard(context.Background(), batch)
					batch = batch[:0]
				}
			}
			_ = discard(context.Background(), batch)
		}()
	}
	feed(items, writers, func(it item) { queues[xxhash.Sum64String(it.key)%benchLanes] <- it })
	for _, queue := range queues {
		close(queue)
	}
	workers.Wait()
}

func feed(items []item, writers int, submit func(item)) {
	var wg sync.WaitGroup
	for range writers {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for range benchItems / len(items) / writers {
				for _, it := range items {
					submit(it)
				}
			}
		}()
	}
	wg.Wait()
}

func nanosPerItem(round func()) float64 {
	start := time.Now()
	round()
	return float64(time.Since(start)) / benchItems
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
