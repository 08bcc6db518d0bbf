package testserver

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStopAndRestart(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Server{
		"postgres": func(t testing.TB) *Server { return Postgres(t, "fsync=off") },
		"redis":    func(t testing.TB) *Server { return Redis(t, "--appendonly", "yes") },
		"etcd":     func(t testing.TB) *Server { return Etcd(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			first := server.exited
			server.Restart()
			_, running := <-first
			assert.False(t, running)

			conn, err := net.Dial("tcp", server.Addr)
			require.NoError(t, err)
			require.NoError(t, conn.Close())
		})
	}
}

func TestFaults(t *testing.T) {
	server := Redis(t, "--appendonly", "yes")
	ask := func(command string, wait time.Duration) string {
		conn, err := net.Dial("tcp", server.Addr)
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		require.NoError(t, conn.SetDeadline(time.Now().Add(wait)))
		var reply string
		fmt.Fprintln(conn, command)
		_, _ = fmt.Fscan(conn, &reply) // none is an answer too
		return reply
	}
	assert.Equal(t, ":1", ask("INCR n", patience))
	first := server.Backup()
	assert.Equal(t, ":2", ask("INCR n", patience))
	second := server.RestartEmpty()
	assert.Equal(t, ":1", ask("INCR n", patience))
	server.Restore(second)
	assert.Equal(t, ":3", ask("INCR n", patience))
	server.Restore(first)
	assert.Equal(t, ":2", ask("INCR n", patience))

	server.Pause()
	assert.Empty(t, ask("PING", 50*time.Millisecond))
	server.Resume()
	assert.Equal(t, "+PONG", ask("PING", patience))
}

type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skipf(format string, args ...any) { v.text = "skip: " + fmt.Sprintf(format, args...) }
func (v *verdict) Fatalf(format string, args ...any) {
	v.text = "fail: " + fmt.Sprintf(format, args...)
}

func TestMissingProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		got := &verdict{TB: t}
		find(got, "etcd-server", "etcd")
		assert.Equal(t, want+": etcd is not installed (on Debian: apt-get install etcd-server)", got.text)
	}
}
