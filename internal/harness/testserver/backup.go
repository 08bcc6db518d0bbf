package testserver

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// A Backup is a copy of a stopped server's folder.
type Backup struct{ dir string }

// Backup stops the server, copies its folder and starts it again.
func (s *Server) Backup() Backup {
	s.t.Helper()
	backup := s.stopAndCopy()
	s.Restart()
	return backup
}

// Restore restarts the server on a backup, which may be restored again.
func (s *Server) Restore(backup Backup) {
	s.t.Helper()
	s.Stop()
	s.empty()
	s.copyFolder(backup.dir, s.dir)
	s.Restart()
}

// RestartEmpty restarts the server as if its disk had been replaced, and returns what it held.
func (s *Server) RestartEmpty() Backup {
	s.t.Helper()
	backup := s.stopAndCopy()
	s.empty()
	if s.prepare != nil {
		s.prepare()
	}
	s.Restart()
	return backup
}

func (s *Server) stopAndCopy() Backup {
	s.t.Helper()
	s.Stop()
	backup := Backup{tempDir(s.t)}
	s.copyFolder(s.dir, backup.dir)
	return backup
}

// copyFolder keeps owners and modes, on which servers insist.
func (s *Server) copyFolder(from, to string) {
	s.t.Helper()
	output, err := exec.Command("cp", "-pR", from+"/.", to).CombinedOutput()
	require.NoError(s.t, err, "%s", output)
}

func (s *Server) empty() {
	s.t.Helper()
	entries, err := os.ReadDir(s.dir)
	require.NoError(s.t, err)
	for _, entry := range entries {
		require.NoError(s.t, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
	}
}
