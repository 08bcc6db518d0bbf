package balance_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/compat"
)

var (
	errRefused = &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	errReset   = &net.OpError{Op: "read", Err: errors.New("connection reset")}
	errAnswer  = errors.New("no such user")
)

// patient never gives an ejected node a trial while a test runs.
var patient = balance.PoolConfig{Cooldown: time.Hour}

// faults has the error that each failing node gives.
type faults map[string]error

// do returns the nodes that one call was tried on.
func (f faults) do(pool *balance.Pool, key string) (tried []string, err error) {
	err = pool.Do(context.Background(), key, func(node sharding.Node) error {
		tried = append(tried, node.ID)
		return f[node.ID]
	})
	return tried, err
}

func (f faults) servedBy(pool *balance.Pool, key string) string {
	tried := must(f.do(pool, key))
	return tried[len(tried)-1]
}

func failingAll(nodes []sharding.Node, err error) faults {
	f := faults{}
	for _, node := range nodes {
		f[node.ID] = err
	}
	return f
}

func downIn(pool *balance.Pool) (ids []string) {
	for _, s := range pool.Status() {
		if !s.Up {
			ids = append(ids, s.Node.ID)
		}
	}
	return ids
}

func requireIdle(t *testing.T, pool *balance.Pool) {
	t.Helper()
	for _, s := range pool.Status() {
		require.Zero(t, s.InFlight, s.Node.ID)
	}
}

func addressed(n int) []sharding.Node {
	nodes := numbered(n)
	for i := range nodes {
		nodes[i].Addr = nodes[i].ID + ":11211"
	}
	return nodes
}

type builder = func([]sharding.Node) (sharding.Partitioner, error)

// listless are the layouts that have no replica lists.
var listless = map[string]builder{
	"jump":   func(n []sharding.Node) (sharding.Partitioner, error) { return sharding.NewJump(n) },
	"ketama": func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewKetama(n) },
	"kafka":  func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewFunc(n, compat.KafkaJava) },
	"pinned": func(n []sharding.Node) (sharding.Partitioner, error) {
		return sharding.NewPinned(must(sharding.NewJump(n))).Dedicate("vip", sharding.Node{ID: "dedicated"})
	},
}

// requireFailover checks that the keys of n2 alone move, and to all the others.
func requireFailover(t *testing.T, layout sharding.Partitioner, servedBy func(key string) string) {
	t.Helper()
	standIns := map[string]int{}
	for i := range 2000 {
		key := strconv.Itoa(i)
		id := servedBy(key)
		if owner := layout.Locate(key); owner != "n2" {
			require.Equal(t, owner, id)
			continue
		}
		standIns[id]++
		require.Equal(t, id, servedBy(key), "a key keeps its stand-in")
	}
	require.InDeltaMapValues(t, map[string]int{"n0": 100, "n1": 100, "n3": 100, "n4": 100}, standIns, 60)
}

func TestAPoolFailsOverUnderAnyLayout(t *testing.T) {
	builders := map[string]builder{
		"slots":      func(n []sharding.Node) (sharding.Partitioner, error) { return sharding.NewSlots(n) },
		"rendezvous": func(n []sharding.Node) (sharding.Partitioner, error) { return sharding.NewRendezvous(n) },
	}
	for _, builders := range []map[string]builder{builders, listless} {
		for name, build := range builders {
			t.Run(name, func(t *testing.T) {
				pool := must(balance.NewPool(addressed(5), balance.PoolConfig{Layout: build}))
				requireFailover(t, must(build(addressed(5))), func(key string) string { return faults{"n2": errRefused}.servedBy(pool, key) })
				assert.Equal(t, []string{"n2"}, downIn(pool))
			})
		}
	}
	pool := must(balance.NewPool(numbered(5), balance.PoolConfig{}))
	requireFailover(t, must(sharding.NewRing(numbered(5))), func(key string) string { return faults{"n2": errRefused}.servedBy(pool, key) })
}

func TestHealthFailsOverWithoutReplicaLists(t *testing.T) {
	var health balance.Health
	health.MarkDown("n2")
	for name, build := range listless {
		t.Run(name, func(t *testing.T) {
			layout := must(build(addressed(5)))
			requireFailover(t, layout, func(key string) string {
				id, _, err := health.Failover(layout, key)
				require.NoError(t, err)
				return id
			})
		})
	}
	_, _, err := health.Failover(must(sharding.NewJump(sharding.Nodes("n2"))), "k")
	assert.ErrorIs(t, err, balance.ErrUnavailable)
}

