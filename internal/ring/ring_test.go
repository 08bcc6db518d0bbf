package ring

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestOwnerIsTheNextPointClockwise(t *testing.T) {
	r := New(4, maps.All(map[int][]uint32{1: {10}, 2: {20}, 3: {30}, 7: {20}}))
	for token, node := range map[uint32]uint32{0: 1, 10: 1, 11: 2, 20: 2, 21: 3, 30: 3, 31: 1, 1<<32 - 1: 1} {
		assert.Equal(t, node, r.Owner(token), "token %d", token)
	}
}

func TestSearchMatchesBinarySearch(t *testing.T) {
	t.Run("32 bits", testSearch[uint32])
	t.Run("64 bits", testSearch[uint64])
}

func testSearch[T Token](t *testing.T) {
	random := seeded.Rand(t)
	shapes := map[string]func(*rand.Rand) T{
		"uniform": func(r *rand.Rand) T { return T(r.Uint64()) },
		"low":     func(r *rand.Rand) T { return T(r.IntN(5000)) },
		"high":    func(r *rand.Rand) T { return ^T(r.IntN(5000)) },
		"coarse":  func(r *rand.Rand) T { return T(r.Uint64()) &^ (^T(0) >> 6) },
	}
	for name, token := range shapes {
		for _, count := range []int{1, 2, 5, 6, 7, 100, 511, 512, 1500, 20000} {
			points, tokens := make([]Point[T], count), map[int][]T{}
			for i := range points {
				points[i] = Point[T]{token(random), random.Uint32N(1 << 16)}
				tokens[int(points[i].Node)] = append(tokens[int(points[i].Node)], points[i].Token)
			}
			r := New(count, maps.All(tokens))
			slices.SortFunc(points, compare)
			require.True(t, slices.Equal(points, r.Points()), "%s, %d points", name, count)

			probes := []T{0, ^T(0)}
			for range 2000 {
				near := points[random.IntN(count)].Token
				probes = append(probes, near-1, near, near+1, T(random.Uint64()))
			}
			for _, probe := range probes {
				want := sort.Search(count, func(i int) bool { return points[i].Token >= probe }) % count
				if r.Search(probe) != want || r.Owner(probe) != points[want].Node {
					t.Fatalf("%s, %d points: token %d found point %d, not %d", name, count, probe, r.Search(probe), want)
				}
			}
		}
	}
}
