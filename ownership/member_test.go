//go:build go1.25

package ownership_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

func TestDoRunsOnTheOwnerAndNamesItElsewhere(t *testing.T) {
	inFleet(t, 8, func(t *testing.T, f *fleet) {
		a := f.join("a")
		require.NoError(t, a.try("any"), "a lone member serves as soon as it has joined")
		b := f.join("b", func(c *config) { c.Self.Addr = "b:80" })
		f.settle()

		key := b.ownKey()
		var elsewhere *ownership.NotOwnerError
		require.ErrorAs(t, a.try(key), &elsewhere)
		assert.ErrorIs(t, elsewhere, ownership.ErrNotOwner)
		assert.Equal(t, sharding.Node{ID: "b", Addr: "b:80"}, elsewhere.Owner)

		calls := b.link.calls.Load()
		assert.Same(t, errDown, b.Do(t.Context(), key, func(_ context.Context, g ownership.Grant, _ state) error {
			assert.Equal(t, b.Grants()[0], g)
			return errDown
		}))
		assert.Panics(t, func() {
			_ = b.Do(t.Context(), key, func(context.Context, ownership.Grant, state) error { panic("oops") })
		})
		assert.Equal(t, calls, b.link.calls.Load())

		require.NoError(t, b.Leave(t.Context()), "a call that panicked is over")
		assert.ErrorIs(t, b.try(key), ownership.ErrNotOwner)
		assert.ErrorIs(t, b.Err(), ownership.ErrLeft)
		require.NoError(t, b.Leave(t.Context()))
		require.NoError(t, a.Leave(t.Context()), "the last member has nobody to wait for")
		assert.Equal(t, ownership.Status{Slots: 8, Unowned: 8, Members: []ownership.MemberStatus{}}, f.status())
	})
}

func TestAHandoffWarmsDrainsClosesAndOpensInOrder(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		steps := make(chan string, 10)
		a := f.join("a", func(c *config) {
			c.Close = func(ctx context.Context, _ ownership.Grant, opened state) error {
				assert.Error(t, opened.Err())
				time.Sleep(3 * ttl)
				steps <- "closed"
				return ctx.Err()
			}
		})
		f.settle()
		b := f.join("b", func(c *config) {
			c.Warm = func(_ context.Context, _ ownership.Grant, from sharding.Node) error {
				time.Sleep(3 * ttl)
				assert.NoError(t, a.try("key"), "the owner serves while its heir warms")
				steps <- "warmed from " + from.ID
				return errors.New("which stops nothing")
			}
			c.Open = func(ctx context.Context, g ownership.Grant) (state, error) {
				steps <- "opened"
				return f.open(ctx, g)
			}
		})
		f.settle()
		go func() {
			assert.NoError(t, a.Do(t.Context(), "key", func(_ context.Context, _ ownership.Grant, opened state) error {
				<-opened.Done() // a TTL after the drain began
				var elsewhere *ownership.NotOwnerError
				if assert.ErrorAs(t, a.try("key"), &elsewhere) {
					assert.Equal(t, "b", elsewhere.Owner.ID)
				}
				time.Sleep(3 * ttl)
				steps <- "returned"
				return nil
			}))
		}()
		require.NoError(t, a.Leave(t.Context()))
		require.NoError(t, b.try("key"))
		assert.Equal(t, []string{"warmed from a", "returned", "closed", "opened"}, []string{<-steps, <-steps, <-steps, <-steps})
		assert.NoError(t, a.saw(ownership.EventClosed)[0].Err)
		assert.ErrorContains(t, a.saw(ownership.EventFailed)[0].Err, "slot 0 cannot close")
	})
}

func TestCallbacksAreBoundedAndNoClosedSlotQueues(t *testing.T) {
	inFleet(t, 60, func(t *testing.T, f *fleet) {
		const work = 100 * time.Millisecond
		var closedAt [60]atomic.Int64
		slow := func(c *config) {
			var opening, closing atomic.Int64
			occupy := func(busy *atomic.Int64) {
				assert.LessOrEqual(t, busy.Add(1), int64(3))
				time.Sleep(work)
				busy.Add(-1)
			}
			c.Concurrency = 3
			c.Open = func(ctx context.Context, g ownership.Grant) (state, error) {
				if closed := closedAt[g.Slot].Load(); closed != 0 && t.Context().Err() == nil { // not in the cleanup
					assert.Less(t, time.Since(time.Unix(0, closed)), work/4)
				}
				occupy(&opening)
				return f.open(ctx, g)
			}
			c.Close = func(_ context.Context, g ownership.Grant, _ state) error {
				occupy(&closing)
				closedAt[g.Slot].Store(time.Now().UnixNano())
				return nil
			}
		}
		a := f.join("a", slow)
		time.Sleep(5 * ttl)
		b, c := f.join("b", slow), f.join("c", slow)
		time.Sleep(5 * ttl)
		assert.Equal(t, []int{20, 20, 20}, shares(a, b, c))
	})
}

