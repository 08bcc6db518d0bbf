//go:build go1.25

package ownership

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
)

var errInjected = errors.New("injected fault")

// A process is a simulated instance, with a clock and a network of its own.
type process struct {
	*world
	name   string
	rate   float64       // of its clock
	skew   time.Duration // of its wall clock
	member atomic.Pointer[Member[*room]]

	pausedUntil, cutUntil atomic.Int64 // since the world began
	killed                atomic.Bool
	lastTick              atomic.Int64 // its clock, when a timer last fired
}

func (p *process) pause(d time.Duration) { p.pausedUntil.Store(int64(p.age() + d)) }

// proceed blocks while the process is paused.
func (p *process) proceed() {
	if p.killed.Load() {
		<-p.over.Done()
	}
	for p.age() < time.Duration(p.pausedUntil.Load()) {
		time.Sleep(time.Duration(p.pausedUntil.Load()) - p.age())
	}
}

func (p *process) work(longest time.Duration) {
	time.Sleep(p.upTo(longest))
	p.proceed()
}

func (p *process) now() time.Duration { return time.Hour + time.Duration(float64(p.age())*p.rate) }

func (p *process) clock() clock {
	return clock{
		now:  p.now,
		wall: func() time.Time { return time.Now().Add(p.skew) },
		after: func(d time.Duration) <-chan time.Time {
			fired := make(chan time.Time, 1)
			time.AfterFunc(time.Duration(float64(d)/p.rate)+1, func() {
				p.proceed()
				p.lastTick.Store(int64(p.now()))
				fired <- time.Time{}
			})
			return fired
		},
	}
}

func (p *process) config() Config[*room] {
	cfg := Config[*room]{
		Self: sharding.Node{ID: p.name}, Slots: simSlots, TTL: simTTL, Concurrency: 2,
		Open: func(ctx context.Context, g Grant) (*room, error) {
			r := p.judge.opened(ctx, p, g)
			if p.work(30 * time.Millisecond); p.strikes(0.05) {
				p.judge.closed(r)
				return nil, errInjected
			}
			return r, nil
		},
		Close: func(ctx context.Context, _ Grant, r *room) error {
			p.judge.closing(ctx, r)
			p.work(100 * time.Millisecond)
			p.judge.closed(r)
			return nil
		},
		Warm: func(context.Context, Grant, sharding.Node) error {
			p.work(100 * time.Millisecond)
			return nil
		},
		OnEvent: p.judge.count,
	}
	if p.chance(0.5) {
		cfg.Resume = func(ctx context.Context, _ Grant, r *room) error {
			p.judge.resumed(ctx, r)
			return nil
		}
	}
	return cfg
}

// live joins, and makes calls until the membership ends.
func (p *process) live() {
	var store Store = remote{p}
	clock := p.clock()
	if p.weakening.store != nil {
		store = p.weakening.store(p, store)
	}
	if p.weakening.clock != nil {
		clock = p.weakening.clock(p, clock)
	}
	if p.hints {
		store = struct {
			Store
			Notifier
		}{store, remote{p}}
	}
	times := func(ttl, grace time.Duration) timing {
		t := timingFor(ttl, grace)
		if p.weakening.timing != nil {
			p.weakening.timing(&t)
		}
		return t
	}
	m, err := join(p.over, store, p.config(), clock, times)
	for ; err != nil; m, err = join(p.over, store, p.config(), clock, times) {
		if p.work(simTTL / 4); p.over.Err() != nil {
			return
		}
	}
	p.member.Store(m)
	if p.longCalls {
		p.running.Go(func() { p.makeLongCalls(m) })
	}
	for m.Err() == nil && p.over.Err() == nil {
		p.work(100 * time.Millisecond)
		var verdict func()
		if m.Do(p.over, strconv.Itoa(int(p.upTo(1000))), func(_ context.Context, g Grant, r *room) error {
			p.work(200 * time.Millisecond)
			verdict = p.judge.called(g, r)
			return nil
		}) == nil {
			verdict()
		}
	}
	_ = m.Leave(p.over)
	<-m.Done()
}

// makeLongCalls runs a job or a stream now and then, until the faults stop.
func (p *process) makeLongCalls(m *Member[*room]) {
	for p.work(simTTL); m.Err() == nil && !p.calm.Load(); p.work(simTTL / 2) {
		slot, length := int(p.upTo(simSlots)), p.upTo(2*simTTL)
		if grants := m.Grants(); len(grants) > 0 {
			slot = grants[slot%len(grants)].Slot
		}
		if p.chance(0.5) {
			p.stream(slot, length, p.upTo(streamGrace))
		} else {
			p.job(slot, length, p.chance(0.5), p.upTo(simTTL/2))
		}
	}
}

