//go:build (!unix && !windows) || aix

package safefile

import (
	"context"
	"errors"
	"os"
)

// Without a lock, files can be read but not replaced.

func tryLock(*os.File) (bool, error) { return false, errors.ErrUnsupported }
func release(*os.File) error         { return errors.ErrUnsupported }
func rename(_, _ string) error       { return errors.ErrUnsupported }

func read(_ context.Context, path string) ([]byte, error) { return os.ReadFile(path) }
