package redis_test

import (
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

func TestALargeGetIsFencedAsAnyOther(t *testing.T) {
	t.Parallel()
	n, large := fencedNode(t, migrate.Serving), strings.Repeat("x", 50_000)
	get := func(key string) (value string, err error) {
		err = n.do(key, func(tx redis.Tx) (err error) {
			value, err = tx.Get(t.Context(), key).Result()
			return err
		})
		return value, err
	}
	n.must("set", "k", large)
	for i := range 3 {
		value, err := get("k")
		require.NoError(t, err)
		require.Equal(t, large, value)
		if i == 1 {
			require.NoError(t, n.raw.ScriptFlush(t.Context()).Err())
		}
	}
	_, err := get("absent")
	require.ErrorIs(t, err, goredis.Nil)

	n.advance(9, migrate.Gone)
	value, err := get("k")
	require.ErrorIs(t, err, migrate.ErrFenced)
	require.Empty(t, value)
}

// BenchmarkLargeValue reports a guarded SET and GET of 50 KB as a multiple of plain ones, taking turns.
func BenchmarkLargeValue(b *testing.B) {
	ctx, value := b.Context(), strings.Repeat("x", 50_000)
	options := &goredis.Options{Addr: testserver.Redis(b).Addr}
	store, err := redis.NewStore(ctx, options, redis.Config{SkipDurabilityCheck: true})
	require.NoError(b, err)
	require.NoError(b, store.Advance(ctx, everything(), migrate.Fence{Epoch: 1, State: migrate.Serving}))
	client, call := goredis.NewClient(options), callFor("k")
	for name, send := range map[string]func(goredis.Cmdable) error{
		"SET": func(c goredis.Cmdable) error { return c.Set(ctx, "k", value, 0).Err() },
		"GET": func(c goredis.Cmdable) error { return c.Get(ctx, "k").Err() },
	} {
		require.NoError(b, client.Set(ctx, "k", value, 0).Err())
		b.Run(name, func(b *testing.B) {
			var plain, guarded time.Duration
			for b.Loop() {
				start := time.Now()
				require.NoError(b, send(client))
				between := time.Now()
				require.NoError(b, store.Do(ctx, call, func(tx redis.Tx) error { return send(tx) }))
				plain, guarded = plain+between.Sub(start), guarded+time.Since(between)
			}
			b.ReportMetric(float64(guarded)/float64(plain), "x-plain")
		})
	}
}
