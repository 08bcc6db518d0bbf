package sharding_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// saltRig is a controller with the default config, and the store it saves to.
type saltRig struct {
	hotClock
	t          *testing.T
	layout     sharding.Partitioner
	controller *sharding.SaltController
	salts      *sharding.Salts
	stored     []byte
	saveErr    error
	saveTakes  time.Duration
}

func newSaltRig(t *testing.T, nodes int) *saltRig {
	r := &saltRig{t: t, layout: hashModOf(nodes), stored: must(json.Marshal(sharding.NewSalts()))}
	r.restart()
	return r
}

func (r *saltRig) restart() {
	r.salts = must(loadSalts(r.stored))
	r.controller = must(sharding.NewSaltController(sharding.SaltControllerConfig{Now: r.Now}, r.save))
}

func (r *saltRig) save(_ context.Context, from, to *sharding.Salts) error {
	require.Equal(r.t, r.stored, must(json.Marshal(from)))
	r.elapsed += r.saveTakes
	if r.saveErr == nil {
		r.stored = must(json.Marshal(to))
	}
	return r.saveErr
}

func (r *saltRig) step(keys ...sharding.HotKey) (err error) {
	r.salts, err = r.controller.Step(r.t.Context(), r.salts, r.layout, sharding.HotReport{Keys: keys})
	require.Equal(r.t, r.stored, must(json.Marshal(r.salts)), "only a saved table may be used")
	r.elapsed += time.Second
	return err
}

// run steps once a second, with the key "k" at a steady rate.
func (r *saltRig) run(seconds int, rate float64) {
	for range seconds {
		require.NoError(r.t, r.step(sharding.HotKey{Key: "k", Rate: rate}))
	}
}

func TestSaltControllerWidensReadsAheadOfWrites(t *testing.T) {
	r := newSaltRig(t, 8)
	r.run(60, 999)
	assert.Zero(t, r.salts.Version())

	r.saveTakes = time.Minute // which must not count towards Settle
	r.run(30, 2000)
	assert.Len(t, r.salts.AppendReadKeys(nil, "k"), 5)
	assert.Zero(t, r.salts.Ways("k"))
	r.run(1, 2000)
	assert.Equal(t, 4, r.salts.Ways("k"))
}

func TestSaltControllerWaitsUntilTheTableIsLoaded(t *testing.T) {
	r, loaded := newSaltRig(t, 8), uint64(0)
	r.controller = must(sharding.NewSaltController(sharding.SaltControllerConfig{Now: r.Now, Loaded: func(v uint64) bool { return v <= loaded }}, r.save))
	r.run(100, 2000)
	assert.Zero(t, r.salts.Ways("k"))
	loaded = r.salts.Version()
	r.run(1, 2000)
	assert.Equal(t, 4, r.salts.Ways("k"))
	assert.Regexp(t, `^k~salt-\d{10}$`, r.salts.WriteKey("k"), "a salt that no key stored without the table would have")
}

func TestSaltControllerDoesNotFlap(t *testing.T) {
	r := newSaltRig(t, 8)
	for range 60 {
		r.run(10, 0)
		r.run(10, 2000)
	}
	r.run(600, 500) // below SplitRate, but not quiet
	r.run(300, 0)
	assert.Equal(t, uint64(2), r.salts.Version(), "one Prepare and one Split")
	r.run(1, 0)
	assert.Zero(t, r.salts.Ways("k"))
	r.run(600, 0)
	assert.Equal(t, uint64(3), r.salts.Version())
	assert.Len(t, r.salts.AppendReadKeys(nil, "k"), 5, "only the application retires")

	r.run(31, 2000)
	assert.Equal(t, 4, r.salts.Ways("k"))
	assert.Len(t, r.salts.AppendReadKeys(nil, "k"), 5, "the same salts serve again")
}

func TestSaltControllerGrowsWithTheRateUpToItsCaps(t *testing.T) {
	for nodes, most := range map[int]int{10: 10, 100: 64} {
		r := newSaltRig(t, nodes)
		for _, c := range []struct {
			rate float64
			ways int
		}{{1000, 2}, {1999, 2}, {2500, 5}, {1000, 5}, {math.MaxFloat64, most}} {
			r.run(40, c.rate)
			assert.Equal(t, c.ways, r.salts.Ways("k"), "at %v a second", c.rate)
		}
	}
}

