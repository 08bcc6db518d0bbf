package ownership

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/internal/panics"
)

// A holding is one of a run's grants. Its goroutine warms, opens, serves and
// closes the slot.
type holding[S any] struct {
	run     *run[S]
	grant   Grant
	from    peerGrant
	turn    chan struct{}   // closed once every earlier grant has ended
	wanted  context.Context // ends when the slot is to be given up
	release context.CancelFunc

	// Guarded by Member.mu.
	successor peerGrant
	unblocked bool
	promised  bool // it is warm or open, so a peer or a caller may count on it
	failure   error
}

// newHolding needs r.mu.
func (r *run[S]) newHolding(g Grant, from peerGrant) *holding[S] {
	h := &holding[S]{run: r, grant: g, from: from, turn: make(chan struct{})}
	h.wanted, h.release = context.WithCancel(r.ctx)
	spawn(&r.workers, h.live)
	return h
}

// place notes whether a table has an earlier grant for the slot, and a later one. It needs Member.mu.
func (h *holding[S]) place(behind bool, successor peerGrant) {
	if !behind {
		h.unblock()
	}
	if h.successor = successor; successor.run != "" && h.wanted.Err() == nil {
		h.run.successors[successor.run] = true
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
		h.run.ended[h.grant] = true
		h.run.stopIfLeft()
	})
	defer h.release()
	t := h.arrive()
	for t != nil {
		t = h.serve(t)
	}
}

// arrive returns the open slot, or nil if it was given up first. Only so many
// handoffs are invited at once, lest closed slots queue to be opened.
func (h *holding[S]) arrive() *openSlot[S] {
	r := h.run
	invited := false
	if h.from.run != "" {
		select {
		case r.incoming <- struct{}{}:
			invited = true
			h.warm()
		case <-h.turn:
		case <-h.wanted.Done():
		}
	}
	select {
	case <-h.turn:
	case <-h.wanted.Done():
	}
	t, err := h.open()
	if invited {
		r.incoming.release()
	}
	for pause := r.timing.poll / 2; err != nil && r.clock.sleep(h.wanted, pause, nil); pause = min(2*pause, r.timing.ttl) {
		t, err = h.open()
	}
	return t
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
	t, err := h.begin(func(ctx context.Context) (S, error) { return h.run.cfg.Open(ctx, h.grant) })
	h.update(func() {
		delete(h.run.failing, h.grant)
		if h.failure = err; err != nil {
			h.run.failing[h.grant] = true
		}
	})
	return t, err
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
	ctx, cancel := context.WithCancel(lease.ctx)
	t := &openSlot[S]{grant: h.grant, lease: lease, ctx: leaseContext{ctx, lease}, cancel: cancel, idle: make(chan struct{}, 1)}
	defer context.AfterFunc(h.wanted, cancel)()
	err := h.callback(Event{Kind: EventOpened}, func() (err error) {
		t.state, err = build(t.ctx)
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return t, nil
}

// serve admits calls until the slot is given up or the lease ends. It closes the
// state, unless it can return it in a later openSlot.
func (h *holding[S]) serve(t *openSlot[S]) *openSlot[S] {
	r := h.run
	if t.ctx.Err() == nil {
		h.update(func() {
			h.promised = true
			r.serving[h.grant.Slot].Store(t)
		})
	}
	select {
	case <-h.wanted.Done():
	case <-t.ctx.Done():
	}
	if r.cfg.Resume != nil && h.wanted.Err() == nil {
		h.drain(t)
		next, _ := h.begin(func(ctx context.Context) (S, error) { return t.state, r.cfg.Resume(ctx, h.grant, t.state) })
		if next != nil {
			return next
		}
	}
	h.update(h.release)
	r.closing.acquire(nil) // the slot is served while it waits its turn
	defer r.closing.release()
	h.drain(t)
	h.close(t)
	return nil
}

// drain turns new calls away and waits for those under way. After a TTL it ends
// their context, but waits on, since the next owner must not run beside them.
func (h *holding[S]) drain(t *openSlot[S]) {
	r := h.run
	defer t.cancel()
	if !r.serving[h.grant.Slot].CompareAndSwap(t, nil) || t.calls.Add(shut) == shut {
		return
	}
	select {
	case <-t.idle:
	case <-r.clock.after(r.timing.ttl):
		r.emit(Event{Kind: EventFailed, Grant: h.grant, Err: fmt.Errorf("ownership: slot %d cannot close: a call has run for over %v", h.grant.Slot, r.timing.ttl)})
		t.cancel()
		<-t.idle
	}
}

func (h *holding[S]) close(t *openSlot[S]) {
	_ = h.callback(Event{Kind: EventClosed}, func() (err error) {
		if closeState := h.run.cfg.Close; closeState != nil {
			err = closeState(leaseContext{t.lease.ctx, t.lease}, h.grant, t.state)
		}
		if !t.lease.holds() && !errors.Is(err, ErrLost) {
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
