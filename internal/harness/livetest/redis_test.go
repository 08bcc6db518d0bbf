package livetest

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

func TestRedisReshard(t *testing.T) { redisKind(true).testReshard(t) }

func BenchmarkRedis(b *testing.B) {
	b.Run("durable", redisKind(true).benchmark)
	b.Run("volatile", redisKind(false).benchmark)
}

func redisKind(durable bool) kind[redis.Tx, *redis.Store] {
	return kind[redis.Tx, *redis.Store]{
		start: func(tb testing.TB) string {
			if durable {
				return testserver.Redis(tb, "--appendonly", "yes", "--appendfsync", "always").Addr
			}
			return testserver.Redis(tb).Addr
		},
		open: func(ctx context.Context, addr string) (*redis.Store, error) {
			return redis.NewStore(ctx, redisOptions(addr), redis.Config{SkipDurabilityCheck: !durable, SkipACLCheck: true})
		},
		close: func(s *redis.Store) { _ = s.Close() },
		put: func(ctx context.Context, tx redis.Tx, key, value string) error {
			return tx.Set(ctx, key, value, 0).Err()
		},
		get: func(ctx context.Context, tx redis.Tx, key string) (string, bool, error) {
			value, err := tx.Get(ctx, key).Result()
			if errors.Is(err, goredis.Nil) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		remove: func(ctx context.Context, tx redis.Tx, key string) error { return tx.Del(ctx, key).Err() },
		list: func(ctx context.Context, tx redis.Tx, _ []int) (keys []string, err error) {
			scan := tx.Scan(ctx, 0, "", redisPage).Iterator()
			for scan.Next(ctx) {
				keys = append(keys, scan.Val())
			}
			slices.Sort(keys)
			return slices.Compact(keys), scan.Err()
		},
		load:      loadRedis,
		plainCopy: dumpAndRestore,
		plainPut: func(tb testing.TB, addr string) func(context.Context, string, string) error {
			client := plainRedis(tb, addr)
			return func(ctx context.Context, key, value string) error { return client.Set(ctx, key, value, 0).Err() }
		},
	}
}

const redisPage = 1000

// redisOptions allow for a slow disk on a busy machine.
func redisOptions(addr string) *goredis.Options {
	return &goredis.Options{Addr: addr, Protocol: 2, ReadTimeout: time.Minute}
}

func plainRedis(tb testing.TB, addr string) *goredis.Client {
	client := goredis.NewClient(redisOptions(addr))
	tb.Cleanup(func() { require.NoError(tb, client.Close()) })
	return client
}

func loadRedis(tb testing.TB, addr string, _ migrate.Keyspace, rows iter.Seq2[string, string]) {
	client := plainRedis(tb, addr)
	var pairs []string
	flush := func() {
		require.NoError(tb, client.MSet(tb.Context(), pairs).Err())
		pairs = pairs[:0]
	}
	for key, value := range rows {
		if len(pairs) == 20*redisPage {
			flush()
		}
		pairs = append(pairs, key, value)
	}
	flush()
	// What is measured next should not share the machine with a rewrite of the log.
	require.Eventually(tb, func() bool {
		return client.InfoMap(tb.Context(), "persistence").Item("Persistence", "aof_rewrite_in_progress") == "0"
	}, time.Minute, 200*time.Millisecond)
}

// dumpAndRestore pipelines a page of DUMP and PTTL while it restores the last.
func dumpAndRestore(tb testing.TB, from, to string) (count int) {
	source, target, ctx := plainRedis(tb, from), plainRedis(tb, to), tb.Context()
	var restoring errgroup.Group
	restoring.SetLimit(1)
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		keys, next, err := source.Scan(ctx, cursor, "user:*", redisPage).Result()
		require.NoError(tb, err)
		reads := source.Pipeline()
		for _, key := range keys {
			reads.Dump(ctx, key)
			reads.PTTL(ctx, key)
		}
		replies, err := reads.Exec(ctx)
		require.NoError(tb, err)
		restoring.Go(func() error {
			writes := target.Pipeline()
			for i, key := range keys {
				dump, ttl := replies[2*i].(*goredis.StringCmd), replies[2*i+1].(*goredis.DurationCmd)
				writes.RestoreReplace(ctx, key, max(ttl.Val(), 0), dump.Val())
			}
			_, err := writes.Exec(ctx)
			return err
		})
		cursor, count = next, count+len(keys)
	}
	require.NoError(tb, restoring.Wait())
	return count
}
