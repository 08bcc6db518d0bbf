package table

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestPairsAreCountedAlikeInAMatrixAndInAMap(t *testing.T) {
	r := seeded.Rand(t)
	for _, nodes := range []int{512, 513} {
		counts, want := newPairCounts(nodes), map[[2]uint16]int{}
		for range 1000 {
			a, b, n := uint16(r.IntN(3)*255), uint16(r.IntN(3)*255), r.IntN(3)-1
			want[[2]uint16{a, b}] += n
			require.Equal(t, want[[2]uint16{a, b}], counts.add(a, b, int32(n)))
			require.Equal(t, want[[2]uint16{b, a}], counts.of(b, a))
		}
	}
}
