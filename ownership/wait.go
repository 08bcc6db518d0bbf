package ownership

import "sync"

// poke wakes the receiver of a channel of capacity 1, now or when it next waits.
func poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// A signal wakes all who wait for a change. Take next before looking for it.
type signal struct {
	mu      sync.Mutex
	waiters chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	return s.waiters
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}

// permits bound how many do something at once.
type permits chan struct{}

// take reports false if abort comes first.
func (p permits) take(abort <-chan struct{}) bool {
	select {
	case p <- struct{}{}:
		return true
	case <-abort:
		return false
	}
}

func (p permits) give() { <-p }

func spawn(group *sync.WaitGroup, f func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		f()
	}()
}
