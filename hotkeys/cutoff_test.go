//go:build go1.25

package hotkeys_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/hotkeys"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/topology"
)

// A link is one instance's way to the topology. When it is cut, calls fail and
// the watch goes silent.
type link struct {
	*flaky
	cut atomic.Bool
}

func (l *link) Load(ctx context.Context) (topology.Document, error) {
	if l.cut.Load() {
		return topology.Document{}, errDown
	}
	return l.flaky.Load(ctx)
}

func (l *link) Note(ctx context.Context, name string) ([]byte, uint64, error) {
	if l.cut.Load() {
		return nil, 0, errDown
	}
	return l.flaky.Note(ctx, name)
}

func (l *link) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(yield func(topology.Document, error) bool) {
		for doc, err := range l.flaky.Watch(ctx) {
			for l.cut.Load() && retry.Sleep(ctx, time.Second) == nil {
				continue
			}
			if !yield(doc, err) {
				return
			}
		}
	}
}

// A counter is a split counter, and the instances that use it.
type counter struct {
	*site
	parts  map[string]int
	fleets []*hotkeys.Fleet
	links  []*link
	// onWrongSum fails the test, unless a weakening replaces it.
	onWrongSum func(instance, got, want int)
}

func newCounter(t *testing.T, settles ...time.Duration) *counter {
	c := &counter{site: newSite(t, 0, nil), parts: map[string]int{}}
	c.onWrongSum = func(instance, got, want int) { t.Fatalf("instance %d sums %d of %d", instance, got, want) }
	for _, settle := range settles {
		l, cfg := &link{flaky: c.topo}, hotkeys.Config{Controller: quick, OnError: c.onError}
		cfg.Controller.Settle = settle
		fleet, err := hotkeys.Join(t.Context(), l, cfg)
		require.NoError(t, err)
		t.Cleanup(fleet.Close)
		c.fleets, c.links = append(c.fleets, fleet), append(c.links, l)
	}
	return c
}

// A source is a way to get the table.
type source func(*hotkeys.Fleet) (*sharding.Salts, error)

func checked(f *hotkeys.Fleet) (*sharding.Salts, error)   { return f.CurrentSalts(context.Background()) }
func unchecked(f *hotkeys.Fleet) (*sharding.Salts, error) { return f.Salts(), nil }

// count has the first instance add to a key, while each expects the right sum or an error.
func (c *counter) count(d time.Duration, key string, table source) (refusals int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for range 30 {
			if salts, err := table(c.fleets[0]); err == nil {
				c.fleets[0].Observe(key)
				c.parts[salts.WriteKey(key)]++
				c.parts["all of "+key]++
			}
		}
		for i, fleet := range c.fleets {
			salts, err := table(fleet)
			if err != nil {
				require.ErrorIs(c.t, err, hotkeys.ErrStale)
				require.True(c.t, c.links[i].cut.Load())
				refusals++
				continue
			}
			sum := 0
			for _, stored := range salts.AppendReadKeys(nil, key) {
				sum += c.parts[stored]
			}
			if want := c.parts["all of "+key]; sum != want {
				c.onWrongSum(i, sum, want)
			}
		}
	}
	return refusals
}

func (c *counter) ways(key string) int {
	doc, err := c.topo.Load(c.t.Context())
	require.NoError(c.t, err)
	return doc.Salts.Ways(key)
}

func TestAnInstanceThatIsCutOffSaysSoAndHoldsNoSplitUp(t *testing.T) {
	for _, settle := range []time.Duration{quick.Settle, 8 * quick.Settle} {
		synctest.Test(t, func(t *testing.T) {
			c := newCounter(t, quick.Settle, settle)
			c.links[1].cut.Store(true)
			assert.Positive(t, c.count(time.Minute, "likes", checked))
			assert.Equal(t, 3, c.ways("likes"))
			c.links[1].cut.Store(false)
			assert.Zero(t, c.count(time.Minute, "likes", checked))
		})
	}
}

