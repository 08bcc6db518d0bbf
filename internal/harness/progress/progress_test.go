package progress

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDrawsAndErases(t *testing.T) {
	for fraction, want := range map[float64]string{
		0.5:        "[===============               ]  50% rows",
		7:          "[==============================] 100% rows",
		math.NaN(): "[                              ]   0% rows",
	} {
		var screen strings.Builder
		bar := &Bar{terminal: &screen}
		bar.Set(fraction, "rows")
		bar.Done()
		assert.Equal(t, clearLine+want+clearLine, screen.String())
	}
}

func TestRedirectedOutputStaysClean(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	bar := New(file)
	bar.Set(0.5, "rows")
	bar.Done()
	require.NoError(t, file.Close())

	written, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	assert.Empty(t, written)
}
