//go:build go1.25

package migrate_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

var (
	runs   = flag.Uint64("runs", 150, "how many seeds the simulation tries in each scenario")
	record = flag.Bool("record", false, "rewrite the traces in testdata")
)

var scenarios = map[string]scenario{
	"moves":                 plain,
	"cuts":                  cutting,
	"patches":               {patches: true},
	"patches, restored":     {patches: true, disaster: restored},
	"emptied":               {cuts: true, disaster: emptied},
	"emptied, no stamps":    emptying,
	"restored":              {cuts: true, disaster: restored},
	"restored during moves": {disaster: restored},
	"restored, no stamps":   restoring,
	"failed over":           {cuts: true, disaster: failedOver},
	"hung":                  {cuts: true, disaster: hung},
}

// simulate runs two rival operators and two stale clients over a faulty network.
func simulate(t *testing.T, seed uint64, s scenario) (w *world, violation error) {
	synctest.Test(t, func(t *testing.T) {
		w = newWorld(t, seed, s)
		random := w.net.random
		w.net.faults = []float64{0.01, 0.05, 0.2}[random.IntN(3)]
		w.strikeAt, w.victim, w.age = random.IntN(300), simNodes[random.IntN(3)], random.IntN(4<<random.IntN(7))
		w.startOperator("mover A", 3)
		w.startOperator("mover B", random.IntN(3))
		if random.IntN(3) == 0 {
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
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			first, completed, calls := seeded.Seed(t), 0, 0
			for seed := first; seed < first+*runs; seed++ {
				w, violation := simulate(t, seed, s)
				if violation != nil {
					t.Fatalf("SHARDING_SEED=%d: %v\n%s", seed, violation, w.story())
				}
				completed += int(w.completed.Load())
				calls += len(w.net.trace)
			}
			t.Logf("%d runs, %d calls, %d plans completed", *runs, calls, completed)
			require.GreaterOrEqual(t, uint64(completed), *runs/5, "too few plans succeed for the runs to show much")
		})
	}
}

func TestSimulationReplays(t *testing.T) {
	first := seeded.Seed(t)
	for name, s := range scenarios {
		for seed := first; seed < first+3; seed++ {
			once, _ := simulate(t, seed, s)
			again, _ := simulate(t, seed, s)
			require.Equal(t, once.story(), again.story(), "%s, seed %d", name, seed)
		}
	}
}

func TestSimulationCatchesEachWeakening(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a thousand runs")
	}
	t.Parallel()
	for _, weakening := range weakenings {
		t.Run(weakening.name, func(t *testing.T) {
			first := seeded.Seed(t)
			for seed := first; seed < first+20_000; seed++ {
				if _, violation := simulate(t, seed, weakening.scenario); errors.Is(violation, weakening.harm) {
					t.Logf("run %d: %v", seed-first+1, violation)
					return
				}
			}
			t.Fatalf("no run showed %q", weakening.harm)
		})
	}
}

// stride is how many calls lie between two that a test interferes with.
func stride() int {
	if testing.Short() {
		return 13
	}
	return 1
}

// goal takes two moves, or with cuts, a cut, three moves and another cut.
func (w *world) goal() sharding.Rebalancer {
	if !w.cuts {
		return w.layout("c", "a")
	}
	goal, err := sharding.NewPinned(w.layout("b")).Dedicate("2", sharding.Node{ID: "c"})
	require.NoError(w.t, err)
	return goal
}

// The mover dies before, after and during each of its calls in turn. Its
// successor resumes the plan, or goes back to the first layout.
func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	seed := seeded.Seed(t)
	for _, s := range []scenario{plain, cutting} {
		for step, crashed := 1, true; crashed; step += stride() {
			crashed = false
			for i, f := range []fate{requestLost, replyLost, delayed} {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, seed+uint64(step), s)
					doomed := &process{name: "doomed", net: w.net, mover: true, crashAt: step, crashFate: f}
					w.crashAndReplace(doomed, (step+i)%2 == 0)
					crashed = crashed || doomed.crashed.Load()
				})
			}
			require.True(t, crashed || step > 30, "the plan took only %d calls", step)
		}
	}
}

func (w *world) crashAndReplace(doomed *process, resume bool) {
	plan, cfg := w.planTo(w.goal()), migrate.Config{MaxLag: 1}
	var err error
	w.movers.Add(1)
	w.net.spawn(func() {
		_ = w.run(w.t.Context(), doomed, cfg, plan)
		// A late swap of the dead mover's can cost its successor one attempt.
		for range 2 {
			if !resume {
				plan = w.planTo(w.first)
			}
			err = w.run(w.t.Context(), &process{name: "successor", net: w.net, mover: true}, cfg, plan)
		}
		w.movers.Add(-1)
	})
	w.startClient("client A")
	w.startClient("client B")
	violation := w.finish()
	where := fmt.Sprintf("crash at call %d:\n%s", doomed.crashAt, w.story())
	require.NoError(w.t, violation, where)
	require.NoError(w.t, err, where)
	require.Equal(w.t, plan.To.Fingerprint(), w.document().Layout.Fingerprint(), where)
}

// Each node is emptied, restored, failed over and hung after each call in turn.
func TestDisasterAtEveryStep(t *testing.T) {
	t.Parallel()
	seed := seeded.Seed(t)
	for _, d := range []disaster{emptied, restored, failedOver, hung} {
		for step, struck := 1, true; struck; step += stride() {
			struck = false
			for i, victim := range simNodes {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, seed+uint64(step), scenario{cuts: (step+i)%2 == 0, disaster: d})
					w.strikeAt, w.victim, w.age = step, victim, 1+w.net.random.IntN(120)
					w.movers.Add(1)
					w.net.spawn(func() {
						_ = w.run(t.Context(), &process{name: "mover", net: w.net, mover: true}, migrate.Config{}, w.planTo(w.goal()))
						w.movers.Add(-1)
					})
					w.startClient("client")
					violation := w.finish()
					require.NoError(t, violation, w.story())
					struck = struck || w.strikeAt < 0
				})
			}
			require.True(t, struck || step > 60, "the plan took only %d calls", step)
		}
	}
}

// The traces show each call of an exchange, so that a change to the protocol can be read.
func TestTraces(t *testing.T) {
	for name, crashAfter := range map[string]string{"move": "", "abort": "advances a [0] to frozen@3", "recovery": "committed}]"} {
		var story string
		trace := func(crashAt int) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, 1, plain)
				w.net.spawn(func() {
					first := &process{name: "mover", net: w.net, crashAt: crashAt, crashFate: replyLost}
					if w.run(t.Context(), first, migrate.Config{}, w.planTo(w.layout("b", "b"))) != nil {
						_ = w.remoteMover(&process{name: "operator", net: w.net}, migrate.Config{}).Recover(t.Context())
					}
				})
				require.NoError(t, w.finish())
				story = w.story()
			})
		}
		if trace(0); crashAfter != "" {
			before, _, found := strings.Cut(story, crashAfter)
			require.True(t, found, story)
			trace(strings.Count(before, "\n") + 1)
		}
		path := "testdata/" + name + ".txt"
		if *record {
			require.NoError(t, os.WriteFile(path, []byte(story), 0o666))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, strings.ReplaceAll(string(want), "\r\n", "\n"), story, "if the change is meant, run with -record")
	}
}
