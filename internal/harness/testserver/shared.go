package testserver

import (
	"slices"
	"sync"
	"testing"
)

// Shared holds servers that outlive the test which first asks for them. The
// zero value is ready; TestMain must call Close.
type Shared struct {
	mu       sync.Mutex
	servers  map[string]*Server
	cleanups []func()
}

// Server returns the server of that name, and starts it if there is none yet.
// Tests must not stop or restart it.
func (s *Shared) Server(t testing.TB, name string, start func(testing.TB) *Server) *Server {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.servers == nil {
		s.servers = map[string]*Server{}
	}
	if s.servers[name] == nil {
		s.servers[name] = start(outliving{t, s})
	}
	return s.servers[name]
}

// Close ends the servers.
func (s *Shared) Close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

type outliving struct {
	testing.TB
	shared *Shared
}

func (o outliving) Cleanup(f func()) { o.shared.cleanups = append(o.shared.cleanups, f) }
