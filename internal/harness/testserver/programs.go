package testserver

import (
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres starts PostgreSQL with its default settings, apart from those given
// as "name=value". See [Server.PostgresURL].
func Postgres(t testing.TB, settings ...string) *Server {
	t.Helper()
	offPath, err := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // where Debian keeps it
	require.NoError(t, err)
	slices.Reverse(offPath)
	initdb, err := filepath.EvalSymlinks(find(t, "postgresql", append([]string{"initdb"}, offPath...)...))
	require.NoError(t, err)

	s := &Server{
		t: t, dir: tempDir(t), program: filepath.Join(filepath.Dir(initdb), "postgres"),
		ready: "database system is ready to accept", quit: syscall.SIGINT, crash: syscall.SIGQUIT,
	}
	s.attr = unprivileged(t, s.dir)
	output, err := s.command(initdb, "--pgdata=data", "--username=postgres", "--auth=trust",
		"--encoding=UTF8", "--no-locale", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", output)

	return s.launch(func(port string) []string {
		args := []string{"-D", "data", "-h", host, "-p", port, "-c", "unix_socket_directories="}
		for _, setting := range settings {
			args = append(args, "-c", setting)
		}
		return args
	})
}

// PostgresURL returns the superuser's connection string for a database. The
// database "postgres" exists from the start.
func (s *Server) PostgresURL(database string) string {
	return "postgres://postgres@" + s.Addr + "/" + url.PathEscape(database) + "?sslmode=disable"
}

// Redis starts redis-server without snapshots. Extra arguments, such as
// "--appendonly", "yes", must leave the log level alone.
func Redis(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "redis-server", "redis-server"), dir: tempDir(t), attr: dependent(),
		ready: "Ready to accept connections", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		return append([]string{"--bind", host, "--port", port, "--save", ""}, args...)
	})
}

// Etcd starts an etcd cluster of one member.
func Etcd(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "etcd-server", "etcd"), dir: tempDir(t), attr: dependent(),
		ready: "ready to serve client requests", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		clients := "http://" + net.JoinHostPort(host, port)
		peers := "http://" + net.JoinHostPort(host, freePort(t))
		return []string{
			"--name=test", "--data-dir=data", "--initial-cluster=test=" + peers,
			"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
			"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers,
			"--heartbeat-interval=20", "--election-timeout=200", // a lone member waits this long to lead
		}
	})
}
