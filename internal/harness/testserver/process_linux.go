package testserver

import (
	"os"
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
