package rendezvous

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/hashing"
)

// randomScorer has ties, and weights that are equal, nearly equal or as far apart as they may be.
func randomScorer(r *rand.Rand, size int) (f *Scorer, zones []uint16) {
	seeds, weights, zones := make([]uint64, size), make([]uint64, size), make([]uint16, size)
	spread, zoneCount := r.IntN(4), 1+r.IntN(size)
	for i := range size {
		seeds[i] = hashing.Mix(r.Uint64N(4 * uint64(size)))
		weights[i] = []uint64{1e9, 1e9 + r.Uint64N(3), 1 + r.Uint64N(20e9), uint64(math.Pow10(r.IntN(16)))}[spread]
		zones[i] = uint16(r.IntN(zoneCount))
	}
	return New(seeds, weights, zones), zones
}

func TestABoundIsNeverAboveItsCost(t *testing.T) {
	r := seeded.Rand(t)
	for range 200000 {
		// A bound is closest for the highest scores, and where the table's segments meet.
		weight := 1 + r.Uint64N(1e15)>>r.IntN(50)
		for _, s := range []uint32{^(r.Uint32() >> r.IntN(33)), ^(r.Uint32N(512) << 23)} {
			if b := float64(bound(s, boundScale(weight))); b*float64(weight) > float64(cost(s))*(1-0x1p-20) {
				t.Fatalf("score %d and weight %d: bound %v, cost %d", s, weight, b, cost(s))
			}
		}
	}
}

func TestBoundKernelsAgree(t *testing.T) {
	r := seeded.Rand(t)
	for size := 1; size <= 70; size++ {
		f, _ := randomScorer(r, size)
		for range 100 {
			key, open := r.Uint64(), r.Uint32()|r.Uint32()
			for floor, second := uint32(0), uint32(0); second < noBound; floor += second {
				var first uint32
				first, second = f.lowestTwo(key, floor, open)
				if wantFirst, wantSecond := f.lowestTwoPortable(key, floor, open); min(first, noBound) != wantFirst || min(second, noBound) != wantSecond {
					t.Fatalf("%d nodes: %#x and %#x, not %#x and %#x", size, first, second, wantFirst, wantSecond)
				}
			}
		}
	}
}

func TestSearchFollowsTheExactRanking(t *testing.T) {
	r := seeded.Rand(t)
	for trial := range 300 {
		size := 1 + r.IntN(90)
		if trial == 0 {
			size = 1<<16 - 1 // its tags leave the bounds only seven bits
		}
		f, zones := randomScorer(r, size)
		for range min(30, 1+100000/size) {
			hash := r.Uint64()
			left, search := slices.Collect(f.Ranking(hash)), f.Search(hash)
			require.Equal(t, left[0], f.Winner(hash))
			taken, skipped := map[int]bool{}, map[uint16]bool{}
			ineligible := func(node int) bool { return taken[node] || skipped[zones[node]] }
			for len(left) > 0 && len(taken) < 40 {
				node := search.Next(func(node int) bool { return !ineligible(node) })
				if node != left[0] {
					t.Fatalf("%d nodes: took %d, not %d", size, node, left[0])
				}
				if taken[node] = true; r.IntN(3) == 0 {
					skipped[zones[node]] = true
					search.SkipZone(zones[node])
				}
				left = slices.DeleteFunc(left, ineligible)
			}
		}
	}
}
