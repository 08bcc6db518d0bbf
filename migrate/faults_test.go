//go:build go1.25

package migrate_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	state "github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate"
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestBadCopyIsNeverCommitted(t *testing.T) {
	for damage, fn := range map[string]func(*migrate.MemoryTx) error{
		"missing": func(tx *migrate.MemoryTx) error { return tx.Delete("key1") },
		"changed": func(tx *migrate.MemoryTx) error { return tx.Put("key1", "corrupt") },
		"extra":   func(tx *migrate.MemoryTx) error { return tx.Put("{key1}extra", "") },
	} {
		inBubble(t, damage, func(t *testing.T) {
			c := newCluster(t, 1500, "a")
			plan := c.plan("b")
			err := c.mover(migrate.Config{}, before("b scan", func() { c.bypass("b", fn) })).Run(t.Context(), plan)
			require.ErrorIs(t, err, migrate.ErrMismatch)
			require.Regexp(t, `key "\{?key1(}extra)?"`, err)
			c.requireAt(plan.From)
		})
	}

	inBubble(t, "while frozen", func(t *testing.T) {
		c := newCluster(t, 10, "a")
		plan := c.plan("b")
		damage := func(call string, next func() error) error {
			switch call {
			case "a frozen":
				c.put("key1", "late")
			case "a unmark":
				c.bypass("b", func(tx *migrate.MemoryTx) error { return tx.Delete("key1") })
			}
			return next()
		}
		require.ErrorIs(t, c.mover(migrate.Config{}, damage).Run(t.Context(), plan), migrate.ErrMismatch)
		c.requireAt(plan.From)
	})
}

func TestAMoveThatGaveWayToAnotherRunsAgain(t *testing.T) {
	for concurrency, want := range map[int]error{1: migrate.ErrSchemaChanged, 2: nil} {
		inBubble(t, fmt.Sprint(concurrency), func(t *testing.T) {
			c := newCluster(t, 100, "a")
			plan := c.plan("b", "c")
			ddl := once("b import", func(func() error) error { return state.ErrGaveWay })
			require.ErrorIs(t, c.mover(migrate.Config{Concurrency: concurrency}, ddl).Run(t.Context(), plan), want)
			if c.requireIntact(); want == nil {
				c.requireAt(plan.To)
			}
		})
	}
}

func TestExpiryIsNotAMismatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 100, "a")
		expire := func(tx *migrate.MemoryTx) error { return tx.Delete("key1") }
		skewed := before("b scan", func() {
			c.put("key2", "changed meanwhile")
			c.bypass("b", expire)
			time.AfterFunc(100*time.Millisecond, func() { c.bypass("a", expire) })
		})
		require.NoError(t, c.mover(migrate.Config{}, skewed).Run(t.Context(), c.plan("b")))
		delete(c.want, "key1")
		c.requireIntact()
	})
}

func TestCompareKeysCatchesAnUnguardedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 100, "a")
		plan := c.plan("b")
		unguarded := before("b import", func() {
			c.want["key1"] = "unguarded"
			c.bypass("a", func(tx *migrate.MemoryTx) error { return tx.Put("key1", "unguarded") })
		})
		require.ErrorIs(t, c.mover(migrate.Config{CompareKeys: true}, unguarded).Run(t.Context(), plan), migrate.ErrMismatch)
		c.requireAt(plan.From)
	})
}

func TestLagRefusesBeforeAnyFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 10, "a")
		plan, frozen := c.plan("b"), false
		busy := func(call string, next func() error) error {
			frozen = frozen || call == "a frozen"
			if call == "b import" {
				time.Sleep(time.Second)
				for i := range 6 {
					c.put(fmt.Sprint("key", i), time.Now().String())
				}
			}
			return next()
		}
		require.ErrorIs(t, c.mover(migrate.Config{MaxLag: 5}, busy).Run(t.Context(), plan), migrate.ErrLagging)
		require.False(t, frozen)
		c.requireAt(plan.From)
	})
}

// hold starts a write to key1 that commits after d.
func (c *cluster) hold(d time.Duration) <-chan error {
	c.want["key1"] = "slow"
	done := make(chan error, 1)
	go func() {
		done <- c.client.Do(c.t.Context(), "key1", func(tx *migrate.MemoryTx) error {
			time.Sleep(d)
			return tx.Put("key1", "slow")
		})
	}()
	synctest.Wait()
	return done
}

func TestOpenTransaction(t *testing.T) {
	for _, call := range []string{"a tracking", "a frozen"} {
		inBubble(t, call+" waits for a short one", func(t *testing.T) {
			c := newCluster(t, 10, "a")
			var write <-chan error
			plan := c.plan("b")
			require.NoError(t, c.mover(migrate.Config{}, before(call, func() { write = c.hold(time.Second) })).Run(t.Context(), plan))
			require.NoError(t, <-write)
			c.requireAt(plan.To)
		})
		inBubble(t, call+" gives way to a long one", func(t *testing.T) {
			c := newCluster(t, 10, "a")
			var write <-chan error
			plan, start := c.plan("b"), time.Now()
			err := c.mover(migrate.Config{}, before(call, func() { write = c.hold(time.Hour) })).Run(t.Context(), plan)
			require.ErrorIs(t, err, migrate.ErrFreezeTimeout)
			require.Equal(t, 2*time.Second, time.Since(start))
			require.NoError(t, <-write)
			c.requireAt(plan.From)
		})
	}
}

