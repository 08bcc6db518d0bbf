package peerbench

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/go-kratos/aegis/topk"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// BenchmarkObserve feeds both detectors a Zipf(1.1) stream. A Detector samples
// less as its window fills, so it is measured running and from a cold start.
func BenchmarkObserve(b *testing.B) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1e6)
	keys := newKeySet(func(*rand.Rand, int) string { return fmt.Sprintf("user:%011d", zipf.Uint64()) })

	// The width, depth and decay are those of aegis's own hotkey package for 40 keys.
	keeper := topk.NewHeavyKeeper(40, 3*1024, 4, 0.925, 0)
	add := func(n int) {
		for i := range n {
			keeper.Add(keys[uint16(i)], 1)
		}
	}
	newDetector := func(b *testing.B) *sharding.Detector {
		detector, err := sharding.NewDetector(sharding.DetectorConfig{})
		require.NoError(b, err)
		return detector
	}
	observe := func(detector *sharding.Detector, n int) {
		for i := range n {
			detector.Observe(keys[uint16(i)])
		}
	}

	b.Run("running", func(b *testing.B) {
		detector := newDetector(b)
		race(b, func(n int) { observe(detector, n) }, add)
	})
	b.Run("first 2 million", func(b *testing.B) {
		const requests = 2_000_000
		race(b, func(n int) {
			for range n {
				observe(newDetector(b), requests)
			}
		}, func(n int) { add(n * requests) })
	})
}
