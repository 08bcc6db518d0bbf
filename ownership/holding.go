package ownership

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/panics"
)

// A holding is one of a run's grants. Its goroutine warms, opens, serves and
// closes the slot.
type holding[S any] struct {
	run     *run[S]
	grant   Grant
	from    peerGrant
	turn    chan struct{}   // closed once every earlier grant has ended
	delayed chan struct{}   // closed once the owner says that a long call holds the handoff up
	wanted  context.Context // ends when the slot is to be given up
	release context.CancelFunc

	// Guarded by Member.mu.
	successor      peerGrant
	successorReady bool
	unblocked      bool // turn is closed
	ownerDelayed   bool // delayed is closed
	promised       bool // it is warm or open, so a peer or a caller may count on it
	opened         *openSlot[S]
	admitting      bool // opened is being served or drained
	refusing       bool // Do does not wait while a drain has paused the slot
	failure        error
}

// newHolding needs r.mu.
func (r *run[S]) newHolding(g Grant, from peerGrant) *holding[S] {
	h := &holding[S]{run: r, grant: g, from: from, turn: make(chan struct{}), delayed: make(chan struct{})}
	h.wanted, h.release = context.WithCancel(r.ctx)
	spawn(&r.workers, h.live)
	return h
}

// place notes whether a table has an earlier grant for the slot, and a later one.
// It needs Member.mu.
func (h *holding[S]) place(behind bool, successor peerGrant) {
	if !behind {
		h.unblock()
	}
	if successor.grant != h.successor.grant {
		h.successorReady = false
	}
	if h.successor = successor; successor.run != "" && h.wanted.Err() == nil {
		h.run.successors[successor.run] = true
	}
}

// moving reports whether the slot should be handed on now. It needs Member.mu.
func (h *holding[S]) moving() bool {
	return h.successorReady || h.run.leaving && h.run.alone
}

// status returns what a drain goes by.
func (h *holding[S]) status() (moving, leaving bool, leaveBy time.Duration) {
	h.run.mu.Lock()
	defer h.run.mu.Unlock()
	return h.moving(), h.run.leaving, h.run.leaveBy
}

// handOn starts to give the slot up, if it is moving. It needs Member.mu.
func (h *holding[S]) handOn() {
	switch {
	case !h.moving():
	case h.admitting:
		wake(h.opened.wake)
	default:
		h.release()
	}
}

// unblock needs Member.mu.
func (h *holding[S]) unblock() {
	if !h.unblocked {
		h.unblocked = true
		delete(h.run.ready, h.grant)
		close(h.turn)
	}
}

// update makes a change that callers of Do may be waiting for.
func (h *holding[S]) update(change func()) {
	h.run.mu.Lock()
	change()
	h.run.mu.Unlock()
	h.run.changed.fire()
}

func (h *holding[S]) live() {
	defer wake(h.run.dirty)
	defer h.update(func() {
		delete(h.run.ready, h.grant)
		delete(h.run.failing, h.grant)
		delete(h.run.delayed, h.grant.Slot)
		h.opened = nil
		h.run.ended[h.grant] = true
		h.run.stopIfLeft()
	})
	defer h.release()
	s := h.arrive()
	for s != nil {
		s = h.serve(s)
	}
}

// arrive returns the open slot, or nil if it was given up first. Only so many
// slots are ready at once, lest closed ones queue to be opened. One that is
// delayed does not count, or a few long calls would hold up all other handoffs.
func (h *holding[S]) arrive() *openSlot[S] {
	r := h.run
	done := func() {}
	if h.from.run != "" {
		select {
		case r.incoming <- struct{}{}:
			done = sync.OnceFunc(r.incoming.release)
			h.warm()
		case <-h.turn:
		case <-h.wanted.Done():
		}
	}
	select {
	case <-h.delayed:
		done()
	case <-h.turn:
	case <-h.wanted.Done():
	}
	select {
	case <-h.turn:
	case <-h.wanted.Done():
	}
	s, err := h.open()
	done()
	for pause := r.timing.poll / 2; err != nil && r.clock.sleep(h.wanted, pause, nil); pause = min(2*pause, r.timing.ttl) {
		s, err = h.open()
	}
	return s
}

