//go:build go1.25

package migrate_test

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

var runs = flag.Uint64("runs", 2000, "how many seeds the simulation tries")

// simulate runs two rival operators and two stale clients over a faulty network.
func simulate(t *testing.T, seed uint64, weaken func(*network, *migrate.Memory) adapter) (w *world, violation error) {
	synctest.Test(t, func(t *testing.T) {
		w = newWorld(t, seed, weaken)
		w.net.faults = []float64{0.02, 0.1, 0.25}[w.net.random.IntN(3)]
		w.startOperator("mover A", 3)
		w.startOperator("mover B", w.net.random.IntN(3))
		if w.net.random.IntN(3) == 0 {
			w.startSupervisor()
		}
		w.startClient("client A")
		w.startClient("client B")
		violation = w.finish()
	})
	return w, violation
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	first, completed, calls := seeded.Seed(t), 0, 0
	for seed := first; seed < first+*runs; seed++ {
		w, violation := simulate(t, seed, nil)
		if violation != nil {
			t.Fatalf("SHARDING_SEED=%d: %v\n%s", seed, violation, w.story())
		}
		completed += int(w.completed.Load())
		calls += len(w.net.trace)
	}
	t.Logf("%d runs, %d calls, %d plans completed", *runs, calls, completed)
	require.GreaterOrEqual(t, uint64(completed), *runs/2, "too few plans succeed for the runs to show much")
}

func TestSimulationReplays(t *testing.T) {
	first := seeded.Seed(t)
	for seed := first; seed < first+20; seed++ {
		once, _ := simulate(t, seed, nil)
		again, _ := simulate(t, seed, nil)
		require.Equal(t, once.story(), again.story(), "seed %d", seed)
	}
}

func TestSimulationCatchesEachWeakening(t *testing.T) {
	t.Parallel()
	for _, weakening := range weakenings {
		t.Run(weakening.name, func(t *testing.T) {
			first := seeded.Seed(t)
			for seed := first; seed < first+10_000; seed++ {
				if _, violation := simulate(t, seed, weakening.apply); errors.Is(violation, weakening.harm) {
					t.Logf("run %d: %v", seed-first+1, violation)
					return
				}
			}
			t.Fatalf("no run showed %q", weakening.harm)
		})
	}
}

// The mover dies before, after and during each of its calls in turn. Its
// successor resumes the plan, or goes back to the first layout.
func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	seed := seeded.Seed(t)
	for step, crashed := 1, true; crashed; step++ {
		crashed = false
		for _, f := range []fate{requestLost, replyLost, delayed} {
			for _, resume := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, seed, nil)
					doomed := &process{name: "doomed", net: w.net, mover: true, crashAt: step, crashFate: f}
					w.crashAndReplace(doomed, resume)
					crashed = crashed || doomed.crashed.Load()
				})
			}
		}
		require.True(t, crashed || step > 30, "the plan took only %d calls", step)
	}
}

func (w *world) crashAndReplace(doomed *process, resume bool) {
	goal, cfg := w.layout("c", "a"), migrate.Config{MaxLag: 1}
	var err error
	w.movers.Add(1)
	w.net.spawn(func() {
		_ = w.run(w.t.Context(), doomed, cfg, goal)
		if !resume {
			goal = w.first
		}
		// A late swap of the dead mover's can cost its successor one attempt.
		for range 2 {
			err = w.run(w.t.Context(), &process{name: "successor", net: w.net, mover: true}, cfg, goal)
		}
		w.movers.Add(-1)
	})
	w.startClient("client A")
	w.startClient("client B")
	violation := w.finish()
	where := fmt.Sprintf("crash at call %d:\n%s", doomed.crashAt, w.story())
	require.NoError(w.t, violation, where)
	require.NoError(w.t, err, where)
	for slot, key := range w.steady {
		require.Equal(w.t, goal.Owners(slot)[0], w.document().Layout.Locate(key), where)
	}
}
