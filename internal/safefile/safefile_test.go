package safefile

import (
	"context"
	"errors"
	"fmt"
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

func TestAWaiterNamesTheHolder(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a locked file cannot be read")
	}
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, Replace(t.Context(), path, func([]byte, bool) ([]byte, error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorContains(t, Replace(ctx, path, nil), fmt.Sprint("process ", os.Getpid(), " "))
		return nil, nil
	}))
}

// This is how Kubernetes updates a mounted ConfigMap.
func TestReadingThroughALinkWhoseTargetsAreDeleted(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege")
	}
	dir := t.TempDir()
	at := func(name ...any) string { return filepath.Join(dir, fmt.Sprint(name...)) }
	publish := func(version int) error {
		return errors.Join(os.Mkdir(at(version), 0o777), os.WriteFile(at(version, "/file"), []byte("text"), 0o666),
			os.Symlink(at(version), at("next")), os.Rename(at("next"), at("data")), os.RemoveAll(at(version-1)))
	}
	require.NoError(t, errors.Join(publish(0), os.Symlink(at("data/file"), at("file"))))
	for version := 1; version < 300; version++ {
		published := make(chan error, 1)
		go func() { published <- publish(version) }()
		for len(published) == 0 {
			data, err := Read(t.Context(), at("file"))
			require.NoError(t, err)
			require.Equal(t, "text", string(data))
		}
		require.NoError(t, <-published)
	}
}
