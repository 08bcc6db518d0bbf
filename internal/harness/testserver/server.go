// Package testserver starts real PostgreSQL, Redis and etcd servers for tests.
// Each listens on loopback, keeps its data in a temporary folder and ends with
// the test. A missing program skips the test, or fails it when CI is set.
package testserver

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	host     = "127.0.0.1"
	patience = time.Minute
)

// A Server is one process. Its methods are not safe for concurrent use.
type Server struct {
	Addr string // host:port for clients

	t       testing.TB
	dir     string
	program string
	args    []string
	attr    *syscall.SysProcAttr
	ready   string         // what the program logs once it serves
	quit    syscall.Signal // ends it without waiting for its clients
	crash   syscall.Signal // if not SIGKILL, which would leave its children running
	prepare func()         // fills an empty folder, if the program cannot

	paused  []int       // process IDs
	process *os.Process // nil while stopped
	exited  chan struct{}
}

// Stop ends the server and keeps its data. It does nothing to a stopped one.
func (s *Server) Stop() { s.end(s.quit) }

// Crash is Stop without the chance to save anything.
func (s *Server) Crash() { s.end(cmp.Or(s.crash, syscall.SIGKILL)) }

// Restart stops the server if it runs, and starts it on the same ports and data.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	require.NoError(s.t, s.start())
}

func (s *Server) end(signal syscall.Signal) {
	if s.process == nil {
		return
	}
	s.Resume()
	if s.process.Signal(signal) != nil {
		_ = s.process.Kill() // the platform has no such signal, or the process has ended
	}
	select {
	case <-s.exited:
	case <-time.After(patience):
		_ = s.process.Kill()
		<-s.exited
	}
	s.process = nil
}

// launch starts the server for the first time. Another process may take a port
// between its choice and its use, so it tries a few.
func (s *Server) launch(args func(port string) []string) *Server {
	s.t.Helper()
	s.t.Cleanup(s.Stop)
	var err error
	for range 3 {
		port := freePort(s.t)
		s.Addr, s.args = net.JoinHostPort(host, port), args(port)
		if err = s.start(); err == nil {
			break
		}
	}
	require.NoError(s.t, err)
	return s
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.attr
	return cmd
}

// run runs a tool in the server's folder, as the server's user.
func (s *Server) run(program string, args ...string) {
	s.t.Helper()
	output, err := s.command(program, args...).CombinedOutput()
	require.NoError(s.t, err, "%s", output)
}

// start trusts the server's own log, because a port that answers could be a stranger's.
func (s *Server) start() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := s.command(s.program, s.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()

	deadline := time.After(patience)
	for {
		select {
		case <-exited:
			s.process = nil
		case <-deadline:
			s.end(syscall.SIGKILL)
		case <-time.After(10 * time.Millisecond):
		}
		text, err := os.ReadFile(log.Name())
		switch {
		case err != nil:
			return err
		case s.process == nil:
			return fmt.Errorf("testserver: %s did not start:\n%s", cmd.Path, text)
		case bytes.Contains(text, []byte(s.ready)):
			return nil
		}
	}
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// tempDir is not t.TempDir, whose parent is closed to other users.
func tempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "testserver")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// find returns the first of the programs that is installed.
func find(t testing.TB, debianPackage string, programs ...string) string {
	t.Helper()
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path
		}
	}
	report := t.Skipf
	if os.Getenv("CI") != "" {
		report = t.Fatalf
	}
	report("%s is not installed (on Debian: apt-get install %s)", programs[0], debianPackage)
	return ""
}
