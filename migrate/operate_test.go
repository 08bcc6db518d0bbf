//go:build go1.25

package migrate_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

var slowly = migrate.Config{RowsPerSecond: 1, SlotsPerMove: 16}

func (f *fleet) status() migrate.Status {
	start := time.Now()
	status, err := f.mover(migrate.Config{}, nil).Status(f.t.Context())
	require.NoError(f.t, err)
	require.Less(f.t, time.Since(start), 3*time.Second)
	return status
}

func TestTryRun(t *testing.T) {
	inBubble(t, "leaves a live mover alone", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan := f.plan("b")
		first := f.start(slowly, plan)
		time.Sleep(time.Second)
		require.ErrorIs(t, f.mover(migrate.Config{}, nil).TryRun(t.Context(), plan), migrate.ErrBusy)
		require.ErrorIs(t, f.cluster.mover(migrate.Config{}, nil).TryRun(t.Context(), plan), migrate.ErrBusy, "with no notes")
		require.NoError(t, <-first)
	})
	inBubble(t, "takes over from a dead one", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan := f.plan("b")
		f.dieFrozen(plan)
		require.NoError(t, f.mover(migrate.Config{}, nil).TryRun(t.Context(), plan))
		f.requireAt(plan.To)
	})
	inBubble(t, "unlike Run", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan := f.plan("b")
		first := f.start(migrate.Config{RowsPerSecond: 1}, plan)
		time.Sleep(time.Second)
		require.NoError(t, f.mover(migrate.Config{}, nil).Run(t.Context(), plan))
		f.requireAt(plan.To)
		require.NotErrorIs(t, <-first, migrate.ErrUnprepared, "a race is no alarm")
	})
}

func TestStatus(t *testing.T) {
	inBubble(t, "of a live mover", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		running := f.start(slowly, f.plan("b"))
		time.Sleep(100 * time.Second)
		status := f.status()
		require.Empty(t, status.Problems)
		require.True(t, status.Mover.Alive && status.Unfinished)
		require.Equal(t, os.Getpid(), status.Mover.PID)
		require.Equal(t, 0.25, status.Mover.Progress.Fraction())
		require.Len(t, status.Moves, 1)
		require.NotEmpty(t, status.Moves[0].Step)
		require.NoError(t, <-running)

		status = f.status()
		require.Nil(t, status.Mover)
		require.False(t, status.Unfinished)
		require.Equal(t, []migrate.NodeStatus{{Node: sharding.Node{ID: "b"}, Slots: testSlots, Reachable: true, Measured: true, Rows: 100, Bytes: 1180}}, status.Nodes)
	})
	inBubble(t, "of a dead one", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		f.dieFrozen(f.plan("b"))
		time.Sleep(time.Minute)
		status := f.status()
		require.False(t, status.Mover.Alive)
		require.Equal(t, migrate.KindStuck, status.Problems[0].Kind)
		require.Equal(t, migrate.StepFreezing, status.Moves[0].Step)
		require.Greater(t, status.Moves[0].Frozen, time.Minute)
		require.Equal(t, []string{"stuck a 64"}, f.check(nil))

		require.NoError(t, f.mover(migrate.Config{}, nil).Stop(t.Context()))
		require.Empty(t, f.status().Problems)
	})
	inBubble(t, "of 100 nodes, one hung", func(t *testing.T) {
		f, ids := &fleet{cluster: emptyCluster(t)}, make([]string, 100)
		for i := range ids {
			ids[i] = fmt.Sprint("n", i)
		}
		layout, err := sharding.NewSlots(sharding.Nodes(ids...), sharding.WithSlotCount(200))
		require.NoError(t, err)
		require.NoError(t, f.mover(migrate.Config{}, nil).Init(t.Context(), layout))
		f.set("n7", func(c *condition) { c.hung = true })
		for _, node := range f.status().Nodes {
			require.Equal(t, node.ID != "n7", node.Reachable, node.ID)
		}
	})
}

