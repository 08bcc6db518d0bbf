package testserver

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStopAndRestart(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *Server{
		"postgres": func(t testing.TB) *Server { return Postgres(t, "fsync=off") },
		"redis":    func(t testing.TB) *Server { return Redis(t, "--appendonly", "yes") },
		"etcd":     Etcd,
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
