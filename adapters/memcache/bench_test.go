package memcache

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/testserver"
)

// BenchmarkBesideGomemcache has the two clients take turns, so that both meet the
// same noise. It reports the median time of each, and the cache's over gomemcache's.
func BenchmarkBesideGomemcache(b *testing.B) {
	addrs := []string{testserver.Memcached(b).Addr, testserver.Memcached(b).Addr, testserver.Memcached(b).Addr}
	c, err := NewCache(sharding.Nodes(addrs...), Config{})
	require.NoError(b, err)
	defer c.Close()
	ctx, client := b.Context(), gomemcache.New(addrs...)
	defer func() { _ = client.Close() }()

	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	for _, size := range []int{100, 10_000} {
		value := make([]byte, size)
		set := func(i int) bool { return c.Set(ctx, keys[i], value, 0) == nil }
		plainSet := func(i int) bool { return client.Set(&gomemcache.Item{Key: keys[i], Value: value}) == nil }
		for i := range keys {
			require.True(b, set(i) && plainSet(i))
		}
		compare := func(name string, ours, theirs func(i int) bool) {
			b.Run(fmt.Sprintf("%s/%dB", name, size), func(b *testing.B) { takeTurns(b, len(keys), ours, theirs) })
		}
		compare("Get",
			func(i int) bool { _, found, _ := c.Get(ctx, keys[i]); return found },
			func(i int) bool { _, err := client.Get(keys[i]); return err == nil })
		compare("GetMany100",
			func(i int) bool { found, _ := c.GetMany(ctx, keys[i%900:][:100]); return len(found) == 100 },
			func(i int) bool { found, _ := client.GetMulti(keys[i%900:][:100]); return len(found) == 100 })
		compare("Set", set, plainSet)
	}
}

func takeTurns(b *testing.B, keys int, ours, theirs func(i int) bool) {
	var times [2][]time.Duration
	for i := 0; b.Loop(); i++ {
		for turn := range 2 {
			who, start := (i+turn)%2, time.Now()
			if !([2]func(int) bool{ours, theirs})[who](i % keys) {
				b.Fatal("a call failed")
			}
			times[who] = append(times[who], time.Since(start))
		}
	}
	median := func(who int) float64 { return float64(slices.Sorted(slices.Values(times[who]))[b.N/2]) }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "cache-ns")
	b.ReportMetric(median(1), "gomemcache-ns")
	b.ReportMetric(median(0)/median(1), "ratio")
}
