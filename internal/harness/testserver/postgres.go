package testserver

import (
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

	s := newPostgres(t, filepath.Join(filepath.Dir(initdb), "postgres"))
	s.prepare()
	return s.launchPostgres(settings)
}

// PostgresStandby starts a standby that streams from s, under the name "standby".
// Settings are not inherited, and those such as max_connections must not be lower.
func (s *Server) PostgresStandby(t testing.TB, settings ...string) *Server {
	t.Helper()
	standby := newPostgres(t, s.program)
	standby.run(s.beside("pg_basebackup"), "--pgdata=data", "--dbname="+s.PostgresURL("postgres"),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	return standby.launchPostgres(append([]string{"cluster_name=standby"}, settings...))
}

// Promote makes a PostgreSQL standby a primary, and waits until it is one.
func (s *Server) Promote() {
	s.t.Helper()
	s.run(s.beside("pg_ctl"), "promote", "--pgdata=data", "--wait")
}

// PostgresURL returns the superuser's connection string for a database. The
// database "postgres" exists from the start.
func (s *Server) PostgresURL(database string) string {
	return "postgres://postgres@" + s.Addr + "/" + url.PathEscape(database) + "?sslmode=disable"
}

func newPostgres(t testing.TB, program string) *Server {
	t.Helper()
	s := &Server{
		t: t, dir: tempDir(t), program: program,
		ready: "database system is ready to accept", quit: syscall.SIGINT, crash: syscall.SIGQUIT,
	}
	s.attr = unprivileged(t, s.dir)
	s.prepare = func() {
		s.run(s.beside("initdb"), "--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	}
	return s
}

func (s *Server) beside(program string) string {
	return filepath.Join(filepath.Dir(s.program), program)
}

func (s *Server) launchPostgres(settings []string) *Server {
	s.t.Helper()
	return s.launch(func(port string) []string {
		args := []string{"-D", "data", "-h", host, "-p", port, "-c", "unix_socket_directories="}
		for _, setting := range settings {
			args = append(args, "-c", setting)
		}
		return args
	})
}