func TestStopThenResumeOrGoBack(t *testing.T) {
	for name, back := range map[string]bool{"resume": false, "go back": true} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			plan, m := f.plan("b"), f.mover(migrate.Config{}, nil)
			require.ErrorIs(t, m.Resume(t.Context()), migrate.ErrNoPlan)
			running := f.start(slowly, plan)
			time.Sleep(100 * time.Second)
			require.NoError(t, m.Stop(t.Context()))
			require.ErrorIs(t, <-running, migrate.ErrStopped)
			f.requireIntact()

			_, err := topology.Update(t.Context(), f.topo, func(doc topology.Document) (topology.Document, error) { return doc.Readdress("b", "b") })
			require.NoError(t, err)
			saved, done, err := m.SavedPlan(t.Context())
			require.NoError(t, err)
			require.False(t, done)
			require.Equal(t, plan.To.Fingerprint(), saved.To.Fingerprint())
			if !back {
				require.NoError(t, m.Resume(t.Context()))
				f.requireAt(plan.To)
				require.Equal(t, []sharding.Node{{ID: "b", Addr: "b"}}, f.layout().Nodes(), "a later address is kept")
				return
			}
			reverse, err := m.ReversePlan(t.Context())
			require.NoError(t, err)
			require.NoError(t, m.TryRun(t.Context(), reverse))
			require.Equal(t, plan.From.Fingerprint(), f.layout().Fingerprint())
			f.requireIntact()
		})
	}
}

func TestExclusivelyKeepsMovesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "b", "a")
		err := f.mover(migrate.Config{}, nil).Exclusively(t.Context(), func(_ context.Context, nodes []sharding.Node, stores []migrate.Store) error {
			require.Equal(t, sharding.Nodes("a", "b"), nodes)
			require.Equal(t, "b", stores[1].(fleetStore).node)
			return <-f.start(migrate.Config{}, f.plan("a"))
		})
		require.ErrorIs(t, err, migrate.ErrBusy)
		require.NoError(t, <-f.start(migrate.Config{}, f.plan("a")))
	})
}

func TestSuperviseLeavesALiveMoversPurgeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		supervisor := f.mover(migrate.Config{Events: func(e migrate.Event) { t.Errorf("the supervisor stepped in: %v", e) }}, nil)
		go func() { ended <- supervisor.Supervise(ctx, 5*time.Second, nil) }()
		require.NoError(t, <-f.start(slowly, f.plan("b")))
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
	})
}

func TestEventsAndLogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		var steps []migrate.Step
		var moved migrate.Event
		var log bytes.Buffer
		cfg := migrate.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Events: func(e migrate.Event) {
			if steps = append(steps, e.Step); e.Step == migrate.StepMoved {
				moved = e
			}
		}}
		called := make(chan migrate.CallEvent)
		client := f.client.WithEvents(func(_ context.Context, e migrate.CallEvent) { called <- e })
		stall := before("swap committed", func() {
			go func() { _ = client.Do(t.Context(), "key1", nothing) }()
			time.Sleep(time.Second)
		})
		require.NoError(t, f.mover(cfg, stall).Run(t.Context(), f.plan("b")))
		require.Equal(t, []migrate.Step{
			migrate.StepCopying, migrate.StepVerifying, migrate.StepCatchingUp, migrate.StepFreezing, migrate.StepPurging, migrate.StepMoved, migrate.StepEnded,
		}, steps)
		require.Equal(t, time.Second, moved.Frozen)
		require.EqualValues(t, 100, moved.Rows)
		require.Contains(t, log.String(), "step=moved")

		call := <-called
		require.Equal(t, "b", call.Node)
		require.Positive(t, call.Retries)
		require.InDelta(t, 1.1, call.Held.Seconds(), 0.15)
	})
}

func TestMeasureFeedsAPlan(t *testing.T) {
	f := newFleet(t, 100, "a", "b")
	f.put("whale", string(make([]byte, 5000)))
	measured, err := f.mover(migrate.Config{}, nil).Measure(t.Context(), 3)
	require.NoError(t, err)
	require.Len(t, measured.Largest, 3)
	require.Equal(t, migrate.KeyUsage{Key: "whale", Node: f.layout().Locate("whale"), Rows: 1, Bytes: 5005}, measured.Largest[0])
	require.Len(t, measured.Sizes, testSlots)
	require.GreaterOrEqual(t, measured.Sizes[f.layout().Slot("whale")], 5005.0)
}

