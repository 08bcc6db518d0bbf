//go:build go1.25

package migrate_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func TestSourceEmptiedBetweenMovesLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 200, "a")
		plan, disk := f.plan("b"), f.store("a").Clone()
		empty := func(p migrate.Progress) {
			if p.Slots == testSlots/4 && f.store("a").Scheme() != "" {
				disk = f.store("a").Clone()
				f.store("a").Empty()
			}
		}
		require.ErrorIs(t, f.mover(migrate.Config{SlotsPerMove: testSlots / 4, Progress: empty}, nil).Run(t.Context(), plan), migrate.ErrUnprepared)
		require.Contains(t, f.check(nil), "emptied a 48")

		f.restore("a", disk)
		require.NoError(t, f.mover(migrate.Config{}, nil).Resume(t.Context()))
		f.requireAt(plan.To)
	})
}

func TestTargetEmptiedBeforeTheCommitGivesTheSlotsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 200, "a")
		plan := f.plan("b")
		m := f.mover(migrate.Config{}, before("swap committed", f.store("b").Empty))
		require.ErrorIs(t, m.Run(t.Context(), plan), migrate.ErrUnprepared)
		require.Equal(t, f.want, f.store("a").Held())
		require.ErrorIs(t, m.Recover(t.Context()), migrate.ErrUnprepared)

		require.NoError(t, m.WriteOff(t.Context(), "b"))
		f.requireAt(plan.From)
	})
}

func TestWriteOff(t *testing.T) {
	inBubble(t, "starts an emptied node afresh", func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		for key := range f.store("b").Held() {
			delete(f.want, key)
		}
		f.store("b").Empty()
		m := f.mover(migrate.Config{}, nil)
		require.ErrorIs(t, m.WriteOff(t.Context(), "z"), migrate.ErrInvalid)
		require.NoError(t, m.WriteOff(t.Context(), "b"))
		f.requireIntact()
	})
	inBubble(t, "keeps the sealed copy of a source that was lost", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan := f.plan("b")
		f.dieFrozen(plan)
		f.store("a").Empty()
		require.NoError(t, f.mover(migrate.Config{}, nil).WriteOff(t.Context(), "a"))
		f.requireAt(plan.To)
	})
	inBubble(t, "refuses another node's address", func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		f.restore("b", f.store("a"))
		held := f.store("a").Held()
		require.ErrorContains(t, f.mover(migrate.Config{}, nil).WriteOff(t.Context(), "b"), "check its address")
		require.Equal(t, held, f.store("a").Held())
	})
}

func TestRestoredNodeIsNamed(t *testing.T) {
	for id, want := range map[string]string{"a": "two-owners a 16", "b": "no-owner b 16"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 100, "a", "b")
			backup := f.store(id).Clone()
			to, err := f.layout().Assign(sharding.SlotRange{First: 0, Last: 15, Owners: []string{"b"}})
			require.NoError(t, err)
			m := f.mover(migrate.Config{}, nil)
			require.NoError(t, m.Run(t.Context(), &sharding.Plan{From: f.layout(), To: to}))
			f.restore(id, backup)

			require.Contains(t, f.check(nil), want)
			m = f.mover(migrate.Config{}, nil)
			for _, err := range []error{m.Init(t.Context(), to), m.Recover(t.Context()), m.Run(t.Context(), f.plan("a", "b"))} {
				require.ErrorIs(t, err, migrate.ErrUnprepared)
				require.ErrorContains(t, err, "write the node off")
			}
			require.NoError(t, m.WriteOff(t.Context(), id))
			require.Empty(t, f.check(nil))
		})
	}
}

func TestPurgeWaitsForStandbys(t *testing.T) {
	for call, owner := range map[string]string{"b scan": "a", "b frozen": "a", "b serving": "b"} {
		inBubble(t, "lagging from "+call, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			lag := before(call, func() { f.set("b", func(c *condition) { c.lag = time.Hour }) })
			require.ErrorIs(t, f.mover(migrate.Config{}, lag).Run(t.Context(), f.plan("b")), migrate.ErrStandby)
			require.Equal(t, f.want, f.store("a").Held())
			require.Equal(t, owner, f.layout().Locate("key1"))
			f.put("key1", "served meanwhile")

			f.set("b", func(c *condition) { c.lag = 0 })
			require.NoError(t, f.mover(migrate.Config{}, nil).Recover(t.Context()))
			f.requireIntact()
		})
	}
}

