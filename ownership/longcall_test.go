//go:build go1.25

package ownership_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// keepDoing runs one call after another on whichever instance has the key, until the test ends.
func keepDoing(t *testing.T, key string, fn func(*instance, ownership.Grant), instances ...*instance) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			in := instances[i%len(instances)]
			for in.Do(t.Context(), key, func(_ context.Context, g ownership.Grant, _ state) error { fn(in, g); return nil }) == nil {
				continue // with no pause, as a loop of jobs would
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
}

// longestGap returns a function that says for how long at most a key has gone unserved.
func longestGap(t *testing.T, key string, instances ...*instance) func() time.Duration {
	var longest atomic.Int64
	served := time.Now()
	keepDoing(t, key, func(*instance, ownership.Grant) {
		longest.Store(max(longest.Load(), int64(time.Since(served))))
		time.Sleep(20 * time.Millisecond)
		served = time.Now()
	}, instances...)
	return func() time.Duration { return time.Duration(longest.Load()) }
}

// standby joins an instance that takes no slots until it is set healthy.
func (f *fleet) standby(id string) *instance {
	in := f.join(id)
	in.SetHealthy(false)
	f.settle()
	return in
}

func TestThirtySecondJobsStarveNobodyWhenAMemberJoins(t *testing.T) {
	inFleet(t, 8, func(t *testing.T, f *fleet) {
		a, b := f.joinAll(1)[0], f.standby("b")
		var gaps []func() time.Duration
		for slot := range 8 {
			keepDoing(t, keyIn(slot, 8), func(*instance, ownership.Grant) { time.Sleep(30 * time.Second) }, a, b)
			gaps = append(gaps, longestGap(t, keyIn(slot, 8), a, b))
		}
		b.SetHealthy(true)
		time.Sleep(29 * time.Second)
		assert.Equal(t, []int{8, 0}, shares(a, b))
		time.Sleep(2 * time.Second)
		assert.Equal(t, []int{4, 4}, shares(a, b), "though each job is followed by another at once")
		for _, gap := range gaps {
			assert.Less(t, gap(), 250*time.Millisecond)
		}
	})
}

func TestLeaveTellsAllJobsTogether(t *testing.T) {
	inFleet(t, 256, func(t *testing.T, f *fleet) {
		all := f.joinAll(2)
		var jobs sync.WaitGroup
		for _, g := range all[0].Grants() {
			jobs.Go(func() {
				assert.NoError(t, all[0].Do(t.Context(), keyIn(g.Slot, 256), func(ctx context.Context, g ownership.Grant, opened state) error {
					job, cancel := all[0].UntilMove(ctx, g)
					defer cancel()
					<-job.Done()
					assert.ErrorIs(t, context.Cause(job), ownership.ErrMoving)
					time.Sleep(time.Second)
					assert.NoError(t, all[0].try(keyIn(g.Slot, 256)))
					return opened.Err()
				}))
			})
		}
		f.settle()
		began := time.Now()
		require.NoError(t, all[0].Leave(t.Context()))
		assert.Less(t, time.Since(began), 1500*time.Millisecond)
		jobs.Wait()
	})
}

func TestAJobsGraceEnds(t *testing.T) {
	for name, c := range map[string]struct{ grace, timeout, want time.Duration }{
		"by default":              {0, time.Hour, 30 * time.Second},
		"as it was set":           {5 * time.Second, time.Hour, 5 * time.Second},
		"in time for Leave's end": {0, 8 * time.Second, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 1, func(t *testing.T, f *fleet) {
				all := f.joinAll(2, func(cfg *config) { cfg.Grace = c.grace })
				keepDoing(t, "key", func(in *instance, _ ownership.Grant) {
					_ = in.Do(t.Context(), "key", func(_ context.Context, _ ownership.Grant, opened state) error {
						<-opened.Done()
						return nil
					})
				}, all[0])
				f.settle()
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				began := time.Now()
				require.NoError(t, all[0].Leave(ctx))
				assert.InDelta(t, c.want, time.Since(began), float64(time.Second))
				assert.NoError(t, all[0].saw(ownership.EventClosed)[0].Err)
			})
		})
	}
}

func TestCallsThatAlwaysOverlapAreDrained(t *testing.T) {
	for name, call := range map[string]func(*instance, ownership.Grant){
		"slow ones": func(*instance, ownership.Grant) { time.Sleep(600 * time.Millisecond) },
		"nested ones": func(in *instance, g ownership.Grant) {
			time.Sleep(40 * time.Millisecond)
			_ = in.try(keyIn(g.Slot, 2))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.joinAll(1)[0], f.standby("b")
				for i := range 40 {
					keepDoing(t, keyIn(i%2, 2), call, a)
					time.Sleep(17 * time.Millisecond)
				}
				b.SetHealthy(true)
				time.Sleep(2 * ttl)
				assert.Equal(t, []int{1, 1}, shares(a, b))
			})
		})
	}
}

