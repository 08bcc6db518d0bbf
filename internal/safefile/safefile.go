// Package safefile reads and replaces a file atomically and durably, among
// processes that may die at any point.
package safefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const lockRetry = 2 * time.Millisecond

// Read returns the file's contents, which a power cut can no longer undo.
func Read(ctx context.Context, path string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Kubernetes updates a mounted file by turning a link, and then deletes what
	// it led to, perhaps between two steps here.
	const tries = 10
	for try := 1; ; try++ {
		data, err := readThroughLinks(ctx, path)
		if !errors.Is(err, fs.ErrNotExist) || try == tries {
			return data, err
		}
	}
}

func readThroughLinks(ctx context.Context, path string) ([]byte, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	return read(ctx, path)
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
	file, err := os.OpenFile(path+".lock", flags, 0o666)
	if err != nil {
		return nil, err
	}
	// A blocking lock could not be cancelled.
	for err = ctx.Err(); err == nil; err = ctx.Err() {
		var locked bool
		if locked, err = tryLock(file); err != nil {
			break
		}
		if locked {
			sign(file)
			return func() {
				_ = release(file) // closing releases it too, but perhaps not at once
				_ = file.Close()
			}, nil
		}
		time.Sleep(lockRetry)
	}
	if holder, _ := io.ReadAll(io.LimitReader(file, signatureSize)); len(holder) > 0 {
		err = fmt.Errorf("%w (process %s took it last; end that if it is stuck)", err, bytes.TrimSpace(holder))
	}
	_ = file.Close()
	return nil, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
}

const signatureSize = 20

// sign leaves this process's ID for whoever tires of waiting. That is only a
// courtesy, and a reader has no right to write it.
func sign(lock *os.File) {
	_, _ = lock.WriteAt(fmt.Appendf(nil, "%*d", signatureSize, os.Getpid()), 0)
}
