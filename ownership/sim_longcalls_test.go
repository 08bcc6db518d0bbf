//go:build go1.25

package ownership

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

const (
	jobLength   = 2 * simTTL
	jobWindDown = 2500 * time.Millisecond
	// longestWait allows for a drain's longest pause, and for Close and Open after it.
	longestWait = 1600 * time.Millisecond
	// leaveOverhead is what a Leave may take beyond one wind-down.
	leaveOverhead = 2400 * time.Millisecond
)

func TestSimulationOfLongCalls(t *testing.T) {
	first := seeded.Seed(t)
	for seed := first; seed < first+(*simSeeds+2)/3; seed++ {
		require.Empty(t, simulateLongCalls(t, seed, weakening{}).violations, "seed %d", seed)
	}
}

// A workload is the long calls of a world without faults.
type workload struct {
	*world
	members   atomic.Pointer[[]*process]
	joined    atomic.Int64 // when the second member did; 0 before
	leaving   atomic.Bool
	deafUntil time.Duration
	windDown  time.Duration // the longest of its calls
}

// simulateLongCalls has a member join another that has long calls, and the first
// then leave. Without faults, the judge can also hold it to times.
func simulateLongCalls(t *testing.T, seed uint64, weak weakening) *judge {
	return inWorld(t, seed, weak, func(w *world) {
		w.calm.Store(true)
		l := &workload{world: w, deafUntil: 8 * simTTL, windDown: streamGrace}
		first := l.join()
		busy := l.begin()
		time.Sleep(simTTL + w.upTo(simTTL))

		l.joined.Store(int64(w.age()))
		l.join()
		time.Sleep(l.deafUntil + jobLength - w.age())
		w.awaitRecovery()
		grants := first.Grants()
		for _, slot := range busy {
			if !slices.ContainsFunc(grants, func(g Grant) bool { return g.Slot == slot }) {
				w.judge.report("needless move: slot %d had a long call, and others had none", slot)
			}
		}

		l.leaving.Store(true)
		began := w.age()
		ctx, cancel := context.WithTimeout(w.over, 10*simTTL)
		defer cancel()
		if err := first.Leave(ctx); err != nil || w.age()-began > l.windDown+leaveOverhead {
			w.judge.report("slow leave: it took %v, and returned %v", w.age()-began, err)
		}
	})
}

func (l *workload) join() *Member[*room] {
	l.start()
	p := l.processes[len(l.processes)-1]
	for p.member.Load() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	members := slices.Clone(l.processes)
	l.members.Store(&members)
	return p.member.Load()
}

// begin starts one kind of load, and returns the slots that no rebalance should move.
func (l *workload) begin() (busy []int) {
	time.Sleep(simTTL / 2) // for the slots to open
	kind := l.upTo(4)
	for slot := range simSlots {
		l.running.Go(func() { l.probe(slot) })
		switch {
		case kind == 0:
			l.repeat(slot, func(p *process) { p.stream(slot, time.Hour, l.upTo(streamGrace)) })
		case kind == 1:
			l.windDown = jobWindDown
			l.repeat(slot, func(p *process) { l.heedingJob(p, slot) })
		case kind == 2:
			for range 2 {
				l.repeat(slot, func(p *process) { l.deafJob(p, slot) })
			}
		case len(busy) < simSlots/2 && l.chance(0.3):
			busy = append(busy, slot)
			l.repeat(slot, func(p *process) { p.stream(slot, time.Hour, 0) })
		}
	}
	return busy
}

// repeat makes a call on whichever member serves the slot, again and again.
func (l *workload) repeat(slot int, call func(*process)) {
	l.running.Go(func() {
		for ; l.over.Err() == nil; time.Sleep(50 * time.Millisecond) {
			for _, p := range *l.members.Load() {
				if p.member.Load().serving[slot].Load() != nil {
					call(p)
				}
			}
		}
	})
}

func (l *workload) heedingJob(p *process, slot int) {
	began := l.age()
	if p.job(slot, jobLength, true, jobWindDown) && began < time.Duration(l.joined.Load()) && !l.leaving.Load() {
		l.judge.report("interrupted: a job on slot %d would have ended within %v", slot, jobLength)
	}
}

// deafJob ignores the notice of a move.
func (l *workload) deafJob(p *process, slot int) {
	if l.age() < l.deafUntil {
		p.job(slot, jobLength, false, 0)
	}
	time.Sleep(l.upTo(jobLength))
}

// probe makes short calls beside the long ones.
func (l *workload) probe(slot int) {
	for served := l.age(); l.over.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for _, p := range *l.members.Load() {
			_ = p.member.Load().Do(l.over, simKeys[slot], func(context.Context, Grant, *room) error {
				if l.age()-served > longestWait {
					l.judge.report("starved: slot %d was not served for %v", slot, l.age()-served)
				}
				served = l.age()
				return nil
			})
		}
	}
}
