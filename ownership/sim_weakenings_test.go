//go:build go1.25

package ownership

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sharding/sharding/internal/harness/seeded"
)

// A weakening undoes one rule from outside, by bending what a member is told.
type weakening struct {
	shows    string // how a violation must begin
	store    func(*process, Store) Store
	clock    func(*process, clock) clock
	operator func(Store) Store
	timing   func(*timing)
	writer   func(guarded, raw http.ResponseWriter) http.ResponseWriter
	calm     bool // it shows in simulateLongCalls
}

// bent is a store with some of its methods replaced.
type bent struct {
	Store
	get    func(ctx context.Context, name string, known uint64) (Record, error)
	list   func(ctx context.Context, prefix string) ([]Record, error)
	swap   func(ctx context.Context, name string, version uint64, data []byte) (uint64, error)
	delete func(ctx context.Context, name string, version uint64) error
}

func bend(s Store, change func(*bent)) Store {
	b := &bent{s, s.Get, s.List, s.Swap, s.Delete}
	change(b)
	return b
}

func (b *bent) Get(ctx context.Context, name string, known uint64) (Record, error) {
	return b.get(ctx, name, known)
}
func (b *bent) List(ctx context.Context, prefix string) ([]Record, error) { return b.list(ctx, prefix) }
func (b *bent) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	return b.swap(ctx, name, version, data)
}
func (b *bent) Delete(ctx context.Context, name string, version uint64) error {
	return b.delete(ctx, name, version)
}

func weakStore(shows string, change func(p *process, s Store, b *bent)) weakening {
	return weakening{shows: shows, store: func(p *process, s Store) Store {
		return bend(s, func(b *bent) { change(p, s, b) })
	}}
}

// current returns a record's version as it truly is.
func (p *process) current(name string) uint64 {
	record, _ := p.store.Get(context.Background(), name, 0)
	return record.Version
}

// stall is a pause where it hurts. The simulation draws such pauses too, but
// would take long to come upon the right one.
func (p *process) stall(chance float64) {
	if p.strikes(chance) {
		p.pause(p.upTo(2 * simTTL))
	}
	p.proceed()
}

// leasing lets a process act for as long as until says, just after each renewal.
func leasing(until func(sent, replied time.Duration) time.Duration) weakening {
	return weakStore("two owners", func(p *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			sent := p.now()
			version, err := s.Swap(ctx, name, version, data)
			p.stall(0.03)
			if m := p.member.Load(); err == nil && m != nil && name != tableName {
				r, end := m.run.Load(), until(sent, p.now())
				time.AfterFunc(1, func() { r.extend(end) })
			}
			return version, err
		}
	})
}

