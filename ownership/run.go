package ownership

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/panics"
)

// errExpired ends a run that the store no longer knows as it was.
var errExpired = errors.New("ownership: the store has lost this member, or its grants")

// A run is a member's life under one record. Grants are made to runs, and a run
// whose record was deleted never returns.
type run[S any] struct {
	*Member[S]
	id       string
	ctx      context.Context
	cancel   context.CancelCauseFunc
	workers  sync.WaitGroup
	dirty    chan struct{} // the report has changed
	handoffs chan struct{} // there are new handoffs to follow
	renewed  signal        // a lease has begun
	version  uint64        // of the record; only renew uses it

	// Guarded by Member.mu. Only a new table or state costs a pass over all holdings.
	lease                 *lease
	adopted               *table
	holdings              []*holding[S] // by slot, for the grants in adopted
	held                  int
	successors            map[string]bool // the runs that are next to own any of them
	ready, ended, failing grants
	alone                 bool // it is not active, and nor is any other member
	busy, delayed         slotSet
	loads                 map[int]float64
}

func newRun[S any](ctx context.Context, m *Member[S]) *run[S] {
	r := &run[S]{
		Member: m, id: rand.Text()[:16], adopted: &table{}, holdings: make([]*holding[S], m.cfg.Slots),
		ready: grants{}, ended: grants{}, failing: grants{}, delayed: slotSet{},
		dirty: make(chan struct{}, 1), handoffs: make(chan struct{}, 1),
	}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.lease = newLease(r.ctx, m.clock.now, 0)
	r.lease.end()
	return r
}

func (r *run[S]) name() string { return memberPrefix + r.id }

// start reads the group once within ctx, so that a lone member has its grants on return.
func (r *run[S]) start(ctx context.Context) {
	spawn(&r.workers, r.heartbeat)
	spawn(&r.workers, r.expireLeases)
	spawn(&r.workers, r.followHandoffs)
	spawn(&r.workers, func() { r.listen(r.ctx) })
	spawn(&r.workers, r.findLongCalls)
	if r.cfg.Load != nil {
		spawn(&r.workers, r.measure)
	}
	w := newWatch(r.view, r.id, r.emit)
	pause, err := w.step(ctx)
	spawn(&r.workers, func() {
		for r.logFailure(err); r.clock.sleep(r.ctx, pause, w.interrupt()); r.logFailure(err) {
			pause, err = w.step(r.ctx)
		}
	})
	r.review() // in case Leave came while the run was being started
}

func (r *run[S]) logFailure(err error) {
	if err != nil && r.ctx.Err() == nil {
		r.fail(err)
	}
}

// stop loses all grants at once.
func (r *run[S]) stop(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopLocked(cause)
}

func (r *run[S]) stopLocked(cause error) {
	r.lease.end()
	r.cancel(cause)
	r.changed.fire()
}

