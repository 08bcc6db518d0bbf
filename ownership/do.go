package ownership

import (
	"context"
	"fmt"
	"time"
)

// Do runs fn if this instance owns key, and otherwise returns a [*NotOwnerError].
// It returns nil only if fn does and the grant held throughout; if the grant ran
// out, the error matches [ErrLost]. It makes no call to the store and allocates
// nothing, and waits only for a slot that is being opened or drained here, for up to
// the TTL.
//
// fn is given ctx as it is. Calls run concurrently, also for one key. A handoff
// waits for them, so one that takes long should use [Member.UntilMove].
func (m *Member[S]) Do(ctx context.Context, key string, fn func(context.Context, Grant, S) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	slot := Slot(key, len(m.serving))
	c := m.enter(slot)
	if c == nil {
		var err error
		if c, err = m.await(ctx, slot); err != nil {
			return err
		}
	}
	defer c.exit()
	err := fn(ctx, c.grant, c.state)
	if !c.lease.holds() {
		return lost(c.grant, err)
	}
	return err
}

// UntilMove returns a copy of ctx that ends when g's slot is about to change hands,
// with [ErrMoving] as its [context.Cause], or with [ErrLost] if the grant runs out
// first. After ErrMoving the grant still holds: save the work under ctx, and return
// within [Config].Grace. Call cancel when the work is done.
func (m *Member[S]) UntilMove(ctx context.Context, g Grant) (_ context.Context, cancel context.CancelFunc) {
	ctx, end := context.WithCancelCause(ctx)
	s := m.run.Load().slotOf(g)
	if s == nil {
		end(ErrLost)
		return ctx, func() {}
	}
	notice := s.moveNotice()
	if notice.Err() != nil { // at once, lest the work begin
		end(context.Cause(notice))
	}
	stop := context.AfterFunc(notice, func() { end(context.Cause(notice)) })
	return ctx, func() {
		stop()
		end(nil)
	}
}

// slotOf returns nil unless this run has opened g, or is opening it.
func (r *run[S]) slotOf(g Grant) *openSlot[S] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g.Slot < 0 || g.Slot >= len(r.holdings) || r.holdings[g.Slot] == nil || r.holdings[g.Slot].grant != g {
		return nil
	}
	return r.holdings[g.Slot].opened
}

func lost(g Grant, also error) error {
	if also != nil {
		return fmt.Errorf("%w: slot %d: %w", ErrLost, g.Slot, also)
	}
	return fmt.Errorf("%w: slot %d", ErrLost, g.Slot)
}

// enter counts a call on a slot, or returns nil if it is not served.
func (m *Member[S]) enter(slot int) *cohort[S] {
	for {
		c := m.serving[slot].Load()
		if c == nil {
			return nil
		}
		current := c.calls.Add(1) > 0 // or else it has just been replaced
		if current && c.lease.holds() {
			return c
		}
		if c.exit(); current {
			return nil
		}
	}
}

// await is enter for a slot that may be on its way.
func (m *Member[S]) await(ctx context.Context, slot int) (*cohort[S], error) {
	var changed <-chan struct{}
	var patience <-chan time.Time
	for {
		if c := m.enter(slot); c != nil {
			return c, nil
		}
		if elsewhere := m.run.Load().locate(slot); elsewhere != nil {
			return nil, elsewhere
		}
		if changed == nil { // look once more, now that no change can be missed
			changed, patience = m.changed.next(), m.clock.after(m.timing.ttl)
			continue
		}
		select {
		case <-changed:
			changed = m.changed.next()
		case <-patience:
			return nil, &NotOwnerError{Slot: slot}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// locate says who serves a slot, or returns nil if this run does or is about to.
func (r *run[S]) locate(slot int) *NotOwnerError {
	t := r.table.Load()
	if len(t.slots) != len(r.serving) {
		return &NotOwnerError{Slot: slot}
	}
	before, own, successor := t.around(t.slots[slot], r.id)
	if !own.exists() {
		return t.elsewhere(slot, before)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.holdings[slot]
	gone := h == nil || h.grant.Token != own.token
	switch {
	case before.exists() && (gone || !h.unblocked):
		return t.elsewhere(slot, before)
	case gone || h.wanted.Err() != nil:
		return t.elsewhere(slot, successor)
	case h.failure != nil || !r.lease.holds() || h.refusing && r.serving[slot].Load() == nil:
		return &NotOwnerError{Slot: slot, Err: h.failure}
	}
	return nil
}
