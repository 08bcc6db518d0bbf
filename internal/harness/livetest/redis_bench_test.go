package livetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

func moveRedis(c *cluster[redis.Tx, *redis.Store], cfg migrate.Config, nodes []sharding.Node) {
	mover, err := migrate.NewMover(c.topology(0), c.store, cfg)
	require.NoError(c.tb, err)
	require.NoError(c.tb, mover.Run(c.tb.Context(), c.plan(nodes)))
}

// BenchmarkRedisHash moves one hash, with default settings, while a field is set
// or deleted 100 times a second. The servers time their own commands.
func BenchmarkRedisHash(b *testing.B) {
	for _, durable := range []bool{true, false} {
		for _, fields := range []int{benchRows / 10, benchRows} {
			b.Run(fmt.Sprintf("durable=%t/fields=%d", durable, fields), func(b *testing.B) { benchmarkHash(b, durable, fields) })
		}
	}
}

func benchmarkHash(b *testing.B, durable bool, fields int) {
	if b.N > 1 {
		b.Skip("run with -benchtime 1x")
	}
	const key = "hash"
	c, ctx := redisKind(durable).newCluster(b, 2, 1), b.Context()
	source, target := plainRedis(b, c.nodes[0].Addr), plainRedis(b, c.nodes[1].Addr)
	for from := 0; from < fields; from += 10 * redisPage {
		var pairs []string
		for i := from; i < from+10*redisPage; i++ {
			pairs = append(pairs, benchKey(i), benchValue(benchKey(i)))
		}
		require.NoError(b, source.HSet(ctx, key, pairs).Err())
	}
	for _, server := range []*goredis.Client{source, target} {
		require.NoError(b, server.Do(ctx, "config", "set", "slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000).Err())
		require.NoError(b, server.Do(ctx, "slowlog", "reset").Err())
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	client, want := c.client(0), int64(fields)
	var writes []sample
	var writer errgroup.Group
	writer.Go(func() error {
		for tick := time.Tick(10 * time.Millisecond); running.Err() == nil; <-tick {
			field, start := benchKey(rand.IntN(2*fields)), time.Now()
			err := client.Do(ctx, key, func(tx redis.Tx) error {
				if len(writes)%3 == 0 {
					removed, err := tx.HDel(ctx, key, field).Result()
					want -= removed
					return err
				}
				added, err := tx.HSet(ctx, key, field, benchValue(start.String())).Result()
				want += added
				return err
			})
			if writes = append(writes, sample{start: start, end: time.Now()}); err != nil {
				return err
			}
		}
		return nil
	})
	var frozen time.Duration
	start := time.Now()
	moveRedis(c, migrate.Config{Events: func(e migrate.Event) { frozen = max(frozen, e.Frozen) }}, c.nodes[1:])
	b.ReportMetric(time.Since(start).Seconds(), "move-s")
	stop()
	require.NoError(b, writer.Wait())

	var slowest time.Duration
	for _, server := range []*goredis.Client{source, target} {
		commands, err := server.SlowLogGet(ctx, -1).Result()
		require.NoError(b, err)
		for _, command := range commands {
			slowest = max(slowest, command.Duration)
		}
	}
	require.Equal(b, want, target.HLen(ctx, key).Val())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*slowest.Seconds(), "slowest-command-ms")
	b.ReportMetric(1000*frozen.Seconds(), "frozen-ms")
	b.ReportMetric(percentile(writes, 100), "write-max-ms")
}

// BenchmarkRedisThrottle moves half of 20,000 keys with the throttle, and compares the waits
// of writes to the slots that stay with their waits before and after. More keys would
// add only more steps of the same size, and the throttle may rest 24 times as long as it works.
func BenchmarkRedisThrottle(b *testing.B) {
	for _, durable := range []bool{true, false} {
		b.Run(fmt.Sprintf("durable=%t", durable), func(b *testing.B) {
			if b.N > 1 {
				b.Skip("run with -benchtime 1x")
			}
			c := redisKind(durable).newCluster(b, 2, 1)
			loadRedis(b, c.nodes[0].Addr, c.first, func(yield func(key, value string) bool) {
				for i := 0; i < benchRows; i += 50 {
					if !yield(benchKey(i), benchValue(benchKey(i))) {
						return
					}
				}
			})
			client, rest := c.client(0), func() { time.Sleep(2 * time.Second) }
			usual := c.sampleWrites(client, rest)
			start := time.Now()
			during := c.sampleWrites(client, func() { moveRedis(c, migrate.Config{MaxSlowdown: 1.5}, c.nodes) })
			b.ReportMetric(time.Since(start).Seconds(), "move-s")
			usual = append(usual, c.sampleWrites(client, rest)...)

			moved := map[int]bool{}
			for r := range c.document().Layout.(*sharding.Slots).Ranges() {
				for slot := r.First; slot <= r.Last; slot++ {
					moved[slot] = r.Owners[0] != c.nodes[0].ID
				}
			}
			p99 := func(samples []sample) float64 {
				return percentile(slices.DeleteFunc(samples, func(s sample) bool { return moved[s.slot] }), 99)
			}
			before, meanwhile := p99(usual), p99(during)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(before, "usual-p99-ms")
			b.ReportMetric(meanwhile, "other-p99-ms")
			b.ReportMetric(meanwhile/before, "other/usual")
		})
	}
}
