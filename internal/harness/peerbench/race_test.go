// Package peerbench measures the library beside other Go libraries.
package peerbench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// race alternates ours and peer, each of which does n operations, and reports
// the median time per operation of each and the median of their ratios. Turns
// are short so that a burst of noise falls on both.
func race(b *testing.B, ours, peer func(n int)) {
	b.Helper()
	oursN, peerN := turnLength(ours), turnLength(peer)
	var oursTimes, peerTimes, ratios []float64
	for b.Loop() {
		o, p := timePerOp(ours, oursN), timePerOp(peer, peerN)
		oursTimes, peerTimes, ratios = append(oursTimes, o), append(peerTimes, p), append(ratios, p/o)
	}
	b.ReportMetric(median(oursTimes), "ns/op")
	b.ReportMetric(median(peerTimes), "peer-ns/op")
	b.ReportMetric(median(ratios), "times-faster")
}

// turnLength finds how many operations take at least 10 ms.
func turnLength(run func(n int)) int {
	n := 1
	for timePerOp(run, n)*float64(n) < float64(10*time.Millisecond) {
		n *= 2
	}
	return n
}

func timePerOp(run func(n int), n int) float64 {
	start := time.Now()
	run(n)
	return float64(time.Since(start)) / float64(n)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// A keySet is cycled through with keys[uint16(i)]. It is large enough that
// the branch predictor cannot learn it.
type keySet = [1 << 16]string

var (
	shortKeys = newKeySet(func(r *rand.Rand, i int) string {
		return fmt.Sprintf("user:%06d%05d", r.IntN(1e6), i)
	})
	uuidKeys = newKeySet(func(r *rand.Rand, _ int) string {
		return fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x",
			r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), 0x8000|r.IntN(1<<14), r.Int64N(1<<48))
	})
)

func newKeySet(key func(r *rand.Rand, i int) string) *keySet {
	r := rand.New(rand.NewPCG(1, 2))
	keys := new(keySet)
	for i := range keys {
		keys[i] = key(r, i)
	}
	return keys
}

// forKeySets runs a benchmark on 16-byte keys with a shared prefix and on UUIDs.
func forKeySets(b *testing.B, run func(b *testing.B, keys *keySet)) {
	b.Run("short", func(b *testing.B) { run(b, shortKeys) })
	b.Run("uuid", func(b *testing.B) { run(b, uuidKeys) })
}
