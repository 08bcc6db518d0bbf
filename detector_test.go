package sharding_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

type hotClock struct{ elapsed time.Duration }

func (c *hotClock) Now() time.Time { return time.Unix(0, 0).Add(c.elapsed) }

// hotRig is a detector on a clock of the test's own.
type hotRig struct {
	*sharding.Detector
	hotClock
}

func newHotRig() *hotRig {
	r := new(hotRig)
	r.Detector = must(sharding.NewDetector(sharding.DetectorConfig{Now: r.Now}))
	return r
}

// feed observes key(0), key(1) and so on, evenly over a span of time.
func (r *hotRig) feed(requests int, over time.Duration, key func(i int) string) {
	for i := range requests {
		r.Observe(key(i))
		r.elapsed += over / time.Duration(requests)
	}
}

// hotAmongUnique makes every nth request one for hot, and all others different.
func hotAmongUnique(hot string, nth int) func(int) string {
	return func(i int) string {
		if i%nth == 0 {
			return hot
		}
		return strconv.Itoa(i)
	}
}

func hotNames(keys []sharding.HotKey) (names []string) {
	for _, hot := range keys {
		names = append(names, hot.Key)
	}
	return names
}

func TestDetectorFindsTheTopOfAZipfStream(t *testing.T) {
	const requests = 2_000_000
	zipf := rand.NewZipf(seeded.Rand(t), 1.1, 1, 1e6)
	stream, counts := make([]string, requests), map[string]int{}
	for i := range stream {
		stream[i] = strconv.FormatUint(zipf.Uint64(), 10)
		counts[stream[i]]++
	}
	want := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })[:20]

	for _, over := range []time.Duration{0, time.Minute} {
		r := newHotRig()
		r.feed(requests, over, func(i int) string { return stream[i] })
		top := r.Top(40)
		assert.Subset(t, hotNames(top), want)
		assert.InEpsilon(t, float64(counts[want[0]])/requests, top[0].Share, 0.1)
	}
}

func TestDetectorFindsNothingInAUniformStream(t *testing.T) {
	rng := seeded.Rand(t)
	for _, keys := range []int{50, 500, 1000, 1_000_000} {
		r := newHotRig()
		r.feed(200_000, time.Second, func(int) string { return strconv.Itoa(rng.IntN(keys)) })
		assert.Empty(t, r.Top(10), "%d keys", keys)
	}
}

func TestDetectorReportsWhatWasJustObserved(t *testing.T) {
	r := newHotRig()
	assert.Equal(t, sharding.HotReport{}, r.Report())
	for _, key := range []string{"b", "", "b", "a"} {
		r.Observe(key)
	}
	want := []sharding.HotKey{{Key: "b", Share: 0.5, Rate: 2}, {Key: "", Share: 0.25, Rate: 1}, {Key: "a", Share: 0.25, Rate: 1}}
	assert.Equal(t, want, r.Top(10))
	assert.Equal(t, want[:1], r.Top(1))
	assert.Empty(t, r.Top(-1))
}

func TestDetectorMeasuresRates(t *testing.T) {
	for _, rate := range []int{300, 50_000} {
		r := newHotRig()
		r.feed(12*rate, 12*time.Second, hotAmongUnique("hot", 16))
		report := r.Report()
		require.Equal(t, []string{"hot"}, hotNames(report.Keys))
		assert.InEpsilon(t, rate, report.Rate, 0.05)
		assert.InEpsilon(t, float64(rate)/16, report.Keys[0].Rate, 0.15)
	}
}

func TestDetectorFindsASmallShareAtAnyTraffic(t *testing.T) {
	for _, requests := range []int{3000, 30_000, 300_000} {
		r := newHotRig()
		r.feed(requests, time.Second, hotAmongUnique("hot", 80))
		assert.Equal(t, []string{"hot"}, hotNames(r.Top(10)), "among %d requests", requests)
	}
}

func TestDetectorForgetsAKeyThatCools(t *testing.T) {
	r := newHotRig()
	r.feed(3000, 10*time.Second, hotAmongUnique("old", 2))
	r.feed(1200, 4*time.Second, hotAmongUnique("new", 10))
	assert.Equal(t, []string{"old", "new"}, hotNames(r.Top(10)))
	r.feed(1800, 6*time.Second, hotAmongUnique("new", 10))
	assert.Equal(t, []string{"new"}, hotNames(r.Top(10)))
	r.elapsed += 10 * time.Second
	assert.Empty(t, r.Top(10))
}

