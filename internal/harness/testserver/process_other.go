//go:build !linux

package testserver

import (
	"syscall"
	"testing"
)

func dependent() *syscall.SysProcAttr { return nil }

func unprivileged(testing.TB, string) *syscall.SysProcAttr { return nil }
