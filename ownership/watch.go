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

// A watch is a run's lookout. It follows the table, removes silent peers, and
// plans when that falls to it.
type watch struct {
	*view
	self     string
	emit     func(Event)
	planner  planner
	planning bool

	live     roll
	sighted  map[string]sighting // by run
	listedAt time.Duration

	elder       sighting // of the oldest active member
	elderReadAt time.Duration
}

// A sighting is when a version of a record was first seen. It was written before.
type sighting struct {
	version uint64
	since   time.Duration
}

func newWatch(v *view, self string, emit func(Event)) *watch {
	return &watch{view: v, self: self, emit: emit, planner: planner{ttl: v.pace.ttl}}
}

// look takes one turn, and returns how long to wait for the next.
func (w *watch) look(ctx context.Context) (time.Duration, error) {
	if err := w.call(ctx, w.reread); err != nil {
		return w.pace.poll, err
	}
	t := w.table.Load()
	w.planning = false
	if rank := w.rank(t); rank >= watchers {
		// Should all the watchers die, the others step in, the oldest first.
		silence, err := w.elderSilence(ctx, t)
		if err != nil || silence < w.pace.ttl*time.Duration(bits.Len(uint(rank/watchers))) {
			return w.idle(), err
		}
	}
	if err := w.call(ctx, w.list); err != nil {
		return w.pace.poll, err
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
		w.planner.unsettled = true
		if !errors.Is(err, ErrConflict) {
			return pause, err
		}
	}
	return pause, w.call(ctx, w.reread)
}

// wake returns what cuts a pause short. The planner keeps its pace, since each of
// its swaps costs every member a read.
func (w *watch) wake() <-chan struct{} {
	if w.planning {
		return nil
	}
	return w.hint
}

// rank returns how many are before this run in the order of watching. An active
// member does not count on those that are on their way out.
func (w *watch) rank(t *table) (rank int) {
	own := t.seatOf(w.self)
	for i := range own {
		if t.seats[i].active() || !t.seats[own].active() {
			rank++
		}
	}
	return rank
}

func (w *watch) elderSilence(ctx context.Context, t *table) (time.Duration, error) {
	if w.clock.now()-w.elderReadAt >= w.pace.beat {
		var record Record
		if err := w.call(ctx, func(ctx context.Context) (err error) {
			record, err = w.store.Get(ctx, memberPrefix+t.seats[max(0, slices.IndexFunc(t.seats, seat.active))].Run, w.elder.version)
			return err
		}); err != nil {
			return 0, err
		}
		now := w.clock.now()
		if record.Version != w.elder.version || now-w.elderReadAt > w.pace.ttl || w.elder.since == 0 {
			w.elder = sighting{record.Version, now}
		}
		w.elderReadAt = now
	}
	return w.elderReadAt - w.elder.since, nil
}

func (w *watch) list(ctx context.Context) error {
	live, err := readRoll(ctx, w.store, w.live)
	if err != nil {
		return err
	}
	now := w.clock.now()
	if now-w.listedAt > w.pace.timeout {
		clear(w.sighted) // the store may have been down for the peers too
	}
	sighted := make(map[string]sighting, len(live))
	for run, r := range live {
		if sighted[run] = w.sighted[run]; sighted[run].version != r.version {
			sighted[run] = sighting{r.version, now}
		}
	}
	w.live, w.sighted, w.listedAt = live, sighted, now
	return nil
}

// expire deletes each record that has kept one version for its TTL, and returns
// how long to wait for the next look. A renewal races it for that version.
func (w *watch) expire(ctx context.Context) (time.Duration, error) {
	pause := w.pace.poll
	for run, r := range w.live {
		if run == w.self {
			continue
		}
		if left := w.sighted[run].since + r.TTL - w.clock.now(); left > 0 {
			pause = min(pause, left)
			continue
		}
		switch err := w.call(ctx, func(ctx context.Context) error { return w.store.Delete(ctx, memberPrefix+run, r.version) }); {
		case err == nil:
			delete(w.live, run)
			w.emit(Event{Kind: EventExpired, Peer: r.Node})
		case errors.Is(err, ErrConflict):
			pause = min(pause, brisk) // another watcher may have been first
		default:
			return w.pace.poll, err
		}
	}
	return pause, nil
}

// plans reports whether it is this run's turn: that of the oldest that t calls
// active, or else the oldest. Two planners at once do no harm.
func (w *watch) plans(t *table) bool {
	if len(t.lines) == 0 {
		return false
	}
	able := func(run string) bool { return w.live[run] != nil && w.live[run].State != Evicted }
	if i := slices.IndexFunc(t.seats, func(s seat) bool { return s.active() && able(s.Run) }); i >= 0 {
		return t.seats[i].Run == w.self
	}
	order := t.succession(w.live)
	first := slices.IndexFunc(order, able)
	return first >= 0 && order[first] == w.self
}
