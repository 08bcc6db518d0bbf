package safefile

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func appendX(old []byte, _ bool) ([]byte, error) { return append(old, 'x'), nil }

func TestWaitForLockEndsWithContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	unlock, err := lock(t.Context(), path, os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, Replace(ctx, path, appendX), context.DeadlineExceeded)
	assert.NoFileExists(t, path)
}

func TestDraftOfCrashedWriterIsDropped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path+".tmp", []byte("half a fi"), 0o600))
	require.NoError(t, Replace(t.Context(), path, appendX))
	data, err := Read(t.Context(), path)
	require.NoError(t, err)
	assert.Equal(t, "x", string(data))
	assert.NoFileExists(t, path+".tmp")
}

func TestLinkAndPermissionsSurvive(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix permissions and links")
	}
	path, link := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.WriteFile(path, []byte("a"), 0o600))
	require.NoError(t, os.Symlink(path, link))
	require.NoError(t, Replace(t.Context(), link, appendX))

	data, err := Read(t.Context(), path)
	require.NoError(t, err)
	assert.Equal(t, "ax", string(data))
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	assert.FileExists(t, path+".lock")
	assert.NoFileExists(t, link+".lock")
}