func (h *holding[S]) warm() {
	r := h.run
	if r.cfg.Warm != nil && h.wanted.Err() == nil {
		_ = h.callback(Event{Kind: EventWarmed, Peer: h.from.node}, func() error { return r.cfg.Warm(h.wanted, h.grant, h.from.node) })
	}
	h.update(func() {
		if h.promised = h.wanted.Err() == nil; h.promised && !h.unblocked {
			r.ready[h.grant] = true
		}
	})
	wake(r.dirty)
	wake(r.handoffs)
}

func (h *holding[S]) open() (*openSlot[S], error) {
	s, err := h.begin(func(ctx context.Context) (S, error) { return h.run.cfg.Open(ctx, h.grant) })
	h.update(func() {
		delete(h.run.failing, h.grant)
		if h.failure = err; err != nil {
			h.run.failing[h.grant] = true
		}
	})
	return s, err
}

// begin opens the slot as soon as the run has a lease. It returns nil and no error
// if the slot is given up first.
func (h *holding[S]) begin(build func(context.Context) (S, error)) (*openSlot[S], error) {
	r := h.run
	if !r.opening.acquire(h.wanted.Done()) {
		return nil, nil
	}
	defer r.opening.release()
	lease := r.awaitLease(h.wanted)
	if lease == nil {
		return nil, nil
	}
	s := newOpenSlot(h.grant, lease, &r.serving[h.grant.Slot])
	r.mu.Lock()
	h.opened = s
	r.mu.Unlock()
	defer context.AfterFunc(h.wanted, func() { s.cancel(nil) })()
	err := h.callback(Event{Kind: EventOpened}, func() (err error) {
		s.state, err = build(s.ctx)
		return err
	})
	if err != nil {
		s.cancel(nil)
		return nil, err
	}
	return s, nil
}

// serve admits calls until the slot is given up or the lease ends. It closes the
// state, unless it can resume it under a later lease, and return that.
func (h *holding[S]) serve(s *openSlot[S]) *openSlot[S] {
	r := h.run
	result := h.admit(s)
	keep := false
	h.update(func() {
		h.admitting = false
		if keep = result == calledOff && r.cfg.Resume != nil && !h.moving(); !keep {
			h.release()
		}
	})
	if result == overdue {
		s.pause()
		s.cancel(ErrMoving)
	}
	h.stopServing(s)
	if keep {
		next, _ := h.begin(func(ctx context.Context) (S, error) { return s.state, r.cfg.Resume(ctx, h.grant, s.state) })
		if next != nil {
			return next
		}
		h.update(h.release)
	}
	if result != drained {
		r.closing.acquire(nil)
	}
	defer r.closing.release()
	h.close(s)
	return nil
}

// admit serves the slot until a drain is over. It returns calledOff if the slot is
// given up at once, or the lease ends.
func (h *holding[S]) admit(s *openSlot[S]) drainResult {
	for s.ctx.Err() == nil && h.wanted.Err() == nil {
		s.callOffMove()
		h.update(func() {
			h.promised, h.admitting = true, true
			delete(h.run.delayed, h.grant.Slot)
			s.admit()
		})
		if h.awaitMove(s) {
			if result := h.drain(s); result != calledOff {
				return result
			}
		}
	}
	return calledOff
}

// awaitMove reports false if the slot is given up at once, or the lease ends.
func (h *holding[S]) awaitMove(s *openSlot[S]) bool {
	for {
		if moving, _, _ := h.status(); moving {
			return true
		}
		select {
		case <-s.wake:
		case <-h.wanted.Done():
			return false
		case <-s.ctx.Done():
			return false
		}
	}
}

func (h *holding[S]) close(s *openSlot[S]) {
	_ = h.callback(Event{Kind: EventClosed}, func() (err error) {
		if closeState := h.run.cfg.Close; closeState != nil {
			err = closeState(leaseContext{s.lease.ctx, s.lease}, h.grant, s.state)
		}
		if !s.lease.holds() && !errors.Is(err, ErrLost) {
			return lost(h.grant, err)
		}
		return err
	})
}

// callback runs the user's code, and reports how it went.
func (h *holding[S]) callback(e Event, f func() error) error {
	began := h.run.clock.now()
	e.Err = panics.Catch(f)
	e.Grant, e.Elapsed = h.grant, h.run.clock.now()-began
	h.run.emit(e)
	return e.Err
}