// wait reports false if ctx ends first.
func (p *process) wait(ctx context.Context, d time.Duration) bool {
	defer p.proceed()
	return retry.Sleep(ctx, d) == nil
}

// job makes a call of that length. If it heeds the notice of a move, it then takes
// windDown to return, and reports that it was interrupted.
func (p *process) job(slot int, length time.Duration, heeds bool, windDown time.Duration) (interrupted bool) {
	m := p.member.Load()
	var verdict func()
	if m.Do(p.over, simKeys[slot], func(ctx context.Context, g Grant, r *room) error {
		if heeds {
			var cancel context.CancelFunc
			ctx, cancel = m.UntilMove(ctx, g)
			defer cancel()
		}
		if ctx.Err() == nil && !p.wait(ctx, length) {
			interrupted = errors.Is(context.Cause(ctx), ErrMoving)
			p.wait(p.over, windDown)
		}
		verdict = p.judge.called(g, r)
		return nil
	}) == nil {
		verdict()
	}
	return interrupted
}

// A client is the far end of an event stream.
type client struct {
	*httptest.ResponseRecorder
	received func()
}

func (c *client) Write(data []byte) (int, error) {
	c.received()
	return len(data), nil
}

// stream sends events for so long, or until its context ends, and a last one after windDown.
func (p *process) stream(slot int, length, windDown time.Duration) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			panic(cause)
		}
	}()
	c := &client{ResponseRecorder: httptest.NewRecorder(), received: func() {}}
	cfg := HandlerConfig{Key: func(*http.Request) string { return simKeys[slot] }, Hold: simTTL / 2}
	request := (&http.Request{Header: http.Header{"Accept": {"text/event-stream"}}}).WithContext(p.over)
	p.member.Load().Handler(cfg, func(w http.ResponseWriter, r *http.Request, g Grant, state *room) {
		c.received = func() { p.judge.called(g, state)() }
		defer func() { c.received = func() {} }() // a refusal is no event
		if p.weakening.writer != nil {
			w = p.weakening.writer(w, c)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		for end := p.age() + length; p.age() < end && p.wait(r.Context(), simTTL/2); {
			_, _ = w.Write(nil)
		}
		p.wait(p.over, windDown)
		_, _ = w.Write(nil)
	}).ServeHTTP(c, request)
}

// simKeys has a key for each slot.
var simKeys = func() (keys [simSlots]string) {
	for i := range 1000 {
		keys[Slot(strconv.Itoa(i), simSlots)] = strconv.Itoa(i)
	}
	return keys
}()

// remote is the store as a process reaches it.
type remote struct{ *process }

func reach[T any](ctx context.Context, p *process, call func(context.Context) (T, error)) (result T, err error) {
	var none T
	p.proceed()
	p.work(p.latency())
	switch down := p.age() < time.Duration(max(p.cutUntil.Load(), p.downUntil.Load())); {
	case ctx.Err() != nil:
		return none, ctx.Err()
	case down || p.strikes(0.01): // never arrives
		p.work(simTTL / 4)
		return none, errInjected
	case p.strikes(0.01): // arrives after its sender has given up
		time.AfterFunc(p.upTo(2*simTTL), func() { _, _ = call(context.Background()) })
		return none, errInjected
	}
	result, err = call(context.Background())
	if p.strikes(0.002) {
		p.pause(p.upTo(2 * simTTL))
	}
	if p.work(p.latency()); p.strikes(0.02) { // the reply is lost
		return none, errInjected
	}
	return result, err
}

func (p *process) latency() time.Duration {
	if p.strikes(0.02) {
		return simTTL / 3
	}
	return 5 * time.Millisecond
}

func (r remote) Get(ctx context.Context, name string, known uint64) (Record, error) {
	return reach(ctx, r.process, func(ctx context.Context) (Record, error) { return r.store.Get(ctx, name, known) })
}

func (r remote) List(ctx context.Context, prefix string) ([]Record, error) {
	return reach(ctx, r.process, func(ctx context.Context) ([]Record, error) { return r.store.List(ctx, prefix) })
}

func (r remote) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	return reach(ctx, r.process, func(ctx context.Context) (uint64, error) { return r.store.Swap(ctx, name, version, data) })
}

func (r remote) Delete(ctx context.Context, name string, version uint64) error {
	_, err := reach(ctx, r.process, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.store.Delete(ctx, name, version) })
	return err
}

func (r remote) Notify(ctx context.Context, name string, changed func()) {
	r.store.Notify(ctx, name, func() {
		if r.proceed(); !r.strikes(0.2) {
			changed()
		}
	})
}
