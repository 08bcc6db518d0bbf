package testserver

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Memcached starts memcached with one worker thread.
func Memcached(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "memcached", "memcached"), dir: tempDir(t),
		ready: "server listening", quit: syscall.SIGKILL, // it has nothing to save, and takes a second to quit
	}
	s.attr = unprivileged(t, s.dir)
	s.launch(func(port string) []string {
		return append([]string{"-l", host, "-p", port, "-U", "0", "-t", "1", "-vv"}, args...)
	})
	// Only at that verbosity does it say that it listens, but it also logs every command.
	conn, err := net.Dial("tcp", s.Addr)
	require.NoError(t, err)
	_, err = io.WriteString(conn, "verbosity 0 noreply\r\n")
	require.NoError(t, errors.Join(err, conn.Close()))
	return s
}
