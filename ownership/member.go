package ownership

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A Member is one instance's part in a group. It is safe for concurrent use.
type Member[S any] struct {
	*view
	cfg     Config[S]
	serving []atomic.Pointer[cohort[S]] // by slot
	run     atomic.Pointer[run[S]]      // the latest

	incoming, opening, closing semaphore

	routed   atomic.Bool  // requests may be forwarded here
	failedAt atomic.Int64 // of the last EventFailed

	mu                 sync.Mutex // also guards the runs and their holdings
	leaving, unhealthy bool
	leaveBy            time.Duration // after which a drain waits no longer; 0 for no limit

	done       chan struct{}
	err        error // why it ended; set before done closes
	cleanupErr error // from removing the last record; likewise
}

// Join makes this instance a member of the group in store, until [Member.Leave].
// ctx bounds only the call. Slots arrive afterwards: the first member is granted
// all at once, and later ones are handed their share.
func Join[S any](ctx context.Context, store Store, cfg Config[S]) (*Member[S], error) {
	return join(ctx, store, cfg, systemClock(), timingFor)
}

func join[S any](ctx context.Context, store Store, cfg Config[S], clock clock, timingFor func(ttl, grace time.Duration) timing) (*Member[S], error) {
	if store == nil {
		return nil, errNoStore
	}
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	m := &Member[S]{
		cfg: cfg, serving: make([]atomic.Pointer[cohort[S]], cfg.Slots), done: make(chan struct{}),
		incoming: make(semaphore, cfg.Concurrency), opening: make(semaphore, cfg.Concurrency), closing: make(semaphore, cfg.Concurrency),
	}
	m.view = newView(store, clock, timingFor(cfg.TTL, cfg.Grace), func(t *table) {
		if r := m.run.Load(); r != nil {
			r.adopt(t)
		}
	})
	if err := m.startRun(ctx); err != nil {
		return nil, fmt.Errorf("ownership: joining as %q: %w", cfg.Self.ID, err)
	}
	go m.supervise(context.WithoutCancel(ctx))
	return m, nil
}

// startRun starts a run.
func (m *Member[S]) startRun(ctx context.Context) error {
	if err := m.ensureTable(ctx); err != nil {
		return err
	}
	r := newRun(context.WithoutCancel(ctx), m)
	m.run.Store(r) // before any table can name it
	if err := r.renew(ctx); err != nil {
		r.stop(err) // its record may yet appear, so its name is never used again
		return err
	}
	m.emit(Event{Kind: EventJoined})
	r.start(ctx)
	return nil
}

// ensureTable creates a group's first table, which fixes its number of slots.
func (m *Member[S]) ensureTable(ctx context.Context) error {
	for {
		if err := m.reread(ctx); err != nil {
			return err
		}
		switch slots := len(m.table.Load().slots); {
		case slots == m.cfg.Slots:
			return nil
		case slots != 0:
			return fmt.Errorf("%w config: Slots is %d, but the group has %d", ErrInvalid, m.cfg.Slots, slots)
		}
		empty := &table{slots: make([]assignment, m.cfg.Slots)}
		if err := empty.swap(ctx, m.store, 0); err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// supervise starts a new run whenever peers have given up the last.
func (m *Member[S]) supervise(ctx context.Context) {
	defer close(m.done)
	for m.err == nil {
		r := m.run.Load()
		m.cleanupErr = r.finish(ctx)
		if errors.Is(context.Cause(r.ctx), ErrEvicted) {
			m.err = ErrEvicted
		} else if !m.rejoin(ctx) {
			m.err = ErrLeft
		}
	}
	m.emit(Event{Kind: EventLeft, Err: m.err})
}

// rejoin reports false if the member is leaving.
func (m *Member[S]) rejoin(ctx context.Context) bool {
	for !m.isLeaving() {
		attempt, cancel := context.WithTimeout(ctx, m.timing.ttl)
		err := m.startRun(attempt)
		cancel()
		if err == nil {
			return true
		}
		m.fail(err)
		m.clock.sleep(ctx, m.timing.poll, nil)
	}
	return false
}

func (m *Member[S]) isLeaving() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leaving
}

// Leave hands this instance's slots to the others, serving each until its next
// owner is ready and its calls have returned, and ends the membership. Keep
// [Member.Handler] reachable until it returns.
//
// If ctx has a deadline, the calls' grace ends when a quarter of the time is left.
// If ctx ends, the remaining grants are lost at once, and are taken over when their
// states have closed, or after the TTL.
func (m *Member[S]) Leave(ctx context.Context) error {
	m.update(func() {
		m.leaving = true
		if deadline, ok := ctx.Deadline(); ok {
			m.leaveBy = m.clock.now() + max(0, time.Until(deadline))/4*3
		}
	})
	select {
	case <-m.done:
	case <-ctx.Done():
		if m.Err() == nil {
			m.run.Load().stop(ErrLeft)
			return fmt.Errorf("ownership: leaving: %w", ctx.Err())
		}
	}
	if m.cleanupErr != nil {
		return fmt.Errorf("ownership: leaving: %w", m.cleanupErr)
	}
	if m.routed.Load() {
		m.linger(ctx)
	}
	return nil
}

// linger waits until the others have read the new table, and so have forwarded
// nothing here for two polls. It counts short sleeps rather than time, because a
// starved process may have requests waiting that it has yet to accept.
func (m *Member[S]) linger(ctx context.Context) {
	const sleepsPerPoll = 4
	seen, limit := m.passing.Load(), m.clock.now()+m.timing.timeout
	for quiet := 0; quiet < 2*sleepsPerPoll && m.clock.now() < limit && m.clock.sleep(ctx, m.timing.poll/sleepsPerPoll, nil); quiet++ {
		if passing := m.passing.Load(); passing != seen {
			seen, quiet = passing, -1
		}
	}
}

// SetHealthy says whether this instance can serve. One that cannot closes its
// slots without waiting for their next owners, and is given none until it can.
func (m *Member[S]) SetHealthy(healthy bool) { m.update(func() { m.unhealthy = !healthy }) }

func (m *Member[S]) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, r := m.state(), m.run.Load()
	change()
	r.reconcile()
	if m.state() != before {
		wake(r.dirty)
	}
}

// state needs m.mu.
func (m *Member[S]) state() State {
	switch {
	case m.unhealthy:
		return Unhealthy
	case m.leaving:
		return Draining
	}
	return Active
}

// Done is closed when the membership has ended, and every state has been closed.
func (m *Member[S]) Done() <-chan struct{} { return m.done }

// Err returns nil until Done is closed, and then [ErrLeft] or [ErrEvicted].
func (m *Member[S]) Err() error {
	select {
	case <-m.done:
		return m.err
	default:
		return nil
	}
}

// Grants returns those that this instance serves now, by rising slot.
func (m *Member[S]) Grants() []Grant {
	var served []Grant
	for slot := range m.serving {
		if c := m.serving[slot].Load(); c != nil && c.lease.holds() {
			served = append(served, c.grant)
		}
	}
	return served
}

func (m *Member[S]) emit(e Event) {
	if m.cfg.Logger != nil {
		e.log(m.cfg.Logger)
	}
	if m.cfg.OnEvent != nil {
		m.cfg.OnEvent(e)
	}
}

// fail reports at most one error in each heartbeat, so that an outage floods no log.
func (m *Member[S]) fail(err error) {
	now, last := m.clock.now(), m.failedAt.Load()
	if (last == 0 || now-time.Duration(last) >= m.timing.heartbeat) && m.failedAt.CompareAndSwap(last, int64(now)) {
		m.emit(Event{Kind: EventFailed, Err: err})
	}
}
