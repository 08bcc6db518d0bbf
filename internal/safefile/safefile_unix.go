//go:build unix && !aix

package safefile

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncFolder(to)
}

// read needs no lock, and so no right to write. But a rename shows before it is
// durable, and its writer may die in between, so the reader syncs it too.
func read(_ context.Context, path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	err = syncFolder(path)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EINVAL) {
		err = nil // a file system that is read-only, or has nothing to sync
	}
	return data, err
}

func syncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
