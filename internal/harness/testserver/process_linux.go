package testserver

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// dependent ends a server whose test dies before its cleanup, as on a timeout.
func dependent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// unprivileged is dependent for a program that refuses to run as root. It hands
// dir to the user who runs the program instead.
func unprivileged(t testing.TB, dir string) *syscall.SysProcAttr {
	t.Helper()
	const nobody = 65534
	attr := dependent()
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(dir, nobody, nobody))
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attr
}

// Pause makes the server hang: its connections stay open, and nothing answers.
func (s *Server) Pause() {
	s.t.Helper()
	s.paused = []int{s.process.Pid}
	require.NoError(s.t, syscall.Kill(s.process.Pid, syscall.SIGSTOP))
	// PostgreSQL has a process for each connection, each in a group of its own.
	children, err := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", s.process.Pid))
	require.NoError(s.t, err)
	for _, child := range strings.Fields(string(children)) {
		pid, err := strconv.Atoi(child)
		require.NoError(s.t, err)
		s.paused = append(s.paused, pid)
		_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have ended
	}
}

// Resume undoes Pause. It does nothing to a server that is not paused.
func (s *Server) Resume() {
	for _, pid := range slices.Backward(s.paused) { // the parent last, so that it has reaped none
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	s.paused = nil
}