func TestChangedStamps(t *testing.T) {
	for name, c := range map[string]struct {
		node, call string
		stamp      migrate.Stamp
		want       error
	}{
		"a column on the source": {"a", "b scan", migrate.Stamp{Boot: "1", Schema: "wider"}, migrate.ErrSchemaChanged},
		"a column on the target": {"b", "a frozen", migrate.Stamp{Boot: "1", Schema: "wider"}, migrate.ErrSchemaChanged},
		"a failover":             {"a", "b import", migrate.Stamp{Boot: "1", Life: "promoted"}, migrate.ErrUnprepared},
		"a restart":              {"a", "b import", migrate.Stamp{Boot: "2"}, nil},
		"a restart while frozen": {"a", "b frozen", migrate.Stamp{Boot: "2"}, migrate.ErrUnprepared},
	} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			f.set(c.node, func(now *condition) { now.stamp.Boot = "1" })
			change := before(c.call, func() { f.set(c.node, func(now *condition) { now.stamp = c.stamp }) })
			require.ErrorIs(t, f.mover(migrate.Config{}, change).Run(t.Context(), f.plan("b")), c.want)
			f.requireIntact()
		})
	}
	inBubble(t, "a restart that forgot a write", func(t *testing.T) {
		f := newFleet(t, 100, "a")
		f.set("a", func(now *condition) { now.stamp.Boot = "1" })
		forget := before("b scan", func() {
			f.set("a", func(now *condition) { now.stamp.Boot = "2" })
			f.bypass("a", func(tx *migrate.MemoryTx) error { return tx.Delete("key1") })
		})
		require.ErrorIs(t, f.mover(migrate.Config{}, forget).Run(t.Context(), f.plan("b")), migrate.ErrUnprepared)
	})
}

// freezeTwo leaves a move from a to c and another from b to d frozen, and returns a key of the second.
func (f *fleet) freezeTwo() string {
	to, err := sharding.NewSlots(sharding.Nodes("c", "d"), sharding.WithSlotCount(testSlots), sharding.WithHashTags())
	require.NoError(f.t, err)
	var sealed sync.WaitGroup
	sealed.Add(2)
	dead := dieAt("swap committed")
	together := func(call string, next func() error) error {
		if call == "c frozen" || call == "d frozen" {
			defer sealed.Wait()
			defer sealed.Done()
		}
		if len(f.document().Moves) == 2 && call == "swap copying" { // the second move's commit
			call = "swap committed"
		}
		return dead(call, next)
	}
	require.Error(f.t, f.mover(migrate.Config{Concurrency: 2}, together).Run(f.t.Context(), &sharding.Plan{From: f.layout(), To: to}))
	require.Len(f.t, f.document().Moves, 2)
	return keyIn(f.layout(), testSlots-1)
}

func TestHungNodeDelaysOnlyItsOwnMoves(t *testing.T) {
	inBubble(t, "Supervise", func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		key := f.freezeTwo()
		f.set("a", func(c *condition) { c.hung = true })
		ctx, cancel := context.WithCancel(t.Context())
		reports, ended := make(chan error, 100), make(chan error)
		go func() {
			ended <- f.mover(migrate.Config{}, nil).Supervise(ctx, 5*time.Second, func(err error) { reports <- err })
		}()

		start := time.Now()
		f.put(key, "thawed")
		require.LessOrEqual(t, time.Since(start), 10*time.Second)
		var named *migrate.NodeError
		report := <-reports
		require.ErrorIs(t, report, migrate.ErrUnreachable)
		require.ErrorAs(t, report, &named)
		require.Equal(t, "a", named.Node)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
	})
	inBubble(t, "Recover", func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		key, moves := f.freezeTwo(), f.document().Moves
		f.set("a", func(c *condition) { c.hung = true })
		start, ended := time.Now(), make(chan error)
		go func() { ended <- f.mover(migrate.Config{}, nil).Recover(t.Context()) }()
		f.put(key, "thawed")
		require.Less(t, time.Since(start), time.Second)
		require.ErrorIs(t, <-ended, migrate.ErrUnreachable)
		require.Less(t, time.Since(start), 15*time.Second)

		healthy := moves[slices.IndexFunc(moves, func(m topology.Move) bool { return m.From == "b" })]
		for _, id := range []string{"b", "d"} {
			f.set(id, func(c *condition) { require.Equal(t, []uint64{healthy.Epoch}, c.evicted) })
		}
	})
	inBubble(t, "a node that hangs in open", func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		key := f.freezeTwo()
		m, err := migrate.NewMover(f.topo, func(node sharding.Node) (*migrate.Memory, error) {
			if node.ID == "a" {
				<-t.Context().Done()
			}
			return f.open(node)
		}, migrate.Config{})
		require.NoError(t, err)
		require.ErrorIs(t, m.Recover(t.Context()), migrate.ErrUnreachable)
		f.put(key, "thawed")
	})
}

func TestInstanceStartsWhileANodeIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 0, "a", "b", "c")
		f.set("b", func(c *condition) { c.down = true })
		f.set("c", func(c *condition) { c.hung = true })
		require.NoError(t, f.mover(migrate.Config{}, nil).Init(t.Context(), f.layout()))
		require.Equal(t, []string{"unreachable b 22", "unreachable c 21"}, f.check(nil))

		follower, err := topology.NewFollower(t.Context(), f.topo, topology.FollowerConfig[fleetStore]{
			Open: func(n sharding.Node) (fleetStore, error) {
				return fleetStore{hookedStore{Memory: f.store(n.ID), node: n.ID}, f}, nil
			},
		})
		require.NoError(t, err)
		defer follower.Close()
		client := migrate.NewClient(follower)
		require.NoError(t, client.Do(t.Context(), keyIn(f.layout(), 0), nothing))
		err = client.Do(t.Context(), keyIn(f.layout(), testSlots/2), nothing)
		require.ErrorIs(t, err, migrate.ErrUnreachable)
		require.ErrorContains(t, err, `node "b"`)

		own := &net.OpError{Op: "dial", Err: errBroken}
		require.Same(t, own, client.Do(t.Context(), keyIn(f.layout(), 0), func(*migrate.MemoryTx) error { return own }))
	})
}

func TestInitRefusesAClusterWhoseEveryStoreIsEmpty(t *testing.T) {
	c := newCluster(t, 10, "a")
	c.wipe("a")
	require.ErrorIs(t, c.mover(migrate.Config{}, nil).Init(t.Context(), c.layout()), migrate.ErrUnprepared)
}

func TestCheckReturnsEveryProblemAndRunRefusesOnThoseThatMatter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		errOwn := errors.New("the adapter's own")
		report := func(id, digest string, problems ...migrate.Problem) {
			f.set(id, func(c *condition) {
				c.findings = migrate.Findings{Problems: problems, Shared: map[string]string{"plans": digest}}
			})
		}
		report("a", "1", migrate.Problem{Kind: migrate.KindSchema, Detail: "first", Cure: "x", Err: errOwn}, migrate.Problem{Kind: migrate.KindUndeclared, Detail: "second", Cure: "y"})
		report("b", "2", migrate.Problem{Kind: migrate.KindOversized, Cure: "z", Warning: true})
		plan, version := f.plan("a", "b", "c"), f.document().Version
		require.Equal(t, []string{"schema a 0", "undeclared a 0", "oversized b 0", "diverged  0"}, f.check(plan))

		err := f.mover(migrate.Config{}, nil).Run(t.Context(), plan)
		require.ErrorIs(t, err, errOwn)
		require.Regexp(t, `(?s)first; x.*second; y`, err)
		require.Equal(t, version, f.document().Version)

		report("a", "1")
		require.NoError(t, f.mover(migrate.Config{}, nil).Run(t.Context(), plan))
	})
}

func TestCheckIsQuietBesideALiveMover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a", "b")
		look := func(call string, next func() error) error {
			if call == "c import" || call == "c serving" || call == "a purge" {
				problems, err := f.mover(migrate.Config{}, nil).Verify(t.Context())
				require.NoError(t, err)
				require.Empty(t, problems, call)
			}
			return next()
		}
		require.NoError(t, f.mover(migrate.Config{}, look).Run(t.Context(), f.plan("b", "c")))
	})
}

func TestVerifyFindsAPlantedRow(t *testing.T) {
	f := newFleet(t, 100, "a", "b")
	wrong := map[string]string{"a": "b", "b": "a"}[f.layout().Locate("key1")]
	f.bypass(wrong, func(tx *migrate.MemoryTx) error { return tx.Put("key1", "planted") })
	problems, err := f.mover(migrate.Config{}, nil).Verify(t.Context())
	require.NoError(t, err)
	require.Len(t, problems, 1)
	require.Equal(t, migrate.KindMisplaced, problems[0].Kind)
	require.Equal(t, wrong, problems[0].Node)
	require.Contains(t, problems[0].Detail, `"key1"`)
}

func TestAbortKeepsTheSealedCopyOfASourceThatForgotItsFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan, dead := f.plan("b"), dieAt("swap committed")
		var backup *migrate.Memory
		writeAfterBackup := func(call string, next func() error) error {
			if call == "b scan" {
				backup = f.store("a").Clone()
				f.put("key1", "on the target alone")
			}
			return dead(call, next)
		}
		require.Error(t, f.mover(migrate.Config{}, writeAfterBackup).Run(t.Context(), plan))
		f.restore("a", backup)

		m := f.mover(migrate.Config{}, nil)
		require.ErrorIs(t, m.Recover(t.Context()), migrate.ErrUnprepared)
		require.Equal(t, f.want, f.store("b").Held())

		// The source has served all along, so a write-off keeps it.
		f.put("key1", "saved by the operator")
		require.NoError(t, m.WriteOff(t.Context(), "a"))
		f.requireAt(plan.From)
	})
}