func TestASplitWaitsForAnInstanceThatCannotSaySo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t, quick.Settle, quick.Settle, quick.Settle)
		c.links[1].cut.Store(true) // before it has first asked for the table
		c.count(5*time.Minute, "likes", unchecked)
		assert.Zero(t, c.ways("likes"))
		c.links[1].cut.Store(false)
		c.count(30*time.Second, "likes", unchecked)
		assert.Equal(t, 3, c.ways("likes"))

		c.fleets[2].Close()
		c.fleets = c.fleets[:2]
		c.count(30*time.Second, "views", unchecked)
		assert.Equal(t, 3, c.ways("views"), "one that has closed is not waited for")

		c.links[1].cut.Store(true) // for good
		c.fleets = c.fleets[:1]
		c.count(time.Minute, "shares", unchecked)
		assert.Zero(t, c.ways("shares"))
		require.NoError(t, hotkeys.Forget(t.Context(), c.topo))
		c.count(10*time.Second, "shares", unchecked)
		assert.Equal(t, 3, c.ways("shares"))
		c.mu.Lock()
		defer c.mu.Unlock()
		assert.ErrorContains(t, errors.Join(c.errs...), "waiting for 1 instances")
	})
}

func TestNoSumIsShortWhileLinksComeAndGo(t *testing.T) {
	random := seeded.Rand(t)
	for _, table := range []source{checked, unchecked} {
		synctest.Test(t, func(t *testing.T) {
			c, split := newCounter(t, slices.Repeat([]time.Duration{quick.Settle}, 4)...), 0
			for round := range 120 {
				for _, l := range c.links {
					l.cut.Store(random.IntN(6) == 0)
				}
				key := string(rune('a' + round/6))
				c.count(time.Duration(random.Int64N(int64(4*quick.Settle))), key, table)
				split += c.ways(key)
			}
			assert.Positive(t, split)
		})
	}
}

func TestASumIsShortWithoutEachRule(t *testing.T) {
	for name, weaken := range map[string]func(*counter) source{
		"a stale table is used": func(c *counter) source {
			old, err := checked(c.fleets[1])
			require.NoError(c.t, err)
			return func(f *hotkeys.Fleet) (*sharding.Salts, error) {
				salts, _ := checked(f)
				return cmp.Or(salts, old), nil
			}
		},
		"a split does not wait for a user of Salts": func(c *counter) source {
			return func(f *hotkeys.Fleet) (*sharding.Salts, error) {
				if f == c.fleets[1] {
					require.NoError(c.t, hotkeys.Forget(c.t.Context(), c.topo))
				}
				return unchecked(f)
			}
		},
		"a split waits only for the leader's Settle": func(c *counter) source {
			data, version, err := c.topo.Note(c.t.Context(), "hotkeyreaders")
			require.NoError(c.t, err)
			note := strings.Replace(string(data), fmt.Sprint(int64(8*quick.Settle)), fmt.Sprint(int64(quick.Settle)), 1)
			require.NoError(c.t, c.topo.SwapNote(c.t.Context(), "hotkeyreaders", version, []byte(note)))
			return checked
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, short := newCounter(t, quick.Settle, 8*quick.Settle), false
			c.onWrongSum = func(_, got, want int) { short = short || got < want }
			c.links[1].cut.Store(true)
			c.count(90*time.Second, "likes", weaken(c))
			assert.True(t, short, name)
		})
	}
}

func TestInstancesThatNeverClosedLeaveABoundedNote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounter(t)
		note := `{"format": 1, "readers": [{"id": "first", "loaded": 1, "settle": 5000000000, "unchecked": true}`
		for i := range 999 {
			note += fmt.Sprintf(`, {"id": "%d", "loaded": 9, "settle": 5000000000}`, i)
		}
		require.NoError(t, c.topo.SwapNote(t.Context(), "hotkeyreaders", 0, []byte(note+"]}")))
		fleet, err := hotkeys.Join(t.Context(), c.topo, hotkeys.Config{Controller: quick})
		require.NoError(t, err)
		defer fleet.Close()
		data, _, err := c.topo.Note(t.Context(), "hotkeyreaders")
		require.NoError(t, err)
		assert.Equal(t, 1000, strings.Count(string(data), `"id"`))
		assert.Contains(t, string(data), `{"id":"(earlier instances)","loaded":1,"settle":5000000000,"unchecked":true}`)
	})
}
