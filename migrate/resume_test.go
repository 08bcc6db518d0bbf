//go:build go1.25

package migrate_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func (f *fleet) readdress(id, addr string) {
	_, err := topology.Update(f.t.Context(), f.topo, func(doc topology.Document) (topology.Document, error) { return doc.Readdress(id, addr) })
	require.NoError(f.t, err)
}

func TestResumeDoesNotPassOverAnEmptiedTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		m := f.mover(migrate.Config{Progress: func(p migrate.Progress) {
			if p.Slots == testSlots {
				f.store("b").Empty()
			}
		}}, nil)
		require.ErrorIs(t, m.Run(t.Context(), f.plan("b")), migrate.ErrUnprepared)
		require.ErrorIs(t, m.Resume(t.Context()), migrate.ErrUnprepared)
	})
}

func TestAnEarlierPlanIsNotTakenForTheLast(t *testing.T) {
	for _, death := range []string{"c import", "c serving"} {
		inBubble(t, "too large to save, and dead at "+death, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			require.NoError(t, f.mover(migrate.Config{}, nil).Run(t.Context(), f.plan("b")))
			dead, refusals := dieAt(death), 7
			require.Error(t, f.mover(migrate.Config{}, func(call string, next func() error) error {
				if call == "note plan" && refusals > 0 {
					refusals--
					return errBroken
				}
				return dead(call, next)
			}).Run(t.Context(), f.plan("c")))
			require.ErrorIs(t, f.mover(migrate.Config{}, nil).Resume(t.Context()), migrate.ErrNoPlan)
		})
	}
	inBubble(t, "run by a mover that saves none", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		m := f.mover(migrate.Config{}, nil)
		require.NoError(t, m.Run(t.Context(), f.plan("b")))
		require.Error(t, f.cluster.mover(migrate.Config{}, dieAt("c import")).Run(t.Context(), f.plan("c")))
		require.ErrorIs(t, m.Resume(t.Context()), migrate.ErrNoPlan)
		require.NoError(t, f.cluster.mover(migrate.Config{}, nil).Run(t.Context(), f.plan("c")))
		_, err := m.ReversePlan(t.Context())
		require.ErrorIs(t, err, migrate.ErrNoPlan)
	})
}

func TestRunningAPlanAgainUndoesNoFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan, err := f.layout().Rebalance([]sharding.Node{{ID: "a", Weight: 2}, {ID: "b"}})
		require.NoError(t, err)
		m := f.cluster.mover(migrate.Config{}, nil)
		require.NoError(t, m.Run(t.Context(), plan))
		for _, id := range []string{"a", "b"} {
			f.restore(id+"2", f.store(id).Clone())
			f.readdress(id, id+"2")
		}
		require.NoError(t, m.Run(t.Context(), plan))
		require.Equal(t, []sharding.Node{{ID: "a", Addr: "a2", Weight: 2}, {ID: "b", Addr: "b2"}}, f.layout().Nodes())
	})
}

// The old server is still up, and answers the mover as if nothing had happened.
func TestFailoverToAnotherAddressAbortsAMove(t *testing.T) {
	for _, id := range []string{"a", "b"} {
		for _, call := range []string{"b scan", "a frozen"} {
			inBubble(t, id+" before "+call, func(t *testing.T) {
				f := newFleet(t, 100, "a")
				failOver := before(call, func() {
					f.restore("promoted", f.store(id).Clone())
					f.readdress(id, "promoted")
					f.client = f.connect(f.topo)
					f.put("key1", "written since")
				})
				require.ErrorIs(t, f.cluster.mover(migrate.Config{}, failOver).Run(t.Context(), f.plan("b")), migrate.ErrUnprepared)
				require.Equal(t, "a", f.layout().Locate("key1"))
				if id == "a" { // whose old server may have had writes that are now on the target alone
					require.Len(t, f.store("b").Held(), 100)
					require.NoError(t, f.cluster.mover(migrate.Config{}, nil).WriteOff(t.Context(), id))
				}
				require.Empty(t, f.document().Moves)
				owner, err := f.open(f.layout().Nodes()[0])
				require.NoError(t, err)
				require.Equal(t, f.want, owner.Held())
			})
		}
	}
}

func TestInterruptedInit(t *testing.T) {
	inBubble(t, "is not taken for a loss", func(t *testing.T) {
		f := &fleet{cluster: emptyCluster(t)}
		require.Error(t, f.mover(migrate.Config{}, dieAt("a serving")).Init(t.Context(), newLayout(t, "a")))
		require.Equal(t, []string{"unready a 64"}, f.check(nil))
	})
	inBubble(t, "does not start again after a run", func(t *testing.T) {
		f := &fleet{cluster: emptyCluster(t)}
		fenced := false
		require.Error(t, f.mover(migrate.Config{}, func(call string, next func() error) error {
			if fenced {
				return errBroken
			}
			fenced = call == "a serving"
			return next()
		}).Init(t.Context(), newLayout(t, "a")))
		m := f.mover(migrate.Config{}, nil)
		require.NoError(t, m.Run(t.Context(), f.plan("a", "b")))
		f.store("a").Empty()
		require.ErrorIs(t, m.Init(t.Context(), f.layout()), migrate.ErrUnprepared)
		require.Empty(t, f.store("a").Scheme(), "it must not serve its keys as absent")
	})
}

type unevictable struct{ *migrate.Memory }

func (unevictable) Evict(context.Context, uint64) error { return migrate.ErrUnprepared }

type slowWriter struct{}

func (slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return len(p), nil
}

func TestSlowLoggerKeepsNothingFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		f.dieFrozen(f.plan("b"))
		m, err := migrate.NewMover(f.topo, func(n sharding.Node) (unevictable, error) { return unevictable{f.store(n.ID)}, nil },
			migrate.Config{Logger: slog.New(slog.NewTextHandler(slowWriter{}, nil))})
		require.NoError(t, err)
		start, ended := time.Now(), make(chan error)
		go func() { ended <- m.Recover(t.Context()) }()
		f.put("key1", "thawed")
		waited := time.Since(start)
		require.NoError(t, <-ended)
		require.Less(t, waited, time.Second)
	})
}
