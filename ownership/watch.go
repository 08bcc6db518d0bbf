package ownership

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"time"
)

// watchers is how many of the oldest active members read all records. The others read
// only the table and the oldest's record, so that a large group stays cheap.
const watchers = 5

// A watch follows the table for a run, removes silent peers, and plans when it
// is this run's turn.
type watch struct {
	*view
	self     string
	emit     func(Event)
	planner  planner
	planning bool

	live     reportSet
	observed map[string]observation // by run
	listedAt time.Duration

	oldest       observation // of the oldest active member
	oldestReadAt time.Duration
}

// An observation is when a version of a record was first seen. It was written before.
type observation struct {
	version uint64
	since   time.Duration
}

func newWatch(v *view, self string, emit func(Event)) *watch {
	return &watch{view: v, self: self, emit: emit, planner: planner{ttl: v.timing.ttl}}
}

// step does all that once, and returns how long to wait for the next time.
func (w *watch) step(ctx context.Context) (time.Duration, error) {
	if err := w.call(ctx, w.reread); err != nil {
		return w.timing.poll, err
	}
	t := w.table.Load()
	w.planning = false
	if rank := w.rank(t); rank >= watchers {
		// Should all the watchers die, the others step in, the oldest first.
		silence, err := w.oldestSilence(ctx, t)
		if err != nil || silence < w.timing.ttl*time.Duration(bits.Len(uint(rank/watchers))) {
			return w.idle(), err
		}
	}
	if err := w.call(ctx, w.list); err != nil {
		return w.timing.poll, err
	}
	pause, err := w.expire(ctx)
	if w.planning = w.plans(t); err != nil || !w.planning {
		return pause, err
	}
	next, err := w.planner.plan(t, w.live, w.clock.now(), w.clock.wall())
	if err != nil || next == nil {
		return pause, err
	}
	if err := w.call(ctx, func(ctx context.Context) error { return next.swap(ctx, w.store, t.version) }); err != nil {
		w.planner.needsBalance = true
		if !errors.Is(err, ErrConflict) {
			return pause, err
		}
	}
	return pause, w.call(ctx, w.reread)
}

// interrupt returns what cuts a pause short. Nothing does for the planner, since
// each of its swaps costs every member a read.
func (w *watch) interrupt() <-chan struct{} {
	if w.planning {
		return nil
	}
	return w.hint
}

// rank returns how many are before this run in the order of watching. An active
// member does not count on those that are on their way out.
func (w *watch) rank(t *table) (rank int) {
	own := t.indexOf(w.self)
	for i := range own {
		if t.members[i].active() || !t.members[own].active() {
			rank++
		}
	}
	return rank
}

func (w *watch) oldestSilence(ctx context.Context, t *table) (time.Duration, error) {
	if w.clock.now()-w.oldestReadAt >= w.timing.heartbeat {
		var record Record
		if err := w.call(ctx, func(ctx context.Context) (err error) {
			record, err = w.store.Get(ctx, memberPrefix+t.members[max(0, slices.IndexFunc(t.members, tableMember.active))].Run, w.oldest.version)
			return err
		}); err != nil {
			return 0, err
		}
		now := w.clock.now()
		if record.Version != w.oldest.version || now-w.oldestReadAt > w.timing.ttl || w.oldest.since == 0 {
			w.oldest = observation{record.Version, now}
		}
		w.oldestReadAt = now
	}
	return w.oldestReadAt - w.oldest.since, nil
}

func (w *watch) list(ctx context.Context) error {
	live, err := readReports(ctx, w.store, w.live)
	if err != nil {
		return err
	}
	now := w.clock.now()
	if now-w.listedAt > w.timing.timeout {
		clear(w.observed) // the store may have been down for the peers too
	}
	observed := make(map[string]observation, len(live))
	for run, r := range live {
		if observed[run] = w.observed[run]; observed[run].version != r.version {
			observed[run] = observation{r.version, now}
		}
	}
	w.live, w.observed, w.listedAt = live, observed, now
	return nil
}

// expire deletes each record that has kept one version for its TTL, and returns
// how long to wait for the next look. A renewal races it for that version.
func (w *watch) expire(ctx context.Context) (time.Duration, error) {
	pause := w.timing.poll
	for run, r := range w.live {
		if run == w.self {
			continue
		}
		if left := w.observed[run].since + r.TTL - w.clock.now(); left > 0 {
			pause = min(pause, left)
			continue
		}
		switch err := w.call(ctx, func(ctx context.Context) error { return w.store.Delete(ctx, memberPrefix+run, r.version) }); {
		case err == nil:
			delete(w.live, run)
			w.emit(Event{Kind: EventExpired, Peer: r.Node})
		case errors.Is(err, ErrConflict):
			pause = min(pause, handoffPoll) // another watcher may have been first
		default:
			return w.timing.poll, err
		}
	}
	return pause, nil
}

// plans reports whether it is this run's turn: that of the oldest that t calls
// active, or else the oldest. Two planners at once do no harm.
func (w *watch) plans(t *table) bool {
	if len(t.slots) == 0 {
		return false
	}
	able := func(run string) bool { return w.live[run] != nil && w.live[run].State != Evicted }
	if i := slices.IndexFunc(t.members, func(s tableMember) bool { return s.active() && able(s.Run) }); i >= 0 {
		return t.members[i].Run == w.self
	}
	order := t.byAge(w.live)
	first := slices.IndexFunc(order, able)
	return first >= 0 && order[first] == w.self
}
