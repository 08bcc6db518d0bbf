//go:build !linux

package ownertest

import "testing"

// Processes skips the test.
func Processes(t *testing.T, _ Opener, _ func() string) { t.Skip("pausing a process needs Linux") }
