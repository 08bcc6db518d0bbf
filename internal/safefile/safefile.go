// Package safefile reads and replaces a file atomically and durably, among
// processes that may die at any point.
package safefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"

	"github.com/sharding/sharding/internal/retry"
)

const lockRetry = 2 * time.Millisecond

// Read returns the file's contents, which a power cut can no longer undo.
func Read(ctx context.Context, path string) (data []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Kubernetes updates a mounted file by turning a link, and then deletes what
	// it led to, perhaps between two steps here.
	vanished := func(err error) bool { return errors.Is(err, fs.ErrNotExist) }
	err = retry.Backoff{Tries: 10}.Do(ctx, vanished, func() error {
		target, err := filepath.EvalSymlinks(path)
		if err == nil {
			data, err = read(ctx, target)
		}
		return err
	})
	return data, err
}

// Replace writes what edit makes of the file's contents, with no other Replace
// in between. The file keeps its permissions, and a link to it stays a link.
func Replace(ctx context.Context, path string, edit func(old []byte, exists bool) ([]byte, error)) error {
	path, err := resolve(path)
	if err != nil {
		return err
	}
	unlock, err := lock(ctx, path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer unlock()

	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := edit(old, err == nil)
	if err != nil {
		return err
	}
	draft := path + ".tmp" // one name will do under the lock, and crashes leave no pile
	if err = writeDraft(draft, path, data); err == nil {
		err = rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // the next writer tries again
	}
	return err
}

// resolve follows links, so that all names of a file share one lock.
func resolve(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	return filepath.EvalSymlinks(path)
}

func writeDraft(draft, original string, data []byte) error {
	if err := os.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if info, statErr := os.Stat(original); statErr == nil {
		err = file.Chmod(info.Mode().Perm())
	}
	if err == nil {
		_, err = file.Write(data)
	}
	return errors.Join(err, file.Sync(), file.Close())
}

// lock takes path's lock, which the system releases if the process dies. The
// lock file is never removed, or two processes could each lock a different one.
func lock(ctx context.Context, path string, flags int) (unlock func(), err error) {
	file := flock.New(path+".lock", flock.SetFlag(flags), flock.SetPermissions(0o666))
	if _, err := file.TryLockContext(ctx, lockRetry); err != nil {
		if holder, _ := os.ReadFile(file.Path()); len(holder) > 0 && ctx.Err() != nil {
			err = fmt.Errorf("%w (process %.20s took it last; end that if it is stuck)", err, bytes.TrimSpace(holder))
		}
		return nil, &fs.PathError{Op: "lock", Path: file.Path(), Err: err}
	}
	if runtime.GOOS != "windows" && runtime.GOOS != "aix" && runtime.GOOS != "solaris" { // where a second handle is refused, or drops the lock
		_ = os.WriteFile(file.Path(), fmt.Append(nil, os.Getpid()), 0o666) // only to tell whoever tires of waiting
	}
	return func() { _ = file.Unlock() }, nil // closing the file releases it in any case
}