func TestWhatEachErrorLeadsTo(t *testing.T) {
	for name, c := range map[string]struct {
		err       error
		retried   bool
		ejectedBy int // calls; zero for never
	}{
		"an answer":            {err: errAnswer},
		"a missing file":       {err: &os.PathError{Op: "open", Err: os.ErrNotExist}},
		"a caller who left":    {err: fmt.Errorf("get: %w", context.Canceled)},
		"another pool":         {err: fmt.Errorf("%w: %w", balance.ErrUnavailable, errRefused)},
		"no connection":        {fmt.Errorf("get: %w", errRefused), true, 1},
		"a reset":              {errReset, false, 5},
		"a closed connection":  {io.ErrUnexpectedEOF, false, 5},
		"a timeout":            {context.DeadlineExceeded, false, 5},
		"Failed":               {balance.Failed(errAnswer), false, 5},
		"Failed, on a redial":  {balance.Failed(errRefused), false, 5},
		"Retry":                {balance.Retry(errReset), true, 5},
		"Retry, under another": {fmt.Errorf("get: %w", balance.Retry(errAnswer)), true, 5},
	} {
		t.Run(name, func(t *testing.T) {
			pool := must(balance.NewPool(numbered(3), patient))
			owner := faults{}.servedBy(pool, "k")
			for call := 1; call <= 10 && downIn(pool) == nil; call++ {
				tried, err := faults{owner: c.err}.do(pool, "k")
				require.Equal(t, c.retried, err == nil)
				require.Equal(t, c.retried, len(tried) == 2)
				require.Equal(t, call == c.ejectedBy, downIn(pool) != nil, "call %d", call)
			}
			requireIdle(t, pool)
		})
	}
}

func TestOnlyFailuresInARowEject(t *testing.T) {
	pool := must(balance.NewPool(numbered(3), patient))
	owner := faults{}.servedBy(pool, "k")
	for i := range 100 {
		_, _ = faults{owner: []error{errReset, errReset, errReset, errAnswer, errReset, errReset, nil}[i%7]}.do(pool, "k")
	}
	assert.Empty(t, downIn(pool))
}

func TestAMarkServesOneCallOnly(t *testing.T) {
	for _, fault := range []error{balance.Retry(errAnswer), fmt.Errorf("get: %w", balance.Retry(errAnswer))} {
		inner, outer := must(balance.NewPool(numbered(5), patient)), must(balance.NewPool(numbered(5), patient))
		calls := 0
		err := outer.Do(t.Context(), "k", func(sharding.Node) error {
			calls++
			tried, err := failingAll(numbered(5), fault).do(inner, "k")
			assert.Len(t, tried, 3, "a call that breaks its nodes is not sent to them all")
			return err
		})
		assert.ErrorIs(t, err, errAnswer)
		assert.Equal(t, 1, calls)
	}
	assert.NoError(t, errors.Join(balance.Retry(nil), balance.Failed(nil)))
}

func TestAPoolNeverEjectsEveryNode(t *testing.T) {
	nodes := numbered(6)
	for fault, ejected := range map[error]int{errRefused: 5, errReset: 3} {
		pool := must(balance.NewPool(nodes, patient))
		for i := range 300 {
			_, err := failingAll(nodes, fault).do(pool, strconv.Itoa(i))
			require.ErrorIs(t, err, fault)
		}
		assert.Len(t, downIn(pool), ejected)
	}
}

func TestAnEjectedNodeIsTheLastResort(t *testing.T) {
	nodes := numbered(4)
	pool, broken := must(balance.NewPool(nodes, patient)), failingAll(nodes, errRefused)
	tried, err := broken.do(pool, "k")
	require.ErrorIs(t, err, balance.ErrUnavailable)
	require.ElementsMatch(t, []string{"n0", "n1", "n2", "n3"}, tried)

	delete(broken, tried[1])
	assert.Equal(t, tried[1], broken.servedBy(pool, "k"))
	assert.NotContains(t, downIn(pool), tried[1])

	require.NoError(t, pool.Update(sharding.Nodes(tried[0])))
	assert.Equal(t, tried[0], faults{}.servedBy(pool, "k"), "only an ejected node is left")
	requireIdle(t, pool)

	many := numbered(100)
	pool = must(balance.NewPool(many, patient))
	_, _ = failingAll(many, errRefused).do(pool, "k")
	tried, _ = failingAll(many, errRefused).do(pool, "k")
	assert.Len(t, tried, 9)
}

func TestACallEndsWithItsContext(t *testing.T) {
	pool := must(balance.NewPool(numbered(3), patient))
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	refuse := func(sharding.Node) error {
		calls++
		cancel()
		return errRefused
	}
	assert.ErrorIs(t, pool.Do(ctx, "k", refuse), errRefused)
	assert.ErrorIs(t, pool.Do(ctx, "k", refuse), context.Canceled)
	assert.Equal(t, 1, calls)
	assert.Empty(t, downIn(pool))
}

func TestMarkingDown(t *testing.T) {
	pool := must(balance.NewPool(numbered(2), balance.PoolConfig{}))
	pool.MarkDown("n0")
	pool.MarkDown("a stranger")
	tried, err := faults{"n1": errRefused}.do(pool, "k")
	assert.ErrorIs(t, err, balance.ErrUnavailable)
	assert.Equal(t, []string{"n1"}, tried)
	pool.MarkDown("n1")
	tried, err = faults{}.do(pool, "k")
	assert.ErrorIs(t, err, balance.ErrUnavailable)
	assert.Empty(t, tried)
	pool.MarkUp("n0")
	assert.Equal(t, "n0", faults{}.servedBy(pool, "k"))
}

