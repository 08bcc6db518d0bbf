package ownership

import (
	"context"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// An openSlot is a slot's state within one lease, and the calls that are using it.
//
// A handoff must wait for the calls under way without turning new ones away. So
// the slot can be sealed: calls under way become old, and later ones are counted apart.
type openSlot[S any] struct {
	grant    Grant
	state    S
	lease    *lease
	ctx      context.Context // given to Open
	cancel   context.CancelCauseFunc
	gate     *atomic.Pointer[cohort[S]] // where Do enters; nil while the slot is paused
	wake     chan struct{}              // the holding has something to look at
	measured bool

	mu          sync.Mutex
	oldCohorts  map[*cohort[S]]bool
	oldRequests map[*request]bool
	requests    map[*request]bool // since the last seal
	moving      bool              // the slot pauses as soon as it has no old call
	notice      context.Context   // ends to tell jobs of a move
	notify      context.CancelCauseFunc
	ending      int       // streams that were ended, and have yet to return
	endingUntil time.Time // after which new streams no longer wait for those
}

// A cohort counts the calls of Do that entered a slot between two seals. It has
// copies of what they need, to spare each a pointer to follow.
type cohort[S any] struct {
	_     [64]byte // so that calls on two slots share no cache line
	calls atomic.Int64
	grant Grant
	state S
	lease *lease
	slot  *openSlot[S]
}

// sealed is added to a cohort's calls, so that a late entrant sees a negative count.
const sealed = math.MinInt64 / 2

func newOpenSlot[S any](g Grant, l *lease, gate *atomic.Pointer[cohort[S]]) *openSlot[S] {
	ctx, cancel := context.WithCancelCause(l.ctx)
	s := &openSlot[S]{
		grant: g, lease: l, ctx: leaseContext{ctx, l}, cancel: cancel, gate: gate, wake: make(chan struct{}, 1),
		oldCohorts: map[*cohort[S]]bool{}, oldRequests: map[*request]bool{}, requests: map[*request]bool{},
	}
	s.notice, s.notify = context.WithCancelCause(ctx)
	context.AfterFunc(ctx, s.abortRequests)
	return s
}

func (s *openSlot[S]) newCohort() *cohort[S] {
	return &cohort[S]{grant: s.grant, state: s.state, lease: s.lease, slot: s}
}

func (c *cohort[S]) exit() {
	if c.calls.Add(-1) == sealed {
		c.drained()
	}
}

func (c *cohort[S]) drained() {
	s := c.slot
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.oldCohorts, c)
	s.pauseIfDrained()
}

// seal makes the calls under way old. New ones join next, or wait if it is nil.
// It needs s.mu.
func (s *openSlot[S]) seal(next *cohort[S]) {
	if c := s.gate.Swap(next); c != nil && c.calls.Add(sealed) != sealed {
		s.oldCohorts[c] = true
	}
	maps.Copy(s.oldRequests, s.requests)
	clear(s.requests)
}

func (s *openSlot[S]) hasOldCalls() bool { return len(s.oldCohorts)+len(s.oldRequests) > 0 }

func (s *openSlot[S]) paused() bool { return s.gate.Load() == nil }

// pauseIfDrained runs in the last old call's own goroutine, so that a loop of
// jobs cannot start its next one first. It needs s.mu.
func (s *openSlot[S]) pauseIfDrained() {
	if s.moving && !s.hasOldCalls() {
		s.seal(nil)
		wake(s.wake)
	}
}

// admitUntilDrained lets calls in, and pauses the slot when those now under way have returned.
func (s *openSlot[S]) admitUntilDrained() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moving = true
	s.seal(s.newCohort())
	s.pauseIfDrained()
}

// admit lets calls in until further notice.
func (s *openSlot[S]) admit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moving = false
	s.seal(s.newCohort())
}

// callOffMove spares later jobs the notice of a move that will not happen.
func (s *openSlot[S]) callOffMove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.notice.Err() != nil {
		s.notice, s.notify = context.WithCancelCause(s.ctx)
	}
}

// pause keeps new calls out.
func (s *openSlot[S]) pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moving = true
	s.seal(nil)
}

// idle reports whether a paused slot has no calls left.
func (s *openSlot[S]) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.hasOldCalls() && len(s.requests) == 0
}

// oldCalls reports what kinds of old call remain: those of Do, and requests that
// are not streams.
func (s *openSlot[S]) oldCalls() (jobs, requests bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.oldRequests {
		if requests = !r.stream; requests {
			break
		}
	}
	return len(s.oldCohorts) > 0, requests
}

// sampleBusy reports whether a call has been under way since it was last called.
func (s *openSlot[S]) sampleBusy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	busy := s.hasOldCalls()
	if c := s.gate.Load(); c != nil && !s.moving && (c.calls.Load() > 0 || len(s.requests) > 0) {
		s.seal(s.newCohort())
	}
	return busy
}

// moveNotice returns the context that ends when jobs are told of a move.
func (s *openSlot[S]) moveNotice() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.notice
}

// announceMove tells the jobs, and ends the streams.
func (s *openSlot[S]) announceMove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notify(ErrMoving)
	for r := range s.allRequests {
		if r.stream && !r.ended {
			s.endStream(r)
			s.endingUntil = time.Now().Add(streamGrace + streamGrace/4)
		}
	}
}
