package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

var errBroken = errors.New("broken")

func TestGrowAndShrink(t *testing.T) {
	c := newCluster(t, 2000, "a", "b", "c", "d")
	var last migrate.Progress
	m := c.mover(migrate.Config{Concurrency: 3, SlotsPerMove: 2, Progress: func(p migrate.Progress) { last = p }}, nil)

	for _, ids := range [][]string{{"a", "b", "c", "d", "e", "f"}, {"b", "c", "e", "f"}} {
		plan, moving := c.plan(ids...), 0
		for key := range c.want {
			if plan.From.Locate(key) != plan.To.Locate(key) {
				moving++
			}
		}
		require.NoError(t, m.Run(t.Context(), plan))
		c.requireAt(plan.To)
		require.Equal(t, plan.To.Fingerprint(), c.layout().Fingerprint())
		require.ElementsMatch(t, sharding.Nodes(ids...), c.layout().Nodes())
		require.EqualValues(t, moving, last.Rows)
		require.Greater(t, last.Bytes, last.Rows)
		require.InDelta(t, plan.Fraction()*testSlots, last.Slots, 0.01)
		require.Equal(t, 1.0, last.Fraction())
		require.Zero(t, last.Remaining)

		version := c.document().Version
		require.NoError(t, m.Run(t.Context(), plan))
		require.Equal(t, version, c.document().Version, "a finished plan changes nothing")
	}
}

func TestStepsOfAMove(t *testing.T) {
	c := newCluster(t, 10, "a")
	var calls []string
	var mu sync.Mutex
	record := func(call string, next func() error) error {
		mu.Lock()
		calls = append(calls, call)
		mu.Unlock()
		if call == "a frozen" {
			c.put("key1", "late")
		}
		return next()
	}
	require.NoError(t, c.mover(migrate.Config{}, record).Run(t.Context(), c.plan("b")))
	require.Equal(t, []string{
		"swap", "swap copying", "b importing", "a tracking",
		"a scan", "b import", "b scan",
		"a frozen", "a lookup", "b import", "a unmark", "b lookup", "b frozen", // and no scan
		"swap committed", "b serving", "a gone", "a purge", "swap", "swap",
	}, calls)
	c.requireIntact()
}

func TestConcurrencyIsBounded(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	var arrivals sync.WaitGroup // the first three moves wait for each other
	arrivals.Add(3)
	var mu sync.Mutex
	most, started := 0, 0
	watch := func(call string, next func() error) error {
		if strings.HasSuffix(call, "importing") {
			mu.Lock()
			most = max(most, len(c.document().Moves))
			if started++; started <= 3 {
				arrivals.Done()
			}
			mu.Unlock()
			arrivals.Wait()
		}
		return next()
	}
	require.NoError(t, c.mover(migrate.Config{Concurrency: 3, SlotsPerMove: 4}, watch).Run(t.Context(), c.plan("c", "d")))
	require.Equal(t, 3, most)
	require.GreaterOrEqual(t, started, testSlots/4)
}

func TestKeyDeletedAfterItWasReadStaysDeleted(t *testing.T) {
	c := newCluster(t, 10, "a")
	require.NoError(t, c.mover(migrate.Config{}, before("b import", func() { c.delete("key1") })).Run(t.Context(), c.plan("b")))
	c.requireIntact()
}

func TestKeyWrittenWhileItsMarkIsCleared(t *testing.T) {
	c := newCluster(t, 10, "a")
	first := before("b import", func() { c.put("key1", "second") })
	second := before("a unmark", func() { c.put("key1", "third") })
	both := func(call string, next func() error) error {
		return first(call, func() error { return second(call, next) })
	}
	require.NoError(t, c.mover(migrate.Config{}, both).Run(t.Context(), c.plan("b")))
	require.Equal(t, "third", c.want["key1"])
	c.requireIntact()
}

func TestLostReplies(t *testing.T) {
	for _, call := range []string{"swap", "swap copying", "b importing", "a tracking", "b import", "a frozen", "swap committed", "b serving", "a purge"} {
		t.Run(call, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			plan, lost := c.plan("b"), false
			lose := once(call, func(next func() error) error {
				lost = true
				return errors.Join(next(), errBroken)
			})
			require.NoError(t, c.mover(migrate.Config{}, lose).Run(t.Context(), plan))
			require.True(t, lost)
			c.requireAt(plan.To)
		})
	}
}

