//go:build !linux

package testserver

import (
	"syscall"
	"testing"
)

func dependent() *syscall.SysProcAttr { return nil }

func unprivileged(testing.TB, string) *syscall.SysProcAttr { return nil }

// Pause skips the test, except on Linux.
func (s *Server) Pause() { s.t.Skip("pausing a server needs Linux") }

// Resume undoes Pause.
func (s *Server) Resume() { s.paused = nil }