func TestThrottle(t *testing.T) {
	// Each of 64 moves imports for 100 ms.
	timed := func(t *testing.T, cfg migrate.Config, strain func(*condition)) time.Duration {
		var took time.Duration
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 500, "a")
			f.set("b", func(c *condition) { c.latency = time.Millisecond })
			work := func(call string, next func() error) error {
				if call == "b import" {
					f.set("b", strain)
					time.Sleep(100 * time.Millisecond)
				}
				if call == "b scan" {
					time.Sleep(100 * time.Millisecond)
				}
				return next()
			}
			cfg.SlotsPerMove = 1
			defer time.AfterFunc(time.Minute, func() { f.set("b", func(c *condition) { c.lag = 0 }) }).Stop()
			start := time.Now()
			require.NoError(t, f.mover(cfg, work).Run(t.Context(), f.plan("b")))
			took = time.Since(start)
		})
		return took
	}
	calm := timed(t, migrate.Config{MaxSlowdown: 1.5}, func(*condition) {})
	require.Less(t, calm, 18*time.Second)
	require.Greater(t, timed(t, migrate.Config{MaxSlowdown: 1.5}, func(c *condition) { c.latency = 2 * time.Millisecond }), 5*calm)

	lagged := false
	lagOnce := func(c *condition) {
		if !lagged {
			lagged, c.lag = true, 5*time.Second
		}
	}
	require.Greater(t, timed(t, migrate.Config{MaxStandbyLag: time.Second}, lagOnce), time.Minute)
}

func TestStatusComparesTheNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 10, "a", "b")
		for _, id := range []string{"a", "b"} {
			f.set(id, func(c *condition) { c.findings.Shared = map[string]string{"the schema": id} })
		}
		problems := f.status().Problems
		require.Len(t, problems, 1)
		require.Equal(t, migrate.KindDiverged, problems[0].Kind)
	})
}

func TestPausedExclusiveWorkIsEnded(t *testing.T) {
	for name, end := range map[string]func(*fleet){
		"by a supervisor": func(f *fleet) {
			ctx, cancel := context.WithTimeout(f.t.Context(), 7*time.Second)
			defer cancel()
			require.ErrorIs(t, f.mover(migrate.Config{}, nil).Supervise(ctx, 5*time.Second, nil), context.DeadlineExceeded)
		},
		"by Stop":         func(f *fleet) { require.NoError(t, f.mover(migrate.Config{}, nil).Stop(f.t.Context())) },
		"by the next run": func(f *fleet) { require.NoError(t, f.mover(migrate.Config{}, nil).TryRun(f.t.Context(), f.plan("a"))) },
	} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 10, "a")
			var paused atomic.Bool
			ended := make(chan error)
			go func() {
				ended <- f.mover(migrate.Config{}, func(_ string, next func() error) error {
					if paused.Load() {
						return errBroken
					}
					return next()
				}).Exclusively(t.Context(), func(ctx context.Context, _ []sharding.Node, _ []migrate.Store) error {
					<-ctx.Done()
					return ctx.Err()
				})
			}()
			time.Sleep(time.Second)
			require.Empty(t, f.status().Problems)
			paused.Store(true)
			require.Equal(t, migrate.RemedyStop, f.status().Problems[0].Remedy)

			end(f)
			f.set("a", func(c *condition) { require.Equal(t, []uint64{migrate.ExclusiveWork}, c.evicted) })
			require.Empty(t, f.status().Problems)
			paused.Store(false)
			require.Error(t, <-ended, "it must not go on when it wakes")
		})
	}
}

func TestGoingBackIsNoSurprise(t *testing.T) {
	for name, since := range map[string]func(*fleet){
		"after a run that was refused": func(f *fleet) {
			f.set("c", func(c *condition) { c.down = true })
			require.Error(t, f.mover(migrate.Config{}, nil).Run(f.t.Context(), f.plan("c")))
		},
		"after a day": func(*fleet) { time.Sleep(24 * time.Hour) },
	} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 10, "a")
			m := f.mover(migrate.Config{}, nil)
			require.NoError(t, m.Run(t.Context(), f.plan("a", "b")))
			back := got(m.ReversePlan(t.Context()))
			f.set("a", func(c *condition) { c.down = true })
			require.Error(t, m.Run(t.Context(), back))
			f.set("a", func(c *condition) { c.down = false })
			_, err := m.ReversePlan(t.Context())
			require.NoError(t, err, "a failed try at going back changes nothing")

			since(f)
			_, err = m.ReversePlan(t.Context())
			require.ErrorIs(t, err, migrate.ErrOldPlan)
			_, done, err := m.SavedPlan(t.Context())
			require.True(t, done && err == nil)
		})
	}
}
