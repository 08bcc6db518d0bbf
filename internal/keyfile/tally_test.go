package keyfile

import (
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func useTempDir(t *testing.T, dir string) {
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
}

func TestATallyIsExactInAnyMemory(t *testing.T) {
	dir := t.TempDir()
	useTempDir(t, dir)
	r := seeded.Rand(t)
	small, large, want := &Tally{limit: 100_000}, NewTally(1), map[string]float64{}
	for range 30000 {
		key, count := strconv.Itoa(r.IntN(1+r.IntN(20000))), float64(r.IntN(100))
		want[key] += count
		require.NoError(t, small.Add(key, count))
		require.NoError(t, large.Add(key, count))
		require.LessOrEqual(t, small.size, small.limit)
	}
	require.NotEmpty(t, small.spills)
	assert.Len(t, small.Sample(100), 100)
	assert.Equal(t, large.Sample(len(want)+1), small.Sample(len(want)+1))
	for _, tally := range []*Tally{small, large} {
		assert.Equal(t, want, maps.Collect(tally.All))
		require.NoError(t, tally.Err())
		require.NoError(t, tally.Close())
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestATallyThatCannotSpillSaysSo(t *testing.T) {
	useTempDir(t, filepath.Join(t.TempDir(), "missing"))
	assert.ErrorContains(t, (&Tally{limit: 1}).Add("key", 1), "too many keys for memory")
}