// Two movers that propose the same move get the same epoch. If the loser's reply
// is lost, it must not take the winner's move for its own and copy alongside it.
func TestMoveFoundAfterALostReplyIsNotAdopted(t *testing.T) {
	c := newCluster(t, 10, "a")
	var doubtful, copied uint64
	lose := once("swap copying", func(next func() error) error {
		err := next()
		doubtful = c.document().Moves[0].Epoch
		return errors.Join(err, errBroken)
	})
	watch := func(call string, next func() error) error {
		if call == "b import" {
			copied = c.document().Moves[0].Epoch
		}
		return lose(call, next)
	}
	require.NoError(t, c.mover(migrate.Config{}, watch).Run(t.Context(), c.plan("b")))
	require.Greater(t, copied, doubtful)
}

func TestCancellingAborts(t *testing.T) {
	for _, call := range []string{"swap copying", "a tracking", "b import", "a frozen", "swap committed"} {
		t.Run(call, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			plan := c.plan("b")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.ErrorIs(t, c.mover(migrate.Config{}, before(call, cancel)).Run(ctx, plan), context.Canceled)
			c.requireAt(plan.From)

			require.NoError(t, c.mover(migrate.Config{}, nil).Run(t.Context(), plan))
			c.requireAt(plan.To)
		})
	}
}

func TestReplacedMoverStops(t *testing.T) {
	for _, call := range []string{"b importing", "a tracking", "b import", "b scan", "a frozen", "swap committed"} {
		t.Run(call, func(t *testing.T) {
			c := newCluster(t, 10, "a")
			plan := c.plan("b")
			replace := before(call, func() {
				require.NoError(t, c.mover(migrate.Config{}, nil).Recover(t.Context()))
				c.delete("key1")
			})
			require.ErrorIs(t, c.mover(migrate.Config{}, replace).Run(t.Context(), plan), migrate.ErrAborted)
			c.requireAt(plan.From)
		})
	}
}

func TestPanicAborts(t *testing.T) {
	c := newCluster(t, 10, "a")
	plan := c.plan("b")
	explode := func(p migrate.Progress) {
		if p.Rows > 0 {
			panic(errBroken)
		}
	}
	require.ErrorIs(t, c.mover(migrate.Config{Progress: explode}, nil).Run(t.Context(), plan), errBroken)
	c.requireAt(plan.From)
}

func TestOtherEditsSurviveARun(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	plan := c.plan("b", "c")
	edit := before("swap committed", func() {
		_, err := topology.Update(t.Context(), c.topo, func(doc topology.Document) (_ topology.Document, err error) {
			if doc.Salts, err = sharding.NewSalts().Split("hot", 4, doc.Layout); err != nil {
				return doc, err
			}
			nodes := append(doc.Layout.Nodes(), sharding.Node{ID: "spare"})
			nodes[slices.Index(nodes, sharding.Node{ID: "b"})].Addr = "b"
			doc.Layout, err = doc.Layout.(*sharding.Slots).WithNodes(nodes)
			return doc, err
		})
		require.NoError(t, err)
	})
	require.NoError(t, c.mover(migrate.Config{Concurrency: 1}, edit).Run(t.Context(), plan))
	c.requireAt(plan.To)
	require.Greater(t, len(c.document().Salts.AppendReadKeys(nil, "hot")), 1)
	require.ElementsMatch(t, []sharding.Node{{ID: "b", Addr: "b"}, {ID: "c"}, {ID: "spare"}}, c.layout().Nodes())
}

func TestStalePlanChangesNothing(t *testing.T) {
	c := newCluster(t, 100, "a", "b")
	m, stale := c.mover(migrate.Config{}, nil), c.plan("a", "b", "c")
	require.NoError(t, m.Run(t.Context(), c.plan("a", "b", "d")))
	version := c.document().Version
	require.ErrorIs(t, m.Run(t.Context(), stale), migrate.ErrStalePlan)
	require.Equal(t, version, c.document().Version)
}

