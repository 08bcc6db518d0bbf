package frequent

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func countsOf(t *Table) map[string]uint64 {
	counts := map[string]uint64{}
	for key, count := range t.All() {
		counts[string(key)] = count
	}
	return counts
}

func TestCountsLastTwoPeriods(t *testing.T) {
	table := New(3)
	table.Add("old", 5)
	table.Add("a", 1)
	table.Rotate()
	table.Add("a", 2)
	table.Add("long", 10)
	assert.Equal(t, map[string]uint64{"old": 5, "a": 3}, countsOf(table))
	assert.Equal(t, uint64(18), table.Total())
	table.Rotate()
	assert.Equal(t, map[string]uint64{"a": 2}, countsOf(table))
	assert.Equal(t, uint64(12), table.Total())
}

func TestCountsAreNeverHighAndFrequentOnesClose(t *testing.T) {
	zipf := rand.NewZipf(seeded.Rand(t), 1.1, 1, 1e6)
	table, exact := New(8), map[string]uint64{}
	for range 200_000 {
		key := strconv.FormatUint(zipf.Uint64(), 10)
		table.Add(key, 1)
		exact[key]++
	}
	counts := countsOf(table)
	for key, want := range exact {
		require.LessOrEqual(t, counts[key], want)
		if want > 500 {
			require.InEpsilon(t, want, counts[key], 0.1)
		}
	}
}
