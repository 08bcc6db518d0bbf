//go:build go1.25

package hotkeys_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/hotkeys"
	"github.com/sharding/sharding/topology"
)

var quick = sharding.SaltControllerConfig{SplitRate: 100, Settle: 5 * time.Second, CoolDown: 20 * time.Second}

// A site is a topology, three nodes with expiring values, and some instances.
type site struct {
	t         *testing.T
	topo      *flaky
	layout    sharding.Rebalancer
	instances []hotkeys.Copies[string]

	mu     sync.Mutex
	values map[string]entry
	load   map[string]int
	down   string // a node
	errs   []error
}

type entry struct {
	value   string
	expires time.Time
}

// flaky is a store whose notes can be out of reach.
type flaky struct {
	*topology.Memory
	down  atomic.Bool
	swaps atomic.Int64
}

var errDown = errors.New("down")

func (f *flaky) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	if f.swaps.Add(1); f.down.Load() {
		return errDown
	}
	return f.Memory.SwapNote(ctx, name, version, data)
}

func newSite(t *testing.T, instances int, retire func(string) bool) *site {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"))
	require.NoError(t, err)
	s := &site{t: t, topo: &flaky{Memory: topology.NewMemory()}, layout: layout, values: map[string]entry{"ada": {value: "old"}}, load: map[string]int{}}
	require.NoError(t, s.topo.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout}))
	for range instances {
		fleet, err := hotkeys.Join(t.Context(), s.topo, hotkeys.Config{Controller: quick, Retire: retire, OnError: s.onError})
		require.NoError(t, err)
		t.Cleanup(fleet.Close)
		s.instances = append(s.instances, hotkeys.Copies[string]{Fleet: fleet, Get: s.get, Put: s.put})
	}
	return s
}

func (s *site) onError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.errs = append(s.errs, err)
}

func (s *site) get(_ context.Context, stored string) (string, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.load[s.layout.Locate(stored)]++; s.layout.Locate(stored) == s.down {
		return "", false, errDown
	}
	e, ok := s.values[stored]
	return e.value, ok && (e.expires.IsZero() || time.Now().Before(e.expires)), nil
}

func (s *site) put(_ context.Context, stored, value string, ttl time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[stored] = entry{value, time.Now().Add(ttl)}
	return nil
}

// serve has each instance read a key so many times a second, and returns the last value read.
func (s *site) serve(d time.Duration, key string, rate int) (value string) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second / time.Duration(rate)) {
		for _, copies := range s.instances {
			var err error
			value, _, err = copies.Read(s.t.Context(), key)
			require.NoError(s.t, err)
		}
	}
	return value
}

func (s *site) salts() *sharding.Salts {
	synctest.Wait()
	return s.instances[0].Fleet.Salts()
}

func TestKeyThatIsHotOnlyInSumIsSpreadCooledAndRetired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 5, func(key string) bool { return key == "ada" })
		s.serve(30*time.Second, "ada", 60)
		require.Equal(t, 3, s.salts().Ways("ada"))

		clear(s.load)
		assert.Equal(t, "old", s.serve(30*time.Second, "ada", 60))
		for node, reads := range s.load {
			assert.InEpsilon(t, 3000, reads, 0.1, node)
		}

		s.serve(time.Minute, "ada", 1)
		assert.Empty(t, slices.Collect(s.salts().Keys()))
		assert.Empty(t, s.errs)
	})
}

func TestCooledKeyStaysUnlessItMayBeRetired(t *testing.T) {
	for _, retire := range []func(string) bool{nil, func(string) bool { return false }} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, 1, retire)
			s.serve(30*time.Second, "ada", 300)
			time.Sleep(time.Hour)
			assert.Equal(t, []string{"ada"}, slices.Collect(s.salts().Cooled()))
		})
	}
}

func TestAnotherInstanceTakesOverAndForgetsTheDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 3, nil)
		s.serve(30*time.Second, "ada", 100)
		for s.instances[0].Fleet.Close(); len(s.instances) > 1; s.instances[0].Fleet.Close() {
			s.instances = s.instances[1:]
			s.values[fmt.Sprint(len(s.instances))] = entry{value: "v"}
			s.serve(90*time.Second, fmt.Sprint(len(s.instances)), 200)
			assert.Positive(t, s.salts().Ways(fmt.Sprint(len(s.instances))))
			assert.Zero(t, s.salts().Ways("ada"))
		}
	})
}

func TestQuietInstancesWriteNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 20, nil)
		s.topo.swaps.Store(0)
		time.Sleep(100 * time.Second)
		assert.InDelta(t, 40, s.topo.swaps.Load(), 10, "the leader's beats")
	})
}

func TestFleetGoesOnAfterItsTableIsEmptiedByHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, nil)
		s.serve(30*time.Second, "ada", 300)
		_, err := topology.Update(t.Context(), s.topo, func(doc topology.Document) (topology.Document, error) {
			doc.Salts = sharding.NewSalts()
			return doc, nil
		})
		require.NoError(t, err)
		s.serve(30*time.Second, "ada", 300)
		assert.Equal(t, 3, s.salts().Ways("ada"))
	})
}

func TestFleetOutlastsItsStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 2, nil)
		s.topo.down.Store(true)
		assert.Equal(t, "old", s.serve(30*time.Second, "ada", 100))
		s.topo.down.Store(false)
		s.serve(30*time.Second, "ada", 100)
		assert.Positive(t, s.salts().Ways("ada"))
		assert.ErrorIs(t, errors.Join(s.errs...), errDown)
	})
}

func TestCopyIsNeverOlderThanMaxAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newSite(t, 1, nil), t.Context()
		s.serve(30*time.Second, "ada", 300)
		requireAll := func(want string) {
			for range 50 {
				value, _, err := s.instances[0].Read(ctx, "ada")
				require.NoError(t, err)
				require.Equal(t, want, value)
			}
		}
		s.values["ada"] = entry{value: "new"}
		time.Sleep(time.Second)
		requireAll("new")

		// A reader stalls between reading the value and filling a copy.
		time.Sleep(time.Second)
		slow := s.instances[0]
		slow.Get = func(ctx context.Context, stored string) (string, bool, error) {
			value, found, err := s.get(ctx, stored)
			if stored == "ada" {
				s.values["ada"] = entry{value: "newer"}
				time.Sleep(900 * time.Millisecond)
			}
			return value, found, err
		}
		_, _, err := slow.Read(ctx, "ada")
		require.NoError(t, err)
		time.Sleep(100 * time.Millisecond)
		requireAll("newer")

		s.down = slices.DeleteFunc([]string{"a", "b"}, func(id string) bool { return id == s.layout.Locate("ada") })[0]
		requireAll("newer")
		assert.ErrorIs(t, errors.Join(s.errs...), errDown)
	})
}

func TestKeyWithNoValueIsNotSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, nil)
		s.serve(30*time.Second, "nobody", 300)
		assert.Empty(t, slices.Collect(s.salts().Keys()))
	})
}

func TestBadInputIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newSite(t, 1, nil), t.Context()
		_, err := hotkeys.Join(ctx, struct{ topology.Store }{s.topo}, hotkeys.Config{})
		assert.ErrorIs(t, err, hotkeys.ErrInvalid)
		_, err = hotkeys.Join(ctx, s.topo, hotkeys.Config{Controller: sharding.SaltControllerConfig{MaxWays: 1}})
		assert.ErrorIs(t, err, sharding.ErrInvalidOption)
		_, err = hotkeys.Join(ctx, topology.NewMemory(), hotkeys.Config{})
		assert.ErrorIs(t, err, topology.ErrNotFound)
		_, _, err = hotkeys.Copies[string]{}.Read(ctx, "ada")
		assert.ErrorIs(t, err, hotkeys.ErrInvalid)
		_, _, err = s.instances[0].Read(ctx, "ada~salt-1")
		assert.ErrorIs(t, err, sharding.ErrReservedKey)

		require.NoError(t, s.topo.SwapNote(ctx, "hotkeys", 0, []byte(`{"format": 2}`)))
		time.Sleep(5 * time.Second)
		s.instances[0].Fleet.Close()
		assert.ErrorContains(t, errors.Join(s.errs...), "later release")
	})
}

func TestSavedReportsAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1, nil)
		require.NoError(t, s.topo.SwapNote(t.Context(), "hotkeys", 0, []byte(`{"format": 1, "leader": "gone", "members": {
			"other": {"beat": 7, "report": {"format": 1, "rate": 900, "keys": [{"key": "ada", "share": 0.5, "rate": 450}]}}}}`)))
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"ada"}, slices.Collect(s.salts().Keys()))
	})
}