// finish waits for the run to stop and its states to close. Deleting the record
// then spares the peers their wait.
func (r *run[S]) finish(ctx context.Context) error {
	r.workers.Wait()
	ctx, cancel := context.WithTimeout(ctx, r.timing.ttl)
	defer cancel()
	for {
		record, err := r.store.Get(ctx, r.name(), 0)
		if err != nil || record.Version == 0 {
			return err
		}
		if err := r.store.Delete(ctx, r.name(), record.Version); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// heartbeat renews the record regularly, and as soon as the report changes.
func (r *run[S]) heartbeat() {
	pause := r.timing.heartbeat
	for r.clock.sleep(r.ctx, pause, r.dirty) {
		// Slots move in batches, and the rest of one would wait for this swap to end.
		r.clock.sleep(r.ctx, handoffPoll/2, nil)
		select {
		case <-r.dirty:
		default:
		}
		began := r.clock.now()
		err := r.call(r.ctx, r.renew)
		r.logFailure(err)
		if pause = r.timing.heartbeat - (r.clock.now() - began); err != nil {
			pause = r.timing.poll / 2
		}
	}
}

// renew swaps the record. No peer can have seen the new version before it was
// sent, so the lease counts from then.
func (r *run[S]) renew(ctx context.Context) error {
	for {
		sent := r.clock.now()
		version, err := r.report().swap(ctx, r.store, r.name(), r.version)
		if err == nil {
			r.version = version
			r.extend(sent + r.timing.lease)
		}
		if r.version == 0 || !errors.Is(err, ErrConflict) {
			return err
		}
		switch stored, err := readReport(ctx, r.store, r.name(), nil); {
		case err != nil:
			return err
		case stored == nil:
			r.stop(errExpired)
			return errExpired
		case stored.State == Evicted:
			r.stop(ErrEvicted)
			return ErrEvicted
		default: // an earlier swap, whose reply was lost
			r.version = stored.version
		}
	}
}

func (r *run[S]) report() *report {
	r.mu.Lock()
	defer r.mu.Unlock()
	delayed := maps.Clone(r.delayed)
	if r.leaving && len(delayed) > 0 { // the other long calls should not wait for their turn to be told
		maps.Copy(delayed, r.busy)
	}
	return &report{
		Format: format, profile: profile{Node: r.cfg.Self, Release: r.cfg.Release, State: r.state()}, TTL: r.timing.ttl,
		Ready: maps.Clone(r.ready), Ended: maps.Clone(r.ended), Failing: len(r.failing), Loads: r.loads,
		Busy: r.busy, Delayed: delayed,
	}
}

func (r *run[S]) extend(until time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil && !r.lease.extend(until) {
		r.lease = newLease(r.ctx, r.clock.now, until)
		r.renewed.fire()
		r.changed.fire()
	}
}

// awaitLease returns the lease that holds, or nil once ctx has ended.
func (r *run[S]) awaitLease(ctx context.Context) *lease {
	for ctx.Err() == nil {
		renewed := r.renewed.next()
		r.mu.Lock()
		t := r.lease
		r.mu.Unlock()
		if t.remaining() > 0 {
			return t
		}
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
	return nil
}

// expireLeases ends each lease when it is due.
func (r *run[S]) expireLeases() {
	for t := r.awaitLease(r.ctx); t != nil; {
		for left := t.remaining(); left > 0; left = t.remaining() {
			r.clock.sleep(t.ctx, left, nil)
		}
		if r.ctx.Err() != nil {
			return
		}
		r.emit(Event{Kind: EventSuspended})
		r.review()
		r.changed.fire()
		if t = r.awaitLease(r.ctx); t != nil {
			r.emit(Event{Kind: EventResumed})
		}
	}
}

// findLongCalls notes for the next heartbeat which slots have a call that has run
// for a tenth of the TTL.
func (r *run[S]) findLongCalls() {
	for r.clock.sleep(r.ctx, r.timing.ttl/10, nil) {
		busy := slotSet{}
		for slot := range r.serving {
			if c := r.serving[slot].Load(); c != nil && c.slot.sampleBusy() {
				busy[slot] = true
			}
		}
		r.mu.Lock()
		r.busy = busy
		r.mu.Unlock()
	}
}

// measure collects the slots' loads for the next heartbeat.
func (r *run[S]) measure() {
	for r.clock.sleep(r.ctx, r.timing.ttl, nil) {
		loads := map[int]float64{}
		for slot := range r.serving {
			if c := r.enter(slot); c != nil {
				r.logFailure(panics.Catch(func() error { return r.measureSlot(c, loads) }))
			}
		}
		r.mu.Lock()
		r.loads = loads
		r.mu.Unlock()
	}
}

func (r *run[S]) measureSlot(c *cohort[S], loads map[int]float64) error {
	defer c.exit()
	s := c.slot
	load := r.cfg.Load(s.grant, s.state)
	if !validLoad(load) {
		return fmt.Errorf("%w load of slot %d: %v is outside 0 to %v", ErrInvalid, s.grant.Slot, load, maxLoad)
	}
	if s.measured { // the first covers only a part of the interval
		loads[s.grant.Slot] = load
	}
	s.measured = true
	return nil
}
