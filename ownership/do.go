package ownership

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// An openSlot is an open slot within one lease.
type openSlot[S any] struct {
	_     [64]byte // so that calls on two slots share no cache line
	calls atomic.Int64
	idle  chan struct{} // poked when the last call returns after shut

	grant    Grant
	state    S
	lease    *lease
	ctx      context.Context // given to Open
	cancel   context.CancelFunc
	measured bool
}

// shut is added to a openSlot's calls to turn new ones away.
const shut = math.MinInt64 / 2

func (t *openSlot[S]) exit() {
	if t.calls.Add(-1) == shut {
		wake(t.idle)
	}
}

// Do runs fn if this instance owns key, and otherwise returns a [*NotOwnerError].
// It returns nil only if fn does and the grant held throughout; if the grant ran
// out, the error matches [ErrLost]. It makes no call to the store and allocates
// nothing, and waits only for a slot that is being opened here, for up to the TTL.
//
// fn is given ctx as it is. Calls run concurrently, also for one key, and a
// handoff waits for them.
func (m *Member[S]) Do(ctx context.Context, key string, fn func(context.Context, Grant, S) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	slot := Slot(key, len(m.serving))
	t := m.enter(slot)
	if t == nil {
		var err error
		if t, err = m.await(ctx, slot); err != nil {
			return err
		}
	}
	defer t.exit()
	err := fn(ctx, t.grant, t.state)
	if !t.lease.holds() {
		return lost(t.grant, err)
	}
	return err
}

func lost(g Grant, also error) error {
	if also != nil {
		return fmt.Errorf("%w: slot %d: %w", ErrLost, g.Slot, also)
	}
	return fmt.Errorf("%w: slot %d", ErrLost, g.Slot)
}

// enter counts a call on a slot, or returns nil if it is not served.
func (m *Member[S]) enter(slot int) *openSlot[S] {
	t := m.serving[slot].Load()
	if t == nil {
		return nil
	}
	if t.calls.Add(1) < 0 || !t.lease.holds() {
		t.exit()
		return nil
	}
	return t
}

// await is enter for a slot that may be on its way.
func (m *Member[S]) await(ctx context.Context, slot int) (*openSlot[S], error) {
	var changed <-chan struct{}
	var patience <-chan time.Time
	for {
		if t := m.enter(slot); t != nil {
			return t, nil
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
	case h.failure != nil || !r.lease.holds():
		return &NotOwnerError{Slot: slot, Err: h.failure}
	}
	return nil
}
