package ring

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestAnEditedRingIsThatOfItsPoints(t *testing.T) {
	r := seeded.Rand(t)
	shapes := []func() uint32{
		r.Uint32,
		func() uint32 { return r.Uint32N(300) },
		func() uint32 { return ^r.Uint32N(300) },
		func() uint32 { return r.Uint32() &^ (1<<26 - 1) },
	}
	for trial := range 400 {
		token, count := shapes[trial%len(shapes)], 1+r.IntN(1<<r.IntN(12))
		tokens := map[int][]uint32{}
		for range count {
			node := r.IntN(20)
			tokens[node] = append(tokens[node], token())
		}
		old := New(count, maps.All(tokens))
		e, want := randomEdit(r, old.points, token)
		edited := old.Edited(e)
		require.True(t, slices.Equal(want, edited.points), "trial %d", trial)

		fresh := &Ring[uint32]{cells: make([]cell, len(edited.cells)), points: want}
		first := 0
		for i := range fresh.cells {
			for first < len(want) && int(fresh.position(want[first].Token)>>32) < i {
				first++
			}
			fresh.describe(i, first)
		}
		require.True(t, slices.Equal(fresh.cells, edited.cells), "trial %d", trial)
	}
}

// randomEdit gives the old nodes the odd numbers, and returns the points that result.
func randomEdit(r *rand.Rand, old []Point[uint32], token func() uint32) (e Edit[uint32], points []Point[uint32]) {
	for node := range uint16(20) {
		e.Renumbered = append(e.Renumbered, 2*node+1)
	}
	rarity := 1 << r.IntN(9)
	for _, p := range old {
		if r.IntN(rarity) == 0 {
			e.Removed = append(e.Removed, p)
		} else {
			points = append(points, Point[uint32]{p.Token, uint32(e.Renumbered[p.Node])})
		}
	}
	for range 1 + r.IntN(1+2*len(old)/rarity) {
		e.Added = append(e.Added, Point[uint32]{token(), r.Uint32N(41)})
	}
	slices.SortFunc(e.Added, compare)
	return e, slices.SortedFunc(slices.Values(append(points, e.Added...)), compare)
}