func TestUpdateKeepsWhatItKnowsOfANodeAtOneAddress(t *testing.T) {
	nodes := addressed(3)
	pool := must(balance.NewPool(nodes, patient))
	pool.MarkDown("n0")
	pool.MarkDown("n1")
	call := must(pool.Start(t.Context(), "k", succeed))
	nodes[0].Addr, nodes[2].Weight = "elsewhere:1", 2
	require.NoError(t, pool.Update(nodes))
	want := []balance.NodeStatus{{Node: nodes[0], Up: true}, {Node: nodes[1]}, {Node: nodes[2], Up: true, InFlight: 1}}
	assert.Equal(t, want, pool.Status())

	assert.ErrorIs(t, pool.Update(nil), sharding.ErrNoNodes)
	assert.ErrorIs(t, pool.Update(sharding.Nodes("a", "a")), sharding.ErrDuplicateNode)
	assert.ErrorIs(t, pool.Update(sharding.Nodes("\xff")), balance.ErrInvalid)
	assert.Equal(t, want, pool.Status())

	require.NoError(t, pool.Update(nodes[:2]))
	call.Report(errRefused)
	call.Release()
	call.Release()
	requireIdle(t, pool)

	pool.Close()
	pool.Close()
	assert.ErrorIs(t, pool.Update(nodes), balance.ErrClosed)
	assert.ErrorIs(t, pool.Do(t.Context(), "k", succeed), balance.ErrClosed)
}

func TestAPanicReleasesItsLoad(t *testing.T) {
	pool := must(balance.NewPool(numbered(3), balance.PoolConfig{}))
	explode := func(sharding.Node) error { panic("boom") }
	assert.Panics(t, func() { _ = pool.Do(t.Context(), "k", explode) })
	assert.Panics(t, func() { _, _ = pool.Start(t.Context(), "k", explode) })
	requireIdle(t, pool)
}

func TestBadPoolConfigsAreRefused(t *testing.T) {
	for want, cfg := range map[string]balance.PoolConfig{
		"Factor is 0.5":    {Factor: 0.5},
		"Failures is -1":   {Failures: -1},
		"Cooldown is -1ns": {Cooldown: -1},
		"want host:port":   {Layout: listless["ketama"]},
		"layout is nil":    {Layout: func([]sharding.Node) (sharding.Partitioner, error) { return nil, nil }},
	} {
		_, err := balance.NewPool(numbered(2), cfg)
		assert.ErrorIs(t, err, balance.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestEventsReachTheCallbackAndTheLog(t *testing.T) {
	var (
		log    strings.Builder
		events []string
		pool   *balance.Pool
	)
	pool = must(balance.NewPool(sharding.Nodes("a", "b"), balance.PoolConfig{
		Cooldown: time.Hour,
		Logger:   slog.New(slog.NewTextHandler(&log, nil)),
		OnEvent: func(e balance.Event) {
			events = append(events, fmt.Sprint(e.Kind, " ", e.Node.ID))
			if pool != nil {
				pool.Status() // no lock is held
			}
		},
	}))
	faults{"a": errRefused}.servedBy(pool, "k")
	faults{}.servedBy(pool, "k")
	pool.MarkUp("a")
	require.NoError(t, pool.Update(sharding.Nodes("a", "c")))
	assert.Equal(t, []string{"joined a", "joined b", "ejected a", "retried a", "diverted b", "returned a", "left b", "joined c"}, events)
	assert.Contains(t, log.String(), `level=WARN msg="pool event" kind=ejected node=a addr="" error="dial: connection refused"`)
	assert.NotContains(t, log.String(), "diverted")
}

func TestDoAllocatesNothing(t *testing.T) {
	pool := must(balance.NewPool(numbered(10), balance.PoolConfig{}))
	var last sharding.Node
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		_ = pool.Do(context.Background(), "k", func(node sharding.Node) error {
			last = node
			return nil
		})
	}))
	assert.NotEmpty(t, last.ID)
}

func TestCallsRaceWithChanges(t *testing.T) {
	pool := must(balance.NewPool(numbered(4), balance.PoolConfig{Cooldown: time.Microsecond}))
	var wg sync.WaitGroup
	wg.Add(1)
	go func() {
		defer wg.Done()
		for i := range 100 {
			assert.NoError(t, pool.Update(numbered(3+i%3)))
			pool.MarkDown("n2")
			pool.Status()
			pool.MarkUp("n2")
		}
	}()
	served := tally(10_000, func() string { return faults{"n1": errRefused}.servedBy(pool, strconv.Itoa(time.Now().Nanosecond())) })
	wg.Wait()
	assert.NotContains(t, served, "n1")
	requireIdle(t, pool)
}