func TestSaltControllerSpreadsAgainAfterARebalance(t *testing.T) {
	r := newSaltRig(t, 8)
	r.run(40, 4000)
	r.layout = must(sharding.NewJump(numbered(8)))
	require.Less(t, len(saltLoads(r.salts, "k", r.layout)), 8)
	r.run(40, 4000)
	assert.Len(t, saltLoads(r.salts, "k", r.layout), 8)

	r.layout = funcLayout{numbered(8), hashModOf(3).Locate}
	r.run(80, 4000)
	version := r.salts.Version()
	r.run(80, 4000)
	assert.Equal(t, version, r.salts.Version(), "it stops when the layout allows no better")
}

func TestSaltControllerUsesNothingUnsaved(t *testing.T) {
	r := newSaltRig(t, 8)
	r.saveErr = errors.New("disk full")
	for range 60 {
		require.ErrorIs(t, r.step(sharding.HotKey{Key: "k", Rate: 2000}), r.saveErr)
	}
	r.saveErr = nil
	r.run(30, 2000)
	assert.Zero(t, r.salts.Ways("k"), "Settle runs from the save that worked")
}

func TestSaltControllerResumesAfterARestart(t *testing.T) {
	r := newSaltRig(t, 8)
	r.run(20, 2000)
	r.restart()
	r.run(30, 2000)
	assert.Zero(t, r.salts.Ways("k"))
	r.run(200, 0)
	r.restart()
	r.run(300, 0)
	assert.Equal(t, 4, r.salts.Ways("k"))
	r.run(1, 0)
	assert.Zero(t, r.salts.Ways("k"))
}

func TestSaltControllerGoesOnPastAKeyItCannotSplit(t *testing.T) {
	r := newSaltRig(t, 8)
	err := r.step(sharding.HotKey{Key: "bad~salt-1", Rate: 9000}, sharding.HotKey{Key: "k", Rate: 1000})
	require.ErrorIs(t, err, sharding.ErrReservedKey)
	assert.Len(t, r.salts.AppendReadKeys(nil, "k"), 3)
}

func TestNewSaltControllerRefuses(t *testing.T) {
	for want, cfg := range map[string]sharding.SaltControllerConfig{
		"SplitRate is NaN": {SplitRate: math.NaN()},
		"CoolRate is 1001": {CoolRate: 1001},
		"CoolDown is -1s":  {CoolDown: -time.Second},
		"Settle is -1s":    {Settle: -time.Second},
		"MaxWays is 1":     {MaxWays: 1},
	} {
		_, err := sharding.NewSaltController(cfg, new(saltRig).save)
		require.ErrorIs(t, err, sharding.ErrInvalidOption)
		assert.ErrorContains(t, err, want)
	}
	_, err := sharding.NewSaltController(sharding.SaltControllerConfig{}, nil)
	assert.ErrorContains(t, err, "save is nil")
}

func TestSaltControllerRefusesAStepWithoutATableOrALayout(t *testing.T) {
	r := newSaltRig(t, 8)
	_, err := r.controller.Step(t.Context(), nil, r.layout, sharding.HotReport{})
	requireRefusal(t, err, sharding.ErrInvalidOption, "salts")
	r.layout = nil
	requireRefusal(t, r.step(sharding.HotKey{Key: "k", Rate: 2000}), sharding.ErrNoNodes, "layout")
}

func TestSaltControllerSendsAKeyHomeOnceItIsPinned(t *testing.T) {
	r := newSaltRig(t, 8)
	r.run(40, 2000)
	r.layout = must(sharding.NewPinned(r.layout.(sharding.Rebalancer)).Dedicate("k", sharding.Node{ID: "own"}))
	requireRefusal(t, r.step(), sharding.ErrPinned, "fold and retire")
	requireRefusal(t, r.step(sharding.HotKey{Key: "k", Rate: 2000}), sharding.ErrPinned, `"own"`)
	assert.Equal(t, "own", r.layout.Locate(r.salts.WriteKey("k")))
	assert.Len(t, r.salts.AppendReadKeys(nil, "k"), 5, "what was written stays readable")
	assert.NoError(t, r.step())
}

func TestSaltControllerCostsKeysPlusNodes(t *testing.T) {
	var hot []sharding.HotKey
	for _, key := range testKeys(700) {
		hot = append(hot, sharding.HotKey{Key: key, Rate: 2000})
	}
	r := newSaltRig(t, 10000)
	assert.Less(t, bytesAllocated(func() { require.NoError(t, r.step(hot...)) }), uint64(8<<20))
	assert.EqualValues(t, 700, r.salts.Version())
}