func TestACrashedMembersSlotsAreTakenOverInTime(t *testing.T) {
	for name, crashed := range map[string][]int{"the planner": {0}, "the youngest": {7}, "most watchers": {0, 1, 2, 3}} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 32, func(t *testing.T, f *fleet) {
				all := f.joinAll(8)
				for _, i := range crashed {
					all[i].link.cut.Store(true)
				}
				time.Sleep(ttl + time.Second/2)
				assert.Equal(t, 32, total(shares(all...)))
				assert.Len(t, f.status().Members, 8-len(crashed))
			})
		})
	}
}

func TestTheYoungStepInWhenAllWatchersCrash(t *testing.T) {
	inFleet(t, 32, func(t *testing.T, f *fleet) {
		all := f.joinAll(12)
		for _, in := range all[:11] {
			in.link.cut.Store(true)
		}
		time.Sleep(4 * ttl)
		assert.Len(t, all[11].Grants(), 32)
		assert.Len(t, all[11].saw(ownership.EventExpired), 11)
	})
}

func TestOthersWatchAtOnceWhenAllWatchersLeave(t *testing.T) {
	for _, slots := range []int{1, 32} {
		inFleet(t, slots, func(t *testing.T, f *fleet) {
			all := f.joinAll(12)
			for _, healthy := range []bool{false, true} { // leaves a lone slot with the youngest
				for _, in := range all[:11] {
					in.SetHealthy(healthy)
				}
				f.settle()
			}
			var leaving sync.WaitGroup
			for _, in := range all[:6] {
				leaving.Go(func() { assert.NoError(t, in.Leave(t.Context())) })
			}
			leaving.Wait()
			all[11].link.cut.Store(true)
			time.Sleep(ttl + time.Second/2)
			assert.Equal(t, slots, total(shares(all...)))
			assert.Len(t, f.status().Members, 5)
		})
	}
}

func total(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

func TestAMemberThatWasCutOffLosesItsCallAndJoinsAfresh(t *testing.T) {
	inFleet(t, 2, func(t *testing.T, f *fleet) {
		all := f.joinAll(2)
		err := all[0].Do(t.Context(), all[0].ownKey(), func(_ context.Context, _ ownership.Grant, opened state) error {
			all[0].link.cut.Store(true)
			<-opened.Done()
			assert.ErrorIs(t, context.Cause(opened), ownership.ErrLost)
			f.settle()
			assert.Equal(t, []int{0, 2}, shares(all...))
			all[0].link.cut.Store(false)
			return errDown
		})
		assert.ErrorIs(t, err, ownership.ErrLost)
		assert.ErrorIs(t, err, errDown)
		f.settle()
		assert.Equal(t, []int{1, 1}, shares(all...))
		assert.Len(t, all[0].saw(ownership.EventJoined), 2)
	})
}

func TestAnOutageSuspendsAllAndExpiresNobody(t *testing.T) {
	for name, resumes := range map[string]bool{"and states are opened again": false, "and states are resumed": true} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 6, func(t *testing.T, f *fleet) {
				all := f.joinAll(3, func(c *config) {
					if resumes {
						c.Resume = func(ctx context.Context, _ ownership.Grant, _ state) error { return ctx.Err() }
					}
				})
				before := all[0].Grants()
				f.moves()
				for _, in := range all {
					in.link.cut.Store(true)
				}
				time.Sleep(ttl / 2)
				assert.Equal(t, []int{2, 2, 2}, shares(all...), "a short outage goes unnoticed")
				time.Sleep(5 * ttl)
				assert.Equal(t, []int{0, 0, 0}, shares(all...))
				for _, in := range all {
					assert.ErrorIs(t, in.try("key"), ownership.ErrNotOwner)
					in.link.cut.Store(false)
					time.Sleep(ttl / 4)
				}
				f.settle()
				assert.Equal(t, []int{2, 2, 2}, shares(all...))
				for _, in := range all {
					assert.Empty(t, in.saw(ownership.EventExpired))
					assert.Len(t, in.saw(ownership.EventResumed), 1)
					assert.Less(t, len(in.saw(ownership.EventFailed)), 30)
				}
				if resumes {
					assert.Zero(t, f.moves())
					assert.Equal(t, before, all[0].Grants())
				} else {
					assert.Greater(t, all[0].Grants()[0].Token, before[0].Token)
				}
			})
		})
	}
}

func TestAnUnhealthyMemberHoldsNothingUntilItRecovers(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		all := f.joinAll(2)
		all[0].SetHealthy(false)
		synctest.Wait()
		assert.Empty(t, all[0].Grants())
		time.Sleep(ttl / 4)
		assert.Equal(t, []int{0, 4}, shares(all...))
		assert.Equal(t, ownership.Unhealthy, f.status().Members[0].State)
		all[0].SetHealthy(true)
		f.settle()
		assert.Equal(t, []int{2, 2}, shares(all...))
	})
}

