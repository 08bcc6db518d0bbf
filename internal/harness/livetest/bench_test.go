package livetest

import (
	"context"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/migrate"
)

const benchRows = 1_000_000

func benchKey(i int) string { return fmt.Sprintf("user:%07d", i) }

// benchValue is 100 bytes long.
func benchValue(key string) string {
	sum := sha512.Sum512([]byte(key))
	return hex.EncodeToString(sum[:50])
}

// loaded returns a cluster whose first store owns every slot, and holds a million rows.
func (k kind[Tx, S]) loaded(b *testing.B, stores int) *cluster[Tx, S] {
	if b.N > 1 {
		b.Skip("run with -benchtime 1x")
	}
	c := k.newCluster(b, stores, 1)
	k.load(b, c.nodes[0].Addr, c.first, func(yield func(key, value string) bool) {
		for i := range benchRows {
			if key := benchKey(i); !yield(key, benchValue(key)) {
				return
			}
		}
	})
	b.ReportMetric(0, "ns/op")
	return c
}

// benchmarkCopy copies a million rows plainly, and then moves them as one move
// to a like store. The copy ends with its last batch; the whole move also
// verifies, commits and purges.
func (k kind[Tx, S]) benchmarkCopy(b *testing.B) {
	c := k.loaded(b, 3)
	start := time.Now()
	require.Equal(b, benchRows, k.plainCopy(b, c.nodes[0].Addr, c.nodes[2].Addr))
	plain := time.Since(start).Seconds()

	var rows int64
	last := map[step]time.Time{}
	mover := c.mover(
		migrate.Config{SlotsPerMove: c.first.Len(), Progress: func(p migrate.Progress) { rows = p.Rows }},
		func(e event) { last[e.step] = time.Now() },
	)
	start = time.Now()
	require.NoError(b, mover.Run(b.Context(), c.plan(c.nodes[1:2])))
	whole, copying := time.Since(start).Seconds(), last[imported].Sub(last[tracking]).Seconds()
	require.GreaterOrEqual(b, rows, int64(benchRows))

	b.ReportMetric(benchRows/plain, "plain-rows/s")
	b.ReportMetric(benchRows/copying, "copy-rows/s")
	b.ReportMetric(plain/copying, "copy/plain")
	b.ReportMetric(plain/whole, "move/plain")
}

// A sample is one timed write.
type sample struct {
	slot       int
	start, end time.Time
	retried    bool
}

// benchmarkWait moves half of a million rows with the given Config, while
// 1,000 writes a second arrive whether or not earlier ones have ended. Few
// writes to moving slots meet a freeze, so those are also reported apart.
func (k kind[Tx, S]) benchmarkWait(b *testing.B, cfg migrate.Config) {
	c := k.loaded(b, 2)
	client, plan := c.client(0), c.plan(c.nodes)
	idle := c.sampleWrites(client, func() { time.Sleep(2 * time.Second) })

	var mu sync.Mutex
	froze, thawed := map[int]time.Time{}, map[int]time.Time{}
	mover := c.mover(cfg, func(e event) {
		if times := map[step]map[int]time.Time{freezing: froze, serving: thawed}[e.step]; times != nil {
			mu.Lock()
			defer mu.Unlock()
			now := time.Now()
			for _, slot := range e.slots {
				times[slot] = now
			}
		}
	})
	var moving, held, others []sample
	start, othersRetried := time.Now(), 0
	for _, s := range c.sampleWrites(client, func() { require.NoError(b, mover.Run(b.Context(), plan)) }) {
		if _, moved := froze[s.slot]; !moved {
			others = append(others, s)
			if s.retried {
				othersRetried++
			}
			continue
		}
		moving = append(moving, s)
		if s.end.After(froze[s.slot]) && s.start.Before(thawed[s.slot]) {
			held = append(held, s)
		}
	}
	b.ReportMetric(time.Since(start).Seconds(), "move-s")
	b.ReportMetric(percentile(idle, 99), "idle-p99-ms")
	b.ReportMetric(percentile(moving, 99), "moving-p99-ms")
	b.ReportMetric(percentile(others, 99), "other-p99-ms")
	b.ReportMetric(float64(othersRetried), "other-refused")
	b.ReportMetric(float64(len(held)), "frozen-writes")
	b.ReportMetric(percentile(held, 100), "frozen-max-ms")
}

// sampleWrites writes to random keys, one a millisecond, while job runs.
func (c *cluster[Tx, S]) sampleWrites(client *migrate.Client[Tx], job func()) []sample {
	ctx := c.tb.Context()
	running, stop := context.WithCancel(ctx)
	defer stop()
	var samples []*sample
	var group errgroup.Group
	group.Go(func() error {
		for due := time.Now(); running.Err() == nil; due = due.Add(time.Millisecond) {
			time.Sleep(time.Until(due))
			key := benchKey(rand.IntN(benchRows))
			s := &sample{slot: c.first.Slot(key), start: due}
			samples = append(samples, s)
			group.Go(func() error {
				attempts := 0
				err := client.Do(ctx, key, func(tx Tx) error {
					attempts++
					return c.put(ctx, tx, key, benchValue(due.String()))
				})
				s.end, s.retried = time.Now(), attempts > 1
				return err
			})
		}
		return nil
	})
	job()
	stop()
	require.NoError(c.tb, group.Wait())
	values := make([]sample, len(samples))
	for i, s := range samples {
		values[i] = *s
	}
	return values
}

// percentile returns a wait in milliseconds, or 0 if there are no samples.
func percentile(samples []sample, percent int) float64 {
	if len(samples) == 0 {
		return 0
	}
	waits := make([]time.Duration, len(samples))
	for i, s := range samples {
		waits[i] = s.end.Sub(s.start)
	}
	slices.Sort(waits)
	return waits[(len(waits)*percent-1)/100].Seconds() * 1000
}

// benchmarkGuard alternates plain and guarded writes from one client, and
// reports the median of each.
func (k kind[Tx, S]) benchmarkGuard(b *testing.B) {
	const writes = 5000
	c, ctx := k.loaded(b, 1), b.Context()
	client, plainPut := c.client(0), k.plainPut(b, c.nodes[0].Addr)
	guardedPut := func(ctx context.Context, key, value string) error {
		return client.Do(ctx, key, func(tx Tx) error { return k.put(ctx, tx, key, value) })
	}
	timed := func(put func(ctx context.Context, key, value string) error) sample {
		key := benchKey(rand.IntN(benchRows))
		value, start := benchValue(time.Now().String()), time.Now()
		require.NoError(b, put(ctx, key, value))
		return sample{start: start, end: time.Now()}
	}
	var plain, guarded []sample
	for range writes {
		plain, guarded = append(plain, timed(plainPut)), append(guarded, timed(guardedPut))
	}
	b.ReportMetric(1000*percentile(plain, 50), "plain-µs")
	b.ReportMetric(1000*percentile(guarded, 50), "guarded-µs")
	b.ReportMetric(percentile(guarded, 50)/percentile(plain, 50), "guarded/plain")
}

func (k kind[Tx, S]) benchmark(b *testing.B) {
	b.Run("copy", k.benchmarkCopy)
	b.Run("wait", func(b *testing.B) { k.benchmarkWait(b, migrate.Config{}) })
	b.Run("eager", func(b *testing.B) { k.benchmarkWait(b, migrate.Config{Concurrency: 2, SlotsPerMove: 1024}) })
	b.Run("guard", k.benchmarkGuard)
}
