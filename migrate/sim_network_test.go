//go:build go1.25

package migrate_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/sharding/sharding/migrate"
)

const tick = 10 * time.Millisecond

var (
	errLost    = errors.New("lost in the network")
	errCrashed = errors.New("the process has crashed")
)

// A network parks every remote call, and lets one proceed per tick. Its random
// source alone decides the order and the faults, so a seed replays a run.
type network struct {
	random *rand.Rand
	faults float64 // the chance that a call meets one
	trace  []string
	ruin   *migrate.Memory // what a disaster replaced

	mu      sync.Mutex
	step    int
	parked  []*request
	running int // goroutines started by spawn
}

// A process makes calls. Only the network's goroutine changes its fields.
type process struct {
	name        string
	net         *network
	mover       bool // movers crash and pause
	calls       int  // that have proceeded
	crashAt     int  // the call at which it dies; 0 for none
	crashFate   fate // of that call
	crashed     atomic.Bool
	pausedUntil int

	talkingTo *server     // of a client's open transaction
	sawHarm   atomic.Bool // it has read the fences of a server after a disaster
}

type request struct {
	from    *process // nil for a stray message
	label   string
	arrived int
	proceed chan verdict
}

type fate int

const (
	delivered   fate = iota
	requestLost      // never arrives
	replyLost        // takes effect, but the caller gets an error
	delayed          // the caller gets an error, and it takes effect later
	duplicated       // succeeds, and arrives again later
)

type verdict struct {
	fate  fate
	delay time.Duration
}

func (n *network) spawn(job func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.running++
	go func() {
		job()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.running--
	}()
}

func (n *network) park(from *process, label string) verdict {
	n.mu.Lock()
	r := &request{from, label, n.step, make(chan verdict)}
	n.parked = append(n.parked, r)
	n.mu.Unlock()
	return <-r.proceed
}

// later delivers a stray message.
func (n *network) later(delay time.Duration, label string, op func()) {
	n.spawn(func() {
		time.Sleep(delay)
		n.park(nil, "late "+label)
		op()
	})
}

// run lets calls proceed until every spawned goroutine has ended, and calls
// check whenever one has.
func (n *network) run(check func()) {
	for {
		synctest.Wait()
		n.mu.Lock()
		n.step++
		running, twins := n.running, n.pick()
		n.mu.Unlock()
		if running == 0 {
			return
		}
		if len(twins) > 0 {
			r := twins[0]
			v := n.judge(r.from)
			n.trace = append(n.trace, r.label+[]string{"", ": lost", ": reply lost", ": delayed", ": duplicated"}[v.fate])
			for _, twin := range twins {
				twin.proceed <- v
			}
			synctest.Wait()
			check()
		}
		time.Sleep(tick)
	}
}

// pick returns a request, with any that a process made at the same time and that
// cannot be told from it: to choose among those would not replay.
func (n *network) pick() (twins []*request) {
	slices.SortFunc(n.parked, func(a, b *request) int {
		return cmp.Or(cmp.Compare(a.arrived, b.arrived), strings.Compare(a.label, b.label))
	})
	var ready []int
	for i, r := range n.parked {
		if r.from == nil || r.from.pausedUntil <= n.step {
			ready = append(ready, i)
		}
	}
	if len(ready) == 0 {
		return nil
	}
	chosen := n.parked[ready[n.random.IntN(len(ready))]]
	n.parked = slices.DeleteFunc(n.parked, func(r *request) bool {
		twin := r == chosen || r.from != nil && r.label == chosen.label && r.arrived == chosen.arrived
		if twin {
			twins = append(twins, r)
		}
		return twin
	})
	return twins
}

func (n *network) judge(p *process) verdict {
	v := verdict{delay: tick * time.Duration(n.random.IntN(4<<n.random.IntN(7)))}
	if p == nil {
		return v
	}
	p.calls++
	if p.calls == p.crashAt {
		p.crashed.Store(true)
		v.fate = p.crashFate
	} else if n.random.Float64() < n.faults {
		v.fate = requestLost + fate(n.random.IntN(4))
	}
	if p.mover && n.random.Float64() < n.faults/8 {
		p.pausedUntil = n.step + n.random.IntN(300)
	}
	return v
}

// call sends op over the network. A request that is in flight when ctx ends may
// still arrive.
func call[R any](ctx context.Context, p *process, label string, op func(context.Context) (R, error)) (result R, err error) {
	if p.crashed.Load() {
		return result, errCrashed
	}
	if err := ctx.Err(); err != nil {
		return result, err
	}
	label = p.name + " " + label
	v := p.net.park(p, label)
	if ctx.Err() != nil {
		v.fate = delayed
	}
	if v.fate == delayed || v.fate == duplicated && p.mover { // nothing repeats an application's write
		p.net.later(v.delay, label, func() { _, _ = op(context.WithoutCancel(ctx)) })
	}
	switch v.fate {
	case delivered, duplicated:
		return op(ctx)
	case replyLost:
		_, _ = op(ctx)
	}
	return result, cmp.Or(ctx.Err(), errLost)
}

func send(ctx context.Context, p *process, label string, op func(context.Context) error) error {
	_, err := call(ctx, p, label, func(ctx context.Context) (struct{}, error) { return struct{}{}, op(ctx) })
	return err
}
