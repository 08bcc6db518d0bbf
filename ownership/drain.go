package ownership

import (
	"fmt"
	"time"
)

// A drain empties a slot whose next owner is ready, while the slot is still served.
//
// It works in rounds. In each it waits for the calls that were under way when the
// round began. It then pauses the slot for the calls that came meanwhile, which are
// nearly always short. If one is not, it lets the waiting calls in, and begins again.
type drain[S any] struct {
	*holding[S]
	slot  *openSlot[S]
	began time.Duration

	announcedAt time.Duration // 0 until the calls have been told
	requestsDue time.Duration // when the old requests' grace ends
	cancelAll   bool          // a request has used up its grace in this round
	reported    bool          // so has a job, and an event has said so
}

// A drainResult says how a drain ended.
type drainResult int

const (
	drained   drainResult = iota // the slot is paused and idle, and the caller holds Member.closing
	calledOff                    // the slot is no longer moving, or is to be given up at once
	overdue                      // the member is leaving, and can wait no longer
)

func (h *holding[S]) drain(s *openSlot[S]) drainResult {
	r := h.run
	d := &drain[S]{holding: h, slot: s, began: r.clock.now()}
	defer d.setRefusing(false)
	for round := 0; ; round++ {
		began := r.clock.now()
		s.admitUntilDrained()
		r.changed.fire()
		if result := d.awaitOldCalls(); result != drained {
			return result
		}
		// Calls that overlap without end are drained by a pause as long as they are.
		pause := r.timing.pause
		if took := r.clock.now() - began + pause; round > 0 && took <= d.longestPause() {
			pause = min(2*took, d.longestPause())
		}
		if !r.closing.tryAcquire() {
			s.admit() // the slot is served while it waits its turn
			r.changed.fire()
			r.closing.acquire(nil)
			s.pause()
		}
		if d.tryPause(pause) {
			return drained
		}
		r.closing.release()
		// A call may be waiting for a Do of its own on this slot, so the next pause refuses those.
		d.setRefusing(true)
	}
}

func (d *drain[S]) setRefusing(refusing bool) { d.update(func() { d.refusing = refusing }) }

func (d *drain[S]) longestPause() time.Duration {
	if _, leaving, _ := d.status(); leaving {
		return max(d.run.timing.ttl, d.run.timing.longPause)
	}
	return d.run.timing.longPause
}

func (d *drain[S]) announce() {
	d.slot.announceMove()
	if d.announcedAt == 0 {
		d.announcedAt = d.run.clock.now()
	}
}

// awaitOldCalls returns drained once the slot is paused.
func (d *drain[S]) awaitOldCalls() drainResult {
	r, t := d.run, d.run.timing
	for announced := false; !d.slot.paused(); {
		moving, leaving, deadline := d.status()
		if !moving || d.wanted.Err() != nil || d.slot.ctx.Err() != nil {
			return calledOff
		}
		now := r.clock.now()
		jobs, requests := d.slot.oldCalls()
		patience := t.streamPatience
		if jobs || requests {
			patience = t.jobPatience
		}
		if !announced && (leaving || d.announcedAt != 0 || now-d.began >= patience) {
			announced = true
			d.announce()
		}
		if now-d.began >= t.prompt {
			d.reportDelay()
		}
		if d.enforceGraces(now, requests) && leaving || deadline != 0 && now >= deadline {
			return overdue
		}
		r.clock.sleep(d.wanted, min(max((now-d.began)/8, t.prompt), t.poll), d.slot.wake)
	}
	return drained
}

// enforceGraces cancels the requests whose grace is over, and reports whether that of jobs is.
func (d *drain[S]) enforceGraces(now time.Duration, requests bool) bool {
	t := d.run.timing
	if d.announcedAt == 0 {
		return false
	}
	if !requests || d.requestsDue == 0 {
		d.requestsDue = now + t.requestGrace
	} else if now >= d.requestsDue {
		d.slot.cancelOldRequests()
		d.requestsDue, d.cancelAll = now+t.requestGrace, true
	}
	over := now-d.announcedAt >= t.jobGrace
	if over && !d.reported {
		d.reported = true
		d.reportStuck(now - d.announcedAt)
	}
	return over
}

// tryPause reports whether the paused slot becomes idle within the limit.
func (d *drain[S]) tryPause(limit time.Duration) bool {
	d.announce()
	if d.awaitIdle(d.slot, d.run.clock.after(limit)) {
		return true
	}
	if !d.cancelAll {
		return false
	}
	// Long polls come straight back when they are cancelled, so they must all end in one pause.
	d.cancelAll = false
	d.slot.cancelOldRequests()
	return d.awaitIdle(d.slot, d.run.clock.after(d.run.timing.pause))
}

// reportDelay tells the next owner that it need not stand by to open this slot.
func (d *drain[S]) reportDelay() {
	r := d.run
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.delayed[d.grant.Slot] {
		r.delayed[d.grant.Slot] = true
		wake(r.dirty)
	}
}

func (h *holding[S]) reportStuck(after time.Duration) {
	err := fmt.Errorf("ownership: slot %d cannot close: a call still runs %v after it was told of the move", h.grant.Slot, after.Round(time.Millisecond))
	h.run.emit(Event{Kind: EventFailed, Grant: h.grant, Err: err})
}

// awaitIdle waits for a paused slot's calls, and reports false if timeout comes first.
func (h *holding[S]) awaitIdle(s *openSlot[S], timeout <-chan time.Time) bool {
	for !s.idle() {
		select {
		case <-s.wake:
		case <-timeout:
			return false
		}
	}
	return true
}

// stopServing turns new calls away for good, and waits for those under way. After
// the grace it ends Open's context, but waits on: the next owner must not run beside them.
func (h *holding[S]) stopServing(s *openSlot[S]) {
	s.pause()
	if s.ctx.Err() == nil {
		s.announceMove()
	}
	if grace := h.run.timing.requestGrace; !s.idle() && !h.awaitIdle(s, h.run.clock.after(grace)) {
		h.reportStuck(grace)
	}
	s.cancel(ErrMoving)
	h.awaitIdle(s, nil)
}