func TestDetectorSamplesFinelyAgainAfterABurst(t *testing.T) {
	r := newHotRig()
	r.feed(2_000_000, 0, func(int) string { return "burst" })
	r.elapsed += time.Minute
	r.feed(600, 2*time.Second, hotAmongUnique("trickle", 4))
	require.Equal(t, []string{"trickle"}, hotNames(r.Top(10)))
	assert.InDelta(t, 0.25, r.Top(1)[0].Share, 0.01)
}

func TestDetectorSurvivesAClockSetBack(t *testing.T) {
	r := newHotRig()
	r.Observe("k")
	r.elapsed -= time.Hour
	assert.Equal(t, []sharding.HotKey{{Key: "k", Share: 1, Rate: 1}}, r.Top(1))
	r.elapsed += 10 * time.Second
	assert.Empty(t, r.Top(1))
}

func TestDetectorSkipsLongKeysAndKeepsNone(t *testing.T) {
	r := newHotRig()
	longest := strings.Repeat("k", 256)
	buf := []byte(longest)
	r.Observe(unsafe.String(&buf[0], len(buf)))
	r.Observe(longest + "k")
	clear(buf)
	assert.Equal(t, []sharding.HotKey{{Key: longest, Share: 0.5, Rate: 1}}, r.Top(10))
}

func TestDetectorMemoryIsFixed(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	d := must(sharding.NewDetector(sharding.DetectorConfig{}))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(256_000))

	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	assert.Zero(t, testing.AllocsPerRun(5, func() {
		for _, key := range keys {
			d.Observe(key)
		}
	}))
}

func TestDetectorFromManyGoroutines(t *testing.T) {
	r := newHotRig()
	var wg sync.WaitGroup
	for range 64 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for i := range 5000 {
				r.Observe(hotAmongUnique("hot", 5)(i))
			}
			r.Top(1)
		}()
	}
	wg.Wait()
	report := r.Report()
	require.Equal(t, []string{"hot"}, hotNames(report.Keys))
	assert.InEpsilon(t, 64*5000, report.Rate, 0.05)
	assert.InEpsilon(t, 0.2, report.Keys[0].Share, 0.1)
}

func TestNewDetectorRefuses(t *testing.T) {
	for want, cfg := range map[string]sharding.DetectorConfig{
		"Window is -1s":        {Window: -time.Second},
		"Window is 10ns":       {Window: 10},
		"MaxKeyLength is -1":   {MaxKeyLength: -1},
		"MaxKeyLength is 4097": {MaxKeyLength: 4097},
	} {
		_, err := sharding.NewDetector(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestMergeHotReportsWeighsInstancesByTraffic(t *testing.T) {
	busy := sharding.HotReport{Rate: 900, Keys: []sharding.HotKey{{Key: "a", Share: 0.1, Rate: 90}, {Key: "b", Share: 0.05, Rate: 45}}}
	idle := sharding.HotReport{Rate: 100, Keys: []sharding.HotKey{{Key: "b", Share: 0.55, Rate: 55}}}
	want := sharding.HotReport{Rate: 1000, Keys: []sharding.HotKey{{Key: "b", Share: 0.1, Rate: 100}, {Key: "a", Share: 0.09, Rate: 90}}}
	assert.Equal(t, want, sharding.MergeHotReports(busy, sharding.HotReport{}, idle))
}

func TestHotReportFromTheFirstRelease(t *testing.T) {
	saved := must(os.ReadFile("testdata/hot_report_v1.json"))
	var report sharding.HotReport
	require.NoError(t, json.Unmarshal(saved, &report))
	assert.Equal(t, sharding.HotKey{Key: "\xff\x00", Share: 0.25, Rate: 1000}, report.Keys[1])
	assert.JSONEq(t, string(saved), string(must(json.Marshal(report))))

	for _, text := range []string{`{"format":2}`, `{"format":1,"hot":[]}`, `{"format":1,"rate":-1}`, `{"format":1,"keys":[{"key":"k","share":2}]}`} {
		assert.ErrorIs(t, json.Unmarshal([]byte(text), &report), sharding.ErrFormat, text)
	}
}

// Run with -cpu 1,2,4 to see it scale.
func BenchmarkDetectorObserve(b *testing.B) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 0)), 1.1, 1, 1e6)
	var keys [1 << 16]string
	for i := range keys {
		keys[i] = "user:" + strconv.FormatUint(zipf.Uint64(), 10)
	}
	d := must(sharding.NewDetector(sharding.DetectorConfig{}))
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := uint16(0); pb.Next(); i++ {
			d.Observe(keys[i])
		}
	})
}
