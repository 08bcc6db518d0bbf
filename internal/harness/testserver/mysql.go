package testserver

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// MariaDB starts MariaDB, with options such as "--log-bin". See [Server.MySQLDSN].
func MariaDB(t testing.TB, options ...string) *Server {
	t.Helper()
	s := newMySQL(t, find(t, "mariadb-server", "mariadbd", "/usr/sbin/mariadbd"), "mariadbd: ready for connections")
	size := "--innodb-log-file-size=32M"
	s.initialize(find(t, "mariadb-server", "mariadb-install-db"), size, "--auth-root-authentication-method=normal", "--skip-test-db")
	return s.launchMySQL(append([]string{size, "--character-set-server=utf8mb4"}, options...))
}

// MySQL starts Oracle's MySQL: the program that SHARDING_MYSQLD names, or else
// mysqld from PATH. That takes seconds, so tests should share it.
func MySQL(t testing.TB, options ...string) *Server {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("SHARDING_MYSQLD"), "mysqld"))
	var version []byte
	if err == nil {
		version, err = exec.Command(program, "--no-defaults", "--version").Output()
	}
	if err != nil || bytes.Contains(version, []byte("MariaDB")) { // which also installs a mysqld
		report := t.Skipf
		if os.Getenv("CI") != "" {
			report = t.Fatalf
		}
		report("MySQL is not installed: set SHARDING_MYSQLD to its mysqld (in conda-forge: mysql-server)")
	}
	s := newMySQL(t, program, "mysqld: ready for connections")
	s.initialize(program, "--initialize-insecure", "--innodb-flush-method=nosync", "--skip-innodb-doublewrite", "--skip-performance-schema")
	return s.launchMySQL(append([]string{"--skip-mysqlx"}, options...))
}

// MySQLDSN returns root's data source name for a database, which may be empty,
// on MySQL or MariaDB.
func (s *Server) MySQLDSN(database string) string { return "root@tcp(" + s.Addr + ")/" + database }

func newMySQL(t testing.TB, program, ready string) *Server {
	t.Helper()
	s := &Server{t: t, dir: tempDir(t), program: program, ready: ready, quit: syscall.SIGTERM}
	s.attr = unprivileged(t, s.dir)
	return s
}

func (s *Server) mysqlFiles() []string {
	return []string{"--no-defaults", "--datadir=" + filepath.Join(s.dir, "data"), "--tmpdir=" + s.dir}
}

func (s *Server) initialize(program string, options ...string) {
	s.t.Helper()
	s.prepare = func() { s.run(program, append(s.mysqlFiles(), options...)...) }
	s.prepare()
}

func (s *Server) launchMySQL(options []string) *Server {
	s.t.Helper()
	return s.launch(func(port string) []string {
		network := []string{"--bind-address=" + host, "--port=" + port, "--socket=" + filepath.Join(s.dir, "socket"), "--server-id=" + port}
		return slices.Concat(s.mysqlFiles(), network, options)
	})
}
