package ownership

import (
	"context"
	"time"
)

// streamGrace is how long a WebSocket or an event stream has to say goodbye,
// before its connection is broken.
const streamGrace = time.Second

// A request is a call of Member.Handler's function. Unlike a call of Do, it has a
// context that the slot can end, and a connection that the slot can break.
type request struct {
	cancel     context.CancelCauseFunc
	disconnect func()

	// Guarded by openSlot.mu.
	stream bool
	grace  time.Duration // of a stream, from cancel to disconnect
	ended  bool          // it counts in openSlot.ending
}

// allRequests needs s.mu.
func (s *openSlot[S]) allRequests(yield func(*request) bool) {
	for _, set := range []map[*request]bool{s.oldRequests, s.requests} {
		for r := range set {
			if !yield(r) {
				return
			}
		}
	}
}

// endingStreams reports whether a new stream would be ended at once. It needs s.mu.
func (s *openSlot[S]) endingStreams() bool {
	return s.paused() || s.ending > 0 && time.Now().Before(s.endingUntil)
}

// addRequest counts a request, whose caller must be in a cohort. It refuses one that
// asks for a stream while streams are being ended: that client should reach the next owner.
func (s *openSlot[S]) addRequest(r *request, wantsStream bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil || wantsStream && s.endingStreams() {
		return false
	}
	s.requests[r] = true
	return true
}

func (s *openSlot[S]) removeRequest(r *request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.requests, r)
	delete(s.oldRequests, r)
	if r.ended {
		s.ending--
	}
	s.pauseIfDrained()
}

// markStream notes that a request has turned out to be a stream.
func (s *openSlot[S]) markStream(r *request, grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.stream || !s.requests[r] && !s.oldRequests[r] {
		return
	}
	r.stream, r.grace = true, grace
	// An old request that was not yet a stream has missed the announcement.
	if s.endingStreams() || s.notice.Err() != nil && s.oldRequests[r] {
		s.endStream(r)
	}
}

// endStream needs s.mu.
func (s *openSlot[S]) endStream(r *request) {
	r.ended = true
	s.ending++
	r.cancel(ErrMoving)
	time.AfterFunc(r.grace, r.disconnect)
}

// cancelOldRequests ends the contexts of the old requests, whose grace is over.
func (s *openSlot[S]) cancelOldRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.oldRequests {
		r.cancel(ErrMoving)
	}
}

// abortRequests follows the end of Open's context.
func (s *openSlot[S]) abortRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.allRequests {
		if r.cancel(context.Cause(s.ctx)); r.stream {
			go r.disconnect() // it may remove the request, which takes s.mu
		}
	}
}
