package testserver

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// PgBouncer starts a pooler in front of all the databases of s, with at most
// size connections to each. mode is "session" or "transaction". See [Server.PostgresURL].
func (s *Server) PgBouncer(t testing.TB, mode string, size int) *Server {
	t.Helper()
	bouncer := &Server{
		t: t, program: find(t, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer"), dir: tempDir(t),
		ready: "process up", quit: syscall.SIGQUIT,
	}
	bouncer.attr = unprivileged(t, bouncer.dir)
	_, target, err := net.SplitHostPort(s.Addr)
	require.NoError(t, err)
	return bouncer.launch(func(port string) []string {
		settings := fmt.Sprintf(`[databases]
* = host=%[1]s port=%[2]s user=postgres
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = any
pool_mode = %[4]s
default_pool_size = %[5]d
`, host, target, port, mode, size)
		require.NoError(t, os.WriteFile(filepath.Join(bouncer.dir, "pgbouncer.ini"), []byte(settings), 0o644))
		return []string{"pgbouncer.ini"}
	})
}