var weakenings = map[string]weakening{
	"a lease counts from the reply":    leasing(func(_, replied time.Duration) time.Duration { return replied + timingFor(simTTL, 0).lease }),
	"a lease leaves nothing for drift": leasing(func(sent, _ time.Duration) time.Duration { return sent + simTTL }),
	"only timers tell the time": {shows: "two owners", clock: func(p *process, c clock) clock {
		p.lastTick.Store(int64(p.now()))
		c.now = func() time.Duration { return time.Duration(p.lastTick.Load()) }
		return c
	}},
	"a renewal without a reply counts": weakStore("two owners", func(_ *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			next, err := s.Swap(ctx, name, version, data)
			if errors.Is(err, errInjected) && version != 0 {
				return version, nil
			}
			return next, err
		}
	}),
	"an expiry ignores the version": weakStore("two owners", func(p *process, _ Store, b *bent) {
		b.delete = func(ctx context.Context, name string, _ uint64) error {
			p.work(2 * simTTL)
			return p.store.Delete(ctx, name, p.current(name))
		}
	}),
	"a deleted run returns": weakStore("two owners", func(p *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			if p.current(name) == 0 {
				version = 0
			}
			return s.Swap(ctx, name, version, data)
		}
	}),
	"a table is swapped blindly": weakStore("two owners", func(p *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			if name != tableName || version == 0 {
				return s.Swap(ctx, name, version, data)
			}
			p.stall(0.3)
			return p.store.Swap(ctx, name, p.current(name), data)
		}
	}),
	"the members are read before the table": weakStore("two owners", func(p *process, s Store, b *bent) {
		var early atomic.Pointer[[]Record]
		p.work(simTTL / 2)
		b.get = func(ctx context.Context, name string, known uint64) (Record, error) {
			if name == tableName {
				records, err := s.List(ctx, memberPrefix)
				if err != nil {
					return Record{}, err
				}
				early.Store(&records)
				if p.age() < simTTL { // the rule matters most while it is unclear who plans
					p.work(simTTL / 2)
				}
			}
			return s.Get(ctx, name, known)
		}
		b.list = func(context.Context, string) ([]Record, error) { return *early.Load(), nil }
	}),
	"the next owner does not wait": weakStore("two owners", func(p *process, s Store, b *bent) {
		b.get = func(ctx context.Context, name string, known uint64) (Record, error) {
			if m := p.member.Load(); m != nil && name != tableName && name != m.run.Load().name() {
				return Record{Name: name}, nil
			}
			return s.Get(ctx, name, known)
		}
	}),
	"an eviction deletes the record": {shows: "two owners", operator: func(s Store) Store {
		return bend(s, func(b *bent) {
			b.swap = func(ctx context.Context, name string, version uint64, _ []byte) (uint64, error) {
				return 0, s.Delete(ctx, name, version)
			}
		})
	}},
	"a token is the planner's time": weakStore("a token did not rise", func(p *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			if name == tableName && version != 0 {
				data = retimed(data, time.Now().Add(p.skew))
			}
			return s.Swap(ctx, name, version, data)
		}
	}),
	"a cut-off instance goes on with its streams": {shows: "two owners", writer: func(_, raw http.ResponseWriter) http.ResponseWriter { return raw }},
	"a slot is paused until its calls return":     {shows: "starved", calm: true, timing: func(t *timing) { t.pause = time.Hour }},
	"a rebalance does not wait for a job":         {shows: "interrupted", calm: true, timing: func(t *timing) { t.jobPatience = 0 }},
	"a rebalance waits for streams to end":        {shows: "no recovery", calm: true, timing: func(t *timing) { t.streamPatience = time.Hour }},
	"a stream is not told of a move": {shows: "slow leave", calm: true, writer: func(guarded, _ http.ResponseWriter) http.ResponseWriter {
		return unflushed{guarded}
	}},
	"the planner does not know the busy slots": unreported("needless move", func(r *report) { r.Busy = nil }),
	"a delayed handoff holds up the others":    unreported("slow leave", func(r *report) { r.Delayed = nil }),
	"the dead are never removed": weakStore("no recovery", func(_ *process, _ Store, b *bent) {
		b.delete = func(context.Context, string, uint64) error { return errInjected }
	}),
}

// unflushed hides from the handler that a response is a stream.
type unflushed struct{ http.ResponseWriter }

func (unflushed) Flush() {}

// unreported leaves something out of each member's record.
func unreported(shows string, omit func(*report)) weakening {
	weak := weakStore(shows, func(_ *process, s Store, b *bent) {
		b.swap = func(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
			if name == tableName {
				return s.Swap(ctx, name, version, data)
			}
			r, err := decodeReport(Record{Version: 1, Data: data})
			if err != nil {
				panic(err)
			}
			omit(r)
			return r.swap(ctx, s, name, version)
		}
	})
	weak.calm = true
	return weak
}

// retimed gives a table's new owners the time as their token.
func retimed(data []byte, now time.Time) []byte {
	t, err := decodeTable(Record{Version: 1, Data: data})
	if err != nil {
		panic(err)
	}
	for slot, l := range t.slots {
		if l.owner.token == t.epoch {
			t.slots[slot].owner.token = uint64(now.UnixMilli())
		}
	}
	data, _ = t.encode()
	return data
}

func TestEachWeakenedRuleFailsTheSimulation(t *testing.T) {
	if racing {
		t.Skip("it tries the simulation, which is too slow for that under the race detector")
	}
	const worlds = 1000
	for name, weak := range weakenings {
		t.Run(name, func(t *testing.T) {
			first, simulate := seeded.Seed(t), simulate
			if weak.calm {
				simulate = simulateLongCalls
			}
			for seed := first; seed < first+worlds; seed++ {
				violations := simulate(t, seed, weak).violations
				if i := slices.IndexFunc(violations, func(v string) bool { return strings.HasPrefix(v, weak.shows) }); i >= 0 {
					t.Logf("seed %d: %s", seed, violations[i])
					return
				}
			}
			t.Errorf("none of %d worlds showed %q", worlds, weak.shows)
		})
	}
}
