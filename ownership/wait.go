package ownership

import "sync"

// wake rouses the receiver of a channel of capacity 1, now or when it next waits.
func wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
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

// A semaphore bounds how many goroutines do something at once.
type semaphore chan struct{}

// acquire reports false if abort comes first.
func (p semaphore) acquire(abort <-chan struct{}) bool {
	select {
	case p <- struct{}{}:
		return true
	case <-abort:
		return false
	}
}

func (p semaphore) tryAcquire() bool {
	select {
	case p <- struct{}{}:
		return true
	default:
		return false
	}
}

func (p semaphore) release() { <-p }

func spawn(group *sync.WaitGroup, f func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		f()
	}()
}