func TestUnusablePlans(t *testing.T) {
	c := newCluster(t, 0, "a", "b")
	nodes := sharding.Nodes("a", "b")
	ring, err := sharding.NewRing(nodes)
	require.NoError(t, err)
	wider, err := sharding.NewSlots(nodes)
	require.NoError(t, err)
	replicated, err := sharding.NewSlots(nodes, sharding.WithSlotCount(testSlots), sharding.WithHashTags(), sharding.WithReplicas(2))
	require.NoError(t, err)
	followed, err := c.layout().Assign(sharding.SlotRange{First: 3, Last: 3, Owners: []string{"a", "b"}})
	require.NoError(t, err)

	for text, plan := range map[string]*sharding.Plan{
		"nil":                     nil,
		"have <nil>":              {},
		"have *sharding.Ring":     {From: ring, To: ring},
		"changes the slot scheme": {From: c.layout(), To: wider},
		"and the topology's":      {From: wider, To: wider},
		"have 2":                  {From: c.layout(), To: replicated},
		"slot 3 has 2":            {From: c.layout(), To: followed},
	} {
		err := c.mover(migrate.Config{}, nil).Run(t.Context(), plan)
		require.ErrorIs(t, err, migrate.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
}

func TestUnusableConfigs(t *testing.T) {
	c := emptyCluster(t)
	for text, cfg := range map[string]migrate.Config{
		"Concurrency is -1":    {Concurrency: -1},
		"SlotsPerMove is -2":   {SlotsPerMove: -2},
		"RowsPerSecond is NaN": {RowsPerSecond: math.NaN()},
		"FreezeTimeout":        {FreezeTimeout: -1},
	} {
		_, err := migrate.NewMover(c.topo, c.open, cfg)
		require.ErrorIs(t, err, migrate.ErrInvalid)
		require.ErrorContains(t, err, text)
	}
	_, err := migrate.NewMover(nil, c.open, migrate.Config{})
	require.ErrorIs(t, err, migrate.ErrInvalid)
}

// The mover holds a few batches of a slot at a time, however large the slot is.
func TestCopyStreams(t *testing.T) {
	c := newCluster(t, 0, "a")
	value := strings.Repeat("x", 1<<20) // a batch each
	for i := range 20 {
		c.put(fmt.Sprint("{big}", i), value)
	}
	source := &countingSource{Memory: c.store("a")}
	var ahead int64
	m, err := migrate.NewMover(c.topo, func(node sharding.Node) (migrate.Store, error) {
		if node.ID == "a" {
			return source, nil
		}
		return c.open(node)
	}, migrate.Config{Progress: func(p migrate.Progress) { ahead = max(ahead, source.exported.Load()-p.Rows) }})
	require.NoError(t, err)
	require.NoError(t, m.Run(t.Context(), c.plan("b")))
	require.EqualValues(t, 20, source.exported.Load())
	require.LessOrEqual(t, ahead, int64(2))
	c.requireIntact()
}

type countingSource struct {
	*migrate.Memory
	exported atomic.Int64
}

func (s *countingSource) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		for batch, err := range s.Memory.Export(ctx, scope) {
			if s.exported.Add(int64(batch.Rows)); !yield(batch, err) {
				return
			}
		}
	}
}

// BenchmarkRun moves a million rows between memory stores with the default slot
// count, so what it measures is the mover itself.
func BenchmarkRun(b *testing.B) {
	const rows = 1_000_000
	c := emptyCluster(b)
	layout, err := sharding.NewSlots(sharding.Nodes("a"))
	require.NoError(b, err)
	var frozenAt time.Time
	var longest time.Duration
	m := c.mover(migrate.Config{Concurrency: 1}, func(call string, next func() error) error {
		if strings.HasSuffix(call, "frozen") {
			frozenAt = time.Now()
		}
		err := next()
		if strings.HasSuffix(call, "serving") && !frozenAt.IsZero() {
			longest = max(longest, time.Since(frozenAt))
		}
		return err
	})
	require.NoError(b, m.Init(b.Context(), layout))
	c.client = c.connect(c.topo)
	for i := range rows {
		c.put(fmt.Sprint("key", i), "value")
	}
	c.want = nil

	for here, there := "a", "b"; b.Loop(); here, there = there, here {
		require.NoError(b, m.Run(b.Context(), c.plan(there)))
	}
	b.ReportMetric(rows*float64(b.N)/b.Elapsed().Seconds(), "rows/s")
	b.ReportMetric(longest.Seconds()*1000, "ms-longest-freeze")
}
