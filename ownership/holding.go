package ownership

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/internal/panics"
)

// A holding is the life of one grant, which a goroutine sees through.
type holding[S any] struct {
	run     *run[S]
	grant   Grant
	from    neighbour
	cleared chan struct{}   // closed once every earlier grant has ended
	wanted  context.Context // ends when the slot is to be given up
	dismiss context.CancelFunc

	// Guarded by Member.mu.
	heir     neighbour
	isClear  bool
	promised bool // it is warm or open, so a peer or a caller may count on it
	failure  error
}

// newHolding needs r.mu.
func (r *run[S]) newHolding(g Grant, from neighbour) *holding[S] {
	h := &holding[S]{run: r, grant: g, from: from, cleared: make(chan struct{})}
	h.wanted, h.dismiss = context.WithCancel(r.ctx)
	spawn(&r.workers, h.live)
	return h
}

// place notes where a table has the grant in its line. It needs Member.mu.
func (h *holding[S]) place(behind bool, heir neighbour) {
	if !behind {
		h.clear()
	}
	if h.heir = heir; heir.run != "" && h.wanted.Err() == nil {
		h.run.heirs[heir.run] = true
	}
}

// clear needs Member.mu.
func (h *holding[S]) clear() {
	if !h.isClear {
		h.isClear = true
		delete(h.run.ready, h.grant)
		close(h.cleared)
	}
}

// note makes a change that callers of Do may be waiting for.
func (h *holding[S]) note(change func()) {
	h.run.mu.Lock()
	change()
	h.run.mu.Unlock()
	h.run.changed.fire()
}

func (h *holding[S]) live() {
	defer poke(h.run.news)
	defer h.note(func() {
		delete(h.run.ready, h.grant)
		delete(h.run.failing, h.grant)
		h.run.ended[h.grant] = true
		h.run.retireIfDone()
	})
	defer h.dismiss()
	t := h.arrive()
	for t != nil {
		t = h.serve(t)
	}
}

// arrive returns the open slot, or nil if it was given up first. Only so many
// handoffs are invited at once, lest closed slots queue to be opened.
func (h *holding[S]) arrive() *tenure[S] {
	r := h.run
	invited := false
	if h.from.run != "" {
		select {
		case r.arriving <- struct{}{}:
			invited = true
			h.warm()
		case <-h.cleared:
		case <-h.wanted.Done():
		}
	}
	select {
	case <-h.cleared:
	case <-h.wanted.Done():
	}
	t, err := h.open()
	if invited {
		r.arriving.give()
	}
	for pause := r.pace.poll / 2; err != nil && r.clock.sleep(h.wanted, pause, nil); pause = min(2*pause, r.pace.ttl) {
		t, err = h.open()
	}
	return t
}

func (h *holding[S]) warm() {
	r := h.run
	if r.cfg.Warm != nil && h.wanted.Err() == nil {
		_ = h.callback(Event{Kind: EventWarmed, Peer: h.from.node}, func() error { return r.cfg.Warm(h.wanted, h.grant, h.from.node) })
	}
	h.note(func() {
		if h.promised = h.wanted.Err() == nil; h.promised && !h.isClear {
			r.ready[h.grant] = true
		}
	})
	poke(r.news)
	poke(r.errands)
}

func (h *holding[S]) open() (*tenure[S], error) {
	t, err := h.begin(func(ctx context.Context) (S, error) { return h.run.cfg.Open(ctx, h.grant) })
	h.note(func() {
		delete(h.run.failing, h.grant)
		if h.failure = err; err != nil {
			h.run.failing[h.grant] = true
		}
	})
	return t, err
}

// begin builds a tenure as soon as the run may act. It returns neither a tenure
// nor an error if the slot is given up first.
func (h *holding[S]) begin(build func(context.Context) (S, error)) (*tenure[S], error) {
	r := h.run
	if !r.opening.take(h.wanted.Done()) {
		return nil, nil
	}
	defer r.opening.give()
	term := r.awaitTerm(h.wanted)
	if term == nil {
		return nil, nil
	}
	ctx, cancel := context.WithCancel(term.ctx)
	t := &tenure[S]{grant: h.grant, term: term, ctx: punctual{ctx, term}, cancel: cancel, idle: make(chan struct{}, 1)}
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

// serve admits calls until the slot is given up or the term ends. It closes the
// state, unless it can return it in a later tenure.
func (h *holding[S]) serve(t *tenure[S]) *tenure[S] {
	r := h.run
	if t.ctx.Err() == nil {
		h.note(func() {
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
	h.note(h.dismiss)
	r.closing.take(nil) // the slot is served while it waits its turn
	defer r.closing.give()
	h.drain(t)
	h.close(t)
	return nil
}

// drain turns new calls away and waits for those under way. After a TTL it ends
// their context, but waits on, since the next owner must not run beside them.
func (h *holding[S]) drain(t *tenure[S]) {
	r := h.run
	defer t.cancel()
	if !r.serving[h.grant.Slot].CompareAndSwap(t, nil) || t.calls.Add(shut) == shut {
		return
	}
	select {
	case <-t.idle:
	case <-r.clock.after(r.pace.ttl):
		r.emit(Event{Kind: EventFailed, Grant: h.grant, Err: fmt.Errorf("ownership: slot %d cannot close: a call has run for over %v", h.grant.Slot, r.pace.ttl)})
		t.cancel()
		<-t.idle
	}
}

func (h *holding[S]) close(t *tenure[S]) {
	_ = h.callback(Event{Kind: EventClosed}, func() (err error) {
		if closeState := h.run.cfg.Close; closeState != nil {
			err = closeState(punctual{t.term.ctx, t.term}, h.grant, t.state)
		}
		if !t.term.holds() && !errors.Is(err, ErrLost) {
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