func TestRateLimitsAndTimeLeft(t *testing.T) {
	const rowBytes = 1 + len("{0000}") + 1 + 92
	for name, cfg := range map[string]migrate.Config{
		"rows":  {RowsPerSecond: 100, BytesPerSecond: 1e9},
		"bytes": {RowsPerSecond: 1e9, BytesPerSecond: 100 * float64(rowBytes)},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := newCluster(t, 0, "a")
			for i := range 6400 {
				c.put(fmt.Sprintf("{%04d}", i), strings.Repeat("x", 92))
			}
			var halfway migrate.Progress
			cfg.SlotsPerMove = 4
			cfg.Progress = func(p migrate.Progress) {
				if p.Fraction() == 0.5 {
					halfway = p
				}
			}
			start := time.Now()
			require.NoError(t, c.mover(cfg, nil).Run(t.Context(), c.plan("b")))
			const passes = 3 // to copy, to verify and to purge
			require.InDelta(t, passes*64, time.Since(start).Seconds(), 0.01)
			require.InDelta(t, passes*64, (halfway.Elapsed + halfway.Remaining).Seconds(), passes*6)
		})
	}
}

// dieAt fails the call of that name and every later one.
func dieAt(name string) hook {
	var dead atomic.Bool
	return func(call string, next func() error) error {
		if call == name {
			dead.Store(true)
		}
		if dead.Load() {
			return errBroken
		}
		return next()
	}
}

func TestKeyDeletedAfterAMoverDiedStaysDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 10, "a")
		plan := c.plan("b")
		require.ErrorIs(t, c.mover(migrate.Config{}, dieAt("b scan")).Run(t.Context(), plan), errBroken)
		c.delete("key1")
		require.NoError(t, c.mover(migrate.Config{}, nil).Run(t.Context(), plan))
		c.requireAt(plan.To)
	})
}

func TestDeadTargetDoesNotKeepSlotsFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 10, "a")
		plan := c.plan("b")
		require.Error(t, c.mover(migrate.Config{}, dieAt("swap committed")).Run(t.Context(), plan))
		withoutB := func(call string, next func() error) error {
			if strings.HasPrefix(call, "b ") {
				return errBroken
			}
			return next()
		}
		require.ErrorContains(t, c.mover(migrate.Config{}, withoutB).Recover(t.Context()), `node "b"`)
		c.put("key1", "thawed")

		c.wipe("b") // replaced by an empty server
		require.NoError(t, c.mover(migrate.Config{}, nil).Recover(t.Context()))
		c.requireAt(plan.From)
	})
}

func TestRecoverKeepsTheLastCopy(t *testing.T) {
	for call, nodes := range map[string]struct{ emptied, kept string }{"b serving": {"b", "a"}, "swap committed": {"a", "b"}} {
		inBubble(t, call, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			require.Error(t, c.mover(migrate.Config{}, dieAt(call)).Run(t.Context(), c.plan("b")))
			c.wipe(nodes.emptied)
			require.ErrorIs(t, c.mover(migrate.Config{}, nil).Recover(t.Context()), migrate.ErrUnprepared)
			scope := migrate.Scope{Keyspace: c.layout(), Slots: c.document().Moves[0].Slots}
			require.Len(t, sortedKeys(t.Context(), c.store(nodes.kept), scope), 10)
		})
	}
}

func TestSupervise(t *testing.T) {
	supervise := func(t *testing.T, c *cluster) {
		ended := make(chan error)
		m := c.mover(migrate.Config{}, nil)
		go func() { ended <- m.Supervise(t.Context(), 5*time.Second, func(err error) { t.Error(err) }) }()
		t.Cleanup(func() { require.ErrorIs(t, <-ended, context.Canceled) })
	}
	for call, owner := range map[string]string{"swap committed": "a", "b serving": "b"} {
		inBubble(t, "frees a slot after a death at "+call, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			supervise(t, c)
			require.Error(t, c.mover(migrate.Config{}, dieAt(call)).Run(t.Context(), c.plan("b")))
			start := time.Now()
			c.put("key1", "patient")
			require.Less(t, time.Since(start), 11*time.Second)
			synctest.Wait()
			c.requireIntact()
			require.Equal(t, owner, c.layout().Locate("key1"))
		})
	}
	inBubble(t, "leaves a slow copy alone", func(t *testing.T) {
		c := newCluster(t, 100, "a")
		supervise(t, c)
		require.NoError(t, c.mover(migrate.Config{RowsPerSecond: 1}, nil).Run(t.Context(), c.plan("b")))
	})
	require.ErrorIs(t, emptyCluster(t).mover(migrate.Config{}, nil).Supervise(t.Context(), 0, nil), migrate.ErrInvalid)
}

func TestFrozenSlotIsUnavailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0, "a")
		require.Error(t, c.mover(migrate.Config{}, dieAt("swap committed")).Run(t.Context(), c.plan("a", "b")))
		frozen := c.document().Moves[0].Slots[0]
		staying := 0
		for c.plan("a", "b").To.(*sharding.Slots).Owners(staying)[0] != "a" {
			staying++
		}

		start := time.Now()
		c.put(keyIn(c.layout(), staying), "at once")
		require.Zero(t, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := c.client.Do(ctx, keyIn(c.layout(), frozen), func(*migrate.MemoryTx) error { return errBroken })
		require.ErrorIs(t, err, migrate.ErrUnavailable)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, migrate.ErrFenced)
		require.ErrorContains(t, err, fmt.Sprintf("slot %d is frozen", frozen))

		ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = migrate.Scatter(ctx, c.client, listKeys)
		require.ErrorIs(t, err, migrate.ErrUnavailable)
	})
}
