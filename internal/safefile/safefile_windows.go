package safefile

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// rename writes through, because Windows has no way to sync a folder.
func rename(from, to string) error {
	source, errSource := windows.UTF16PtrFromString(from)
	target, errTarget := windows.UTF16PtrFromString(to)
	err := errors.Join(errSource, errTarget)
	if err == nil {
		err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// read takes the lock, because Windows will not replace a file that is open.
func read(ctx context.Context, path string) ([]byte, error) {
	unlock, err := lock(ctx, path, os.O_RDONLY)
	if err == nil {
		defer unlock()
	} else if !errors.Is(err, fs.ErrNotExist) { // without a lock file, there has been no writer
		return nil, err
	}
	return os.ReadFile(path)
}