func TestAMoveIsCalledOffWhenTheNextOwnerLeaves(t *testing.T) {
	inFleet(t, 2, func(t *testing.T, f *fleet) {
		a := f.joinAll(1)[0]
		for slot := range 2 {
			keepDoing(t, keyIn(slot, 2), func(*instance, ownership.Grant) { time.Sleep(10 * ttl) }, a)
		}
		b := f.join("b")
		time.Sleep(4 * ttl)
		require.Equal(t, 1, f.status().Moving)
		began := time.Now()
		require.NoError(t, b.Leave(t.Context()))
		assert.Less(t, time.Since(began), ttl/2, "it does not wait for another's job")
		f.moves()
		time.Sleep(20 * ttl)
		assert.Zero(t, f.moves())
		for _, g := range a.Grants() {
			ctx, cancel := a.UntilMove(t.Context(), g)
			assert.NoError(t, ctx.Err())
			cancel()
		}
	})
}

func TestUntilMoveEndsWithALostGrant(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		a := f.joinAll(1)[0]
		g := a.Grants()[0]
		for _, g := range []ownership.Grant{g, {Slot: -1}, {Slot: 1}, {Token: g.Token - 1}} {
			ctx, cancel := a.UntilMove(t.Context(), g)
			a.link.cut.Store(true)
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), ownership.ErrLost)
			cancel()
		}
	})
}

// keepAsking sends one request after another to an instance, for as long as it has the slot.
func keepAsking(t *testing.T, in *instance, slot int, serve func(http.ResponseWriter, *http.Request)) {
	key := keyIn(slot, in.fleet.slots)
	handler := in.Handler(ownership.HandlerConfig{Key: func(*http.Request) string { return key }},
		func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, _ state) { serve(w, r) })
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ask := func() (status int) {
		reply := httptest.NewRecorder()
		defer func() {
			if cause := recover(); cause != nil {
				assert.Equal(t, http.ErrAbortHandler, cause)
			}
			status = reply.Code
		}()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		return status
	}
	running.Go(func() {
		for ask() == http.StatusOK && t.Context().Err() == nil {
			continue
		}
	})
}

func TestAHandoffEndsStreamsAndNoOtherRequest(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		all := f.joinAll(2)
		var ended atomic.Int64
		for _, c := range []struct {
			header, value string
			flushes       bool
			length        time.Duration
		}{
			{"Content-Type", "text/event-stream; charset=utf-8", true, time.Hour},
			{"Content-Type", "application/x-ndjson", true, time.Hour},
			{"Content-Type", "text/html", true, 10 * time.Millisecond},
			{"Content-Length", "5", true, 300 * time.Millisecond},
			{"Content-Type", "text/html", false, 300 * time.Millisecond},
		} {
			keepAsking(t, all[0], 0, func(w http.ResponseWriter, r *http.Request) {
				if w.Header().Set(c.header, c.value); c.flushes {
					w.(http.Flusher).Flush()
				}
				select {
				case <-time.After(c.length):
				case <-r.Context().Done():
					assert.Equal(t, time.Hour, c.length, "%+v was cancelled", c)
					assert.ErrorIs(t, context.Cause(r.Context()), ownership.ErrMoving)
					ended.Add(1)
					time.Sleep(time.Millisecond)
				}
			})
			time.Sleep(110 * time.Millisecond)
		}
		began := time.Now()
		require.NoError(t, all[0].Leave(t.Context()))
		assert.Less(t, time.Since(began), ttl)
		assert.GreaterOrEqual(t, ended.Load(), int64(2))
	})
}

func TestARebalanceConvergesUnderLongPolls(t *testing.T) {
	inFleet(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.joinAll(1)[0], f.standby("b")
		gaps := []func() time.Duration{longestGap(t, keyIn(0, 2), a, b), longestGap(t, keyIn(1, 2), a, b)}
		for i := range 20 {
			keepAsking(t, a, i%2, func(_ http.ResponseWriter, r *http.Request) {
				select {
				case <-time.After(10 * ttl):
				case <-r.Context().Done():
				}
			})
			time.Sleep(ttl / 2)
		}
		b.SetHealthy(true)
		time.Sleep(5 * ttl)
		assert.Equal(t, []int{1, 1}, shares(a, b))
		assert.Less(t, max(gaps[0](), gaps[1]()), 250*time.Millisecond)
	})
}
