//go:build go1.25

package ownership

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

var (
	simSeeds = flag.Uint64("seeds", 30, "how many worlds to simulate; a third as many with -race")
	racing   bool
)

const (
	simSlots = 12
	simTTL   = 3 * time.Second
	maxDrift = 0.05 // as the documentation states
)

// TestSimulation runs real members in virtual time. A seed draws the faults, but
// the order of goroutines within one instant is Go's, so a replay may differ.
func TestSimulation(t *testing.T) {
	first, events := seeded.Seed(t), map[EventKind]int{}
	worlds := *simSeeds
	if racing {
		worlds = (worlds + 2) / 3
	}
	for seed := first; seed < first+worlds; seed++ {
		j := simulate(t, seed, weakening{})
		require.Empty(t, j.violations, "seed %d", seed)
		require.NotZero(t, j.calls, "seed %d", seed)
		for kind, count := range j.events {
			events[kind] += count
		}
	}
	t.Log(events)
	for _, kind := range []EventKind{EventLeft, EventSuspended, EventResumed, EventExpired, EventWarmed, EventClosed, EventFailed} {
		assert.NotZero(t, events[kind], "no world had a member %s", kind)
	}
}

// A world is a store and the processes that share it.
type world struct {
	store     *Memory
	hints     bool
	longCalls bool // each process makes some of its own
	weakening weakening
	judge     *judge
	began     time.Time
	over      context.Context
	calm      atomic.Bool
	downUntil atomic.Int64
	processes []*process
	running   sync.WaitGroup

	dice   sync.Mutex
	random *rand.Rand
}

// simulate runs a world full of faults.
func simulate(t *testing.T, seed uint64, weak weakening) *judge {
	return inWorld(t, seed, weak, func(w *world) {
		w.longCalls = w.chance(0.5)
		for range 2 + w.upTo(7) {
			w.start()
		}
		for w.age() < 12*simTTL && !w.judge.violated() {
			time.Sleep(w.upTo(simTTL))
			w.disturb()
		}
		w.calm.Store(true)
		w.start()
		if !w.judge.violated() {
			time.Sleep(2 * simTTL) // the longest fault, or call
			w.awaitRecovery()
		}
	})
}

func inWorld(t *testing.T, seed uint64, weak weakening, script func(*world)) *judge {
	j := &judge{events: map[EventKind]int{}}
	synctest.Test(t, func(t *testing.T) {
		over, end := context.WithCancel(t.Context())
		w := &world{store: NewMemory(), weakening: weak, judge: j, began: time.Now(), over: over, random: rand.New(rand.NewPCG(seed, 0))}
		w.hints = w.chance(0.5)
		script(w)
		end()
		w.running.Wait()
		time.Sleep(time.Hour) // for late requests and timers
	})
	return j
}

func (w *world) age() time.Duration { return time.Since(w.began) }

func (w *world) upTo(d time.Duration) time.Duration {
	w.dice.Lock()
	defer w.dice.Unlock()
	return time.Duration(w.random.Int64N(int64(d)))
}

func (w *world) chance(p float64) bool  { return float64(w.upTo(1e9)) < p*1e9 }
func (w *world) strikes(p float64) bool { return !w.calm.Load() && w.chance(p) }

func (w *world) start() {
	p := &process{world: w, name: strconv.Itoa(len(w.processes)), rate: 1 + maxDrift*float64(w.upTo(3)-1), skew: w.upTo(time.Hour)}
	w.processes = append(w.processes, p)
	w.running.Go(p.live)
}

func (w *world) members() []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool {
		return p.killed.Load() || p.member.Load() == nil || p.member.Load().Err() != nil
	})
}

func (w *world) disturb() {
	members, length := w.members(), w.upTo(2*simTTL)
	if len(members) == 0 {
		w.start()
		return
	}
	p := members[w.upTo(time.Duration(len(members)))]
	m := p.member.Load()
	faults := []func(){
		w.start, w.start, w.start,
		func() { p.pause(length) },
		func() { p.cutUntil.Store(int64(w.age() + length)) },
		func() { p.cutUntil.Store(int64(w.age() + 2*simTTL)) },
		func() { w.downUntil.Store(int64(w.age() + length)) },
		func() { p.killed.Store(true) },
		func() {
			m.SetHealthy(false)
			time.AfterFunc(length, func() { m.SetHealthy(true) })
		},
		func() {
			w.running.Go(func() {
				ctx, cancel := context.WithTimeout(w.over, length)
				defer cancel()
				_ = m.Leave(ctx)
			})
		},
		func() {
			var store Store = w.store
			if w.weakening.operator != nil {
				store = w.weakening.operator(store)
			}
			_ = Evict(w.over, store, p.name)
		},
	}
	faults[w.upTo(time.Duration(len(faults)))]()
}

// awaitRecovery expects every slot to be served once, in even shares.
func (w *world) awaitRecovery() {
	time.Sleep(4 * simTTL)
	var owners [simSlots]int
	var shares []int
	for _, p := range w.members() {
		grants := p.member.Load().Grants()
		for _, g := range grants {
			owners[g.Slot]++
		}
		shares = append(shares, len(grants))
	}
	if slices.Min(owners[:]) != 1 || slices.Max(owners[:]) != 1 || slices.Max(shares)-slices.Min(shares) > 1 {
		w.judge.report("no recovery: the slots have %v owners, in shares of %v", owners, shares)
	}
}

// A room is a slot's state, which its process may use until ctx ends.
type room struct {
	process *process
	grant   Grant
	ctx     context.Context
	calls   int
	closed  bool
}

// The judge sees what the applications see, in true time.
type judge struct {
	mu         sync.Mutex
	rooms      [simSlots][]*room // in the order of their opening
	calls      int
	events     map[EventKind]int
	violations []string
}

func (j *judge) violate(format string, args ...any) {
	j.violations = append(j.violations, fmt.Sprintf(format, args...))
}

// report is violate for one who does not hold j.mu.
func (j *judge) report(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.violate(format, args...)
}

func (j *judge) violated() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.violations) > 0
}

func (j *judge) count(e Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events[e.Kind]++
}

func (j *judge) opened(ctx context.Context, p *process, g Grant) *room {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, old := range j.rooms[g.Slot] {
		if !old.closed && (old.process == p || old.ctx.Err() == nil) {
			j.violate("two owners: %s opened %v while %s had %v", p.name, g, old.process.name, old.grant)
		}
		if old.grant.Token > g.Token || old.grant.Token == g.Token && (old.process != p || old.calls > 0) {
			j.violate("a token did not rise: %s opened %v after %s had %v", p.name, g, old.process.name, old.grant)
		}
	}
	r := &room{process: p, grant: g, ctx: ctx}
	j.rooms[g.Slot] = append(j.rooms[g.Slot], r)
	return r
}

func (j *judge) latest(r *room) bool { return j.rooms[r.grant.Slot][len(j.rooms[r.grant.Slot])-1] == r }

func (j *judge) resumed(ctx context.Context, r *room) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if r.ctx = ctx; !j.latest(r) {
		j.violate("two owners: %s resumed %v after another had opened it", r.process.name, r.grant)
	}
}

func (j *judge) closing(ctx context.Context, r *room) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r.ctx = ctx
}

func (j *judge) closed(r *room) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r.closed = true
}

// called notes the end of a call, and returns what to do if Do says that it succeeded.
func (j *judge) called(g Grant, r *room) (verdict func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	r.calls++
	alone := j.latest(r) && !r.closed && g == r.grant
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.calls++; !alone {
			j.violate("two owners: a call of %s on %v succeeded after the slot had gone", r.process.name, g)
		}
	}
}
