//go:build (!unix && !windows) || aix

package safefile

import (
	"context"
	"errors"
	"os"
)

// Here files can be read but not replaced.

func rename(_, _ string) error { return errors.ErrUnsupported }

func read(_ context.Context, path string) ([]byte, error) { return os.ReadFile(path) }