func TestEviction(t *testing.T) {
	inFleet(t, 6, func(t *testing.T, f *fleet) {
		all := f.joinAll(3)
		assert.ErrorIs(t, ownership.Evict(t.Context(), f.store, "nobody"), sharding.ErrUnknownNode)

		require.NoError(t, ownership.Evict(t.Context(), f.store, "1"))
		time.Sleep(ttl / 2)
		assert.Equal(t, []int{3, 0, 3}, shares(all...))
		assert.ErrorIs(t, all[1].Err(), ownership.ErrEvicted)

		err := all[0].Do(t.Context(), all[0].ownKey(), func(context.Context, ownership.Grant, state) error {
			require.NoError(t, ownership.Evict(t.Context(), f.store, "0"))
			assert.Equal(t, ownership.Evicted, f.status().Members[0].State)
			time.Sleep(ttl + time.Second/2)
			assert.Equal(t, []int{0, 0, 6}, shares(all...), "a planner that hangs in a call is evicted too")
			return nil
		})
		assert.ErrorIs(t, err, ownership.ErrLost)
		f.settle()
		assert.Len(t, f.status().Members, 1)
	})
}

func TestAFailedOpenIsShownAndTriedAgain(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		var mended atomic.Bool
		a := f.join("a", func(c *config) {
			c.Open = func(ctx context.Context, g ownership.Grant) (state, error) {
				if !mended.Load() {
					panic(errDown)
				}
				return f.open(ctx, g)
			}
		})
		err := a.try("key")
		assert.ErrorIs(t, err, ownership.ErrNotOwner)
		assert.ErrorIs(t, err, errDown)
		time.Sleep(10 * ttl)
		assert.Equal(t, 1, f.status().Members[0].Failing)
		assert.Less(t, len(a.saw(ownership.EventOpened)), 20)
		mended.Store(true)
		time.Sleep(2 * ttl)
		assert.NoError(t, a.try("key"))
		assert.Zero(t, f.status().Members[0].Failing)
	})
}

func TestLeaveEnds(t *testing.T) {
	t.Run("with its context, if the heir never warms", func(t *testing.T) {
		inFleet(t, 2, func(t *testing.T, f *fleet) {
			all := f.joinAll(2, func(c *config) {
				c.Warm = func(context.Context, ownership.Grant, sharding.Node) error { time.Sleep(10 * ttl); return nil }
			})
			ctx, cancel := context.WithTimeout(t.Context(), ttl)
			defer cancel()
			assert.ErrorIs(t, all[0].Leave(ctx), context.DeadlineExceeded)
			assert.Empty(t, all[0].Grants())
			time.Sleep(10 * ttl)
			assert.Len(t, all[1].Grants(), 2)
		})
	})
	t.Run("with the lease, if the store is down", func(t *testing.T) {
		inFleet(t, 2, func(t *testing.T, f *fleet) {
			a := f.joinAll(1)[0]
			a.link.cut.Store(true)
			assert.ErrorIs(t, a.Leave(t.Context()), errDown)
		})
	})
	t.Run("when all leave at once", func(t *testing.T) {
		inFleet(t, 64, func(t *testing.T, f *fleet) {
			all, errs := f.joinAll(20), make(chan error)
			for _, in := range all {
				go func() { errs <- in.Leave(t.Context()) }()
			}
			began := time.Now()
			for range all {
				assert.NoError(t, <-errs)
			}
			assert.Less(t, time.Since(began), ttl/2)
			assert.Empty(t, f.status().Members)
		})
	})
}

func TestTokensRiseAfterTheTableIsLostOrRestored(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		a, ctx := f.joinAll(1)[0], t.Context()
		backup, err := f.store.Get(ctx, "table", 0)
		require.NoError(t, err)
		for _, damage := range []func(version uint64) error{
			func(uint64) error { a.SetHealthy(false); f.settle(); a.SetHealthy(true); return nil },
			func(version uint64) error { _, err := f.store.Swap(ctx, "table", version, backup.Data); return err },
			func(version uint64) error { return f.store.Delete(ctx, "table", version) },
		} {
			token := a.Grants()[0].Token
			table, err := f.store.Get(ctx, "table", 0)
			require.NoError(t, err)
			require.NoError(t, damage(table.Version))
			f.settle()
			assert.Greater(t, a.Grants()[0].Token, token)
		}
	})
}

func TestAFollowerKnowsTheOwners(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		var failures atomic.Int64
		way := &link{store: f.store}
		follower, err := ownership.Follow(t.Context(), way, ownership.FollowerConfig{OnError: func(error) { failures.Add(1) }})
		require.NoError(t, err)
		defer follower.Close()
		_, ok := follower.Owner("key")
		assert.False(t, ok)

		key := f.joinAll(2)[1].ownKey()
		way.cut.Store(true)
		f.settle()
		owner, ok := follower.Owner(key)
		assert.True(t, ok)
		assert.Equal(t, "1", owner.ID)
		assert.NotZero(t, failures.Load())
	})
}

func TestEventsAreLogged(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		var text bytes.Buffer
		a := f.join("a", func(c *config) { c.Logger = slog.New(slog.NewTextHandler(&text, nil)) })
		require.NoError(t, ownership.Evict(t.Context(), f.store, "a"))
		<-a.Done()
		assert.Contains(t, text.String(), `level=INFO msg="ownership: joined"`)
		assert.Contains(t, text.String(), `level=WARN msg="ownership: left" error="ownership: evicted"`)
		assert.NotContains(t, text.String(), "opened")
	})
}
