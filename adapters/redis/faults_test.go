package redis_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// logged keeps a server's data through a restart, without the cost of syncing it.
var logged = []string{"--appendonly", "yes", "--appendfsync", "no"}

func kinds(problems []migrate.Problem) (kinds []migrate.ProblemKind) {
	for _, p := range problems {
		kinds = append(kinds, p.Kind)
	}
	return kinds
}

func TestSourceThatIsEmptiedBetweenMovesStopsTheRun(t *testing.T) {
	t.Parallel()
	a, b := newNode(t, logged...), newNode(t)
	keys := a.fillStrings(2000)
	c := newCluster(t, layout, a, b)
	var folder testserver.Backup
	cfg := at(migrate.StepMoved, func() { folder = a.server.RestartEmpty() })
	cfg.SlotsPerMove = 4096

	require.ErrorIs(t, c.run(cfg, "b"), migrate.ErrUnprepared)
	assert.Contains(t, kinds(c.check()), migrate.KindEmptied)

	a.server.Restore(folder)
	require.NoError(t, c.run(migrate.Config{}, "b"))
	assert.Equal(t, len(keys), b.holds(keys...))
	c.requireSound()
}

func TestTargetThatForgetsLeavesTheSourceItsKeys(t *testing.T) {
	t.Parallel()
	for _, step := range []migrate.Step{migrate.StepVerifying, migrate.StepCatchingUp, migrate.StepFreezing} {
		for name, forget := range map[string]func(*node){
			"restarts empty": func(n *node) { n.server.Restart() },
			"is flushed":     func(n *node) { n.must("flushdb") },
			"is swapped":     func(n *node) { n.must("swapdb", 0, 1) },
		} {
			t.Run(string(step)+"/"+name, func(t *testing.T) {
				a, b := newNode(t), newNode(t)
				keys := a.fillStrings(1002)
				c := newCluster(t, layout, a, b)

				require.Error(t, c.run(at(step, func() { forget(b) }), "b"))

				assert.Equal(t, len(keys), a.holds(keys...))
				_, err := a.send("k1", "incr", "{k1}n")
				assert.NoError(t, err, "the source serves again")
			})
		}
	}
}

func TestRestoredNodeIsNamed(t *testing.T) {
	t.Parallel()
	a, b := newNode(t, logged...), newNode(t)
	c := newCluster(t, layout, a, b)
	backup := a.server.Backup()
	require.NoError(t, c.run(migrate.Config{}, "a", "b"))

	a.server.Restore(backup)

	problems := c.check()
	require.NotEmpty(t, problems)
	assert.Equal(t, "a", problems[0].Node)
	assert.Contains(t, kinds(problems), migrate.KindTwoOwners)
	assert.ErrorIs(t, c.run(migrate.Config{}, "b"), migrate.ErrUnprepared)
}

// replicate starts a replica of n, and waits until it is in step.
func replicate(n *node) *testserver.Server {
	n.t.Helper()
	n.must("config", "set", "repl-diskless-sync-delay", 0)
	host, port, err := net.SplitHostPort(n.server.Addr)
	require.NoError(n.t, err)
	replica := testserver.Redis(n.t, "--replicaof", host, port)
	require.Eventually(n.t, func() bool {
		return strings.Contains(n.raw.Info(n.t.Context(), "replication").Val(), "state=online")
	}, patience, tick)
	require.NoError(n.t, n.AwaitStandbys(n.t.Context()))
	return replica
}

// pausing hangs a replica just before its primary starts to serve.
type pausing struct {
	*redis.Store
	replica *testserver.Server
}

func (p pausing) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if p.replica != nil && to.State == migrate.Serving {
		p.replica.Pause()
	}
	return p.Store.Advance(ctx, scope, to)
}

func TestPurgeWaitsForTheTargetsReplica(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	keys := a.fillStrings(1002)
	c, replica := newCluster(t, layout, a, b), replicate(b)
	stores := map[string]pausing{"a": {Store: a.Store}, "b": {b.Store, replica}}
	mover, err := migrate.NewMover(c.topo, func(n sharding.Node) (pausing, error) { return stores[n.ID], nil }, migrate.Config{StandbyTimeout: 2 * time.Second, FreezeTimeout: patience})
	require.NoError(t, err)

	err = mover.Run(t.Context(), c.plan("b"))

	require.ErrorIs(t, err, migrate.ErrStandby)
	assert.ErrorContains(t, err, replica.Addr)
	assert.Equal(t, len(keys), a.holds(keys...))

	replica.Resume()
	require.NoError(t, c.mover(migrate.Config{}).Recover(t.Context()))
	assert.Zero(t, a.holds(keys...))

	b.server.Crash()
	promoted := goredis.NewClient(&goredis.Options{Addr: replica.Addr})
	defer func() { require.NoError(t, promoted.Close()) }()
	require.NoError(t, promoted.Do(t.Context(), "replicaof", "no", "one").Err())
	b.Store = openStore(t, promoted.Options())
	assert.EqualValues(t, len(keys), promoted.Exists(t.Context(), keys...).Val())
	c.requireSound()
}

func TestReplicaThatDropsOutDuringTheCopyAbortsTheMove(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	keys := a.fillStrings(10)
	c, replica := newCluster(t, layout, a, b), replicate(b)
	cfg := at(migrate.StepVerifying, func() {
		replica.Crash()
		b.must("client", "kill", "type", "replica")
	})
	cfg.StandbyTimeout = 300 * time.Millisecond

	err := c.run(cfg, "b")

	require.ErrorIs(t, err, migrate.ErrStandby)
	assert.ErrorContains(t, err, replica.Addr)
	assert.Equal(t, len(keys), a.holds(keys...))
	assert.NoError(t, c.run(migrate.Config{}, "b"), "the next move does without it")
}

func TestFailoverChangesLifeAndRestartOnlyBoot(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	stamp := func(store *redis.Store) migrate.Stamp {
		stamp, err := store.Stamp(t.Context(), true)
		require.NoError(t, err)
		return stamp
	}
	first := stamp(n.Store)
	n.server.Restart()
	second := stamp(n.Store)
	assert.Equal(t, first.Life, second.Life)
	assert.NotEqual(t, first.Boot, second.Boot)

	options := &goredis.Options{Addr: replicate(n).Addr}
	assert.Equal(t, second, stamp(n.Store), "a new replica changes nothing")
	replica := goredis.NewClient(options)
	require.NoError(t, errors.Join(replica.Do(t.Context(), "replicaof", "no", "one").Err(), replica.Close()))
	assert.NotEqual(t, second.Life, stamp(openStore(t, options)).Life)
}

func TestStandbyLagShowsAReplicaThatHangs(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	lag := func() time.Duration {
		lag, err := n.StandbyLag(t.Context())
		assert.NoError(t, err)
		return lag
	}
	assert.Zero(t, lag())
	replica := replicate(n)
	replica.Pause()
	n.must("set", "k", "v")
	require.Eventually(t, func() bool { return lag() > 0 }, patience, tick)
	replica.Resume()
	require.Eventually(t, func() bool { return lag() == 0 }, patience, tick)
}

func TestInstanceStartsWhileANodeIsDown(t *testing.T) {
	t.Parallel()
	a, b, ctx := newNode(t), newNode(t, logged...), t.Context()
	both, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	require.NoError(t, err)
	c := newCluster(t, both, a, b)
	b.server.Stop()
	_, err = redis.NewStore(ctx, b.raw.Options(), redis.Config{})
	require.ErrorIs(t, err, migrate.ErrUnreachable)

	for _, n := range c.nodes {
		n.Store, err = redis.NewStore(ctx, &goredis.Options{Addr: n.server.Addr, DialerRetries: 1}, redis.Config{Lazy: true, SkipDurabilityCheck: true, SkipACLCheck: true})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, n.Close()) })
	}
	client := c.client()
	write := func(id string) error {
		key := "k"
		for both.Locate(key) != id {
			key += "k"
		}
		return client.Do(ctx, key, func(tx redis.Tx) error { return tx.Incr(ctx, key).Err() })
	}
	require.NoError(t, write("a"))
	err = write("b")
	require.ErrorIs(t, err, migrate.ErrUnreachable)
	assert.ErrorContains(t, err, `"b"`)

	b.server.Restart()
	require.Eventually(t, func() bool { return write("b") == nil }, patience, tick)
	b.server.Stop()
	assert.ErrorIs(t, write("b"), migrate.ErrUnreachable, "also once the server has been checked")
	assert.NotErrorIs(t, a.do("k", func(redis.Tx) error { return io.EOF }), migrate.ErrUnreachable, "the caller's own error")
}

func TestLazyStoreChecksItsServerAtFirstUse(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	var err error
	n.Store, err = redis.NewStore(t.Context(), n.raw.Options(), redis.Config{Lazy: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, n.Close()) }()

	_, err = n.send("k", "set", "k", "v")
	assert.ErrorIs(t, err, redis.ErrSettings)
	_, err = n.Fences(t.Context(), layout)
	assert.ErrorIs(t, err, redis.ErrSettings)
	assert.Zero(t, n.holds("k"))
}

func drained[T any](items func(yield func(T, error) bool)) error {
	for _, err := range items {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestNoCallToAHungServerOutlastsItsContext(t *testing.T) {
	t.Parallel()
	n, scope := fencedNode(t, migrate.Tracking), everything()
	patient := &goredis.Options{Addr: n.server.Addr, ReadTimeout: -1, PoolSize: 100}
	s := openStore(t, patient)
	lazy, err := redis.NewStore(t.Context(), patient, redis.Config{Lazy: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, lazy.Close()) }()
	n.server.Pause()

	second := func(_ any, err error) error { return err }
	get := func(ctx context.Context) func(redis.Tx) error {
		return func(tx redis.Tx) error { return tx.Get(ctx, "k").Err() }
	}
	var calls sync.WaitGroup
	for name, call := range map[string]func(context.Context) error{
		"Fences":        func(ctx context.Context) error { return second(s.Fences(ctx, layout)) },
		"Advance":       func(ctx context.Context) error { return s.Advance(ctx, scope, migrate.Fence{Epoch: 3}) },
		"Export":        func(ctx context.Context) error { return drained(s.Export(ctx, scope)) },
		"Import":        func(ctx context.Context) error { return s.Import(ctx, scope, 2, 1, migrate.Batch{}) },
		"Marks":         func(ctx context.Context) error { return second(s.Marks(ctx, scope, 2, 1)) },
		"Patches":       func(ctx context.Context) error { return drained(s.Patches(ctx, scope, 2)) },
		"Purge":         func(ctx context.Context) error { return s.Purge(ctx, scope, 2) },
		"Features":      func(ctx context.Context) error { return second(s.Features(ctx)) },
		"Stamp":         func(ctx context.Context) error { return second(s.Stamp(ctx, true)) },
		"Inspect":       func(ctx context.Context) error { return second(s.Inspect(ctx, migrate.Inspection{Keyspace: layout})) },
		"Measure":       func(ctx context.Context) error { return second(s.Measure(ctx, scope, 1)) },
		"AwaitStandbys": s.AwaitStandbys,
		"View":          func(ctx context.Context) error { return s.View(ctx, scope, get(ctx)) },
		"a lazy Do":     func(ctx context.Context) error { return lazy.Do(ctx, callFor("k"), get(ctx)) },
	} {
		calls.Add(1)
		go func() {
			defer calls.Done()
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
			assert.ErrorIs(t, call(ctx), context.Canceled, name)
		}()
	}
	calls.Wait()

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	assert.Error(t, s.Do(ctx, callFor("k"), get(ctx)))
	assert.ErrorIs(t, s.Purge(t.Context(), scope, 2), migrate.ErrUnreachable, "a step has a timeout of its own")
}

func TestHungSourceDelaysOnlyItsOwnMove(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"))
	require.NoError(t, err)
	c := newCluster(t, first, newNode(t), newNode(t), newNode(t))

	// A mover froze one slot on a and one on b, and died.
	keys := map[string]string{}
	for _, from := range []string{"a", "b"} {
		for keys[from] = "k"; first.Locate(keys[from]) != from; {
			keys[from] += "k"
		}
		doc, err := c.topo.Load(ctx)
		require.NoError(t, err)
		doc.Version++
		scope := migrate.Scope{Keyspace: first, Slots: []int{first.Slot(keys[from])}}
		doc.Moves = append(slices.Clone(doc.Moves), topology.Move{Epoch: doc.Version, Slots: scope.Slots, From: from, To: "c", Phase: topology.Copying})
		require.NoError(t, c.topo.CompareAndSwap(ctx, doc))
		require.NoError(t, c.nodes["c"].Advance(ctx, scope, migrate.Fence{Epoch: doc.Version, State: migrate.Importing}))
		require.NoError(t, c.nodes[from].Advance(ctx, scope, migrate.Fence{Epoch: doc.Version, State: migrate.Frozen}))
	}
	c.nodes["a"].server.Pause()

	supervised, stop := context.WithCancel(ctx)
	reports, ended := make(chan error, 100), make(chan error)
	go func() {
		ended <- c.mover(migrate.Config{CallTimeout: 500 * time.Millisecond}).Supervise(supervised, 200*time.Millisecond, func(err error) { reports <- err })
	}()
	require.NoError(t, c.client().Do(ctx, keys["b"], func(tx redis.Tx) error { return tx.Incr(ctx, keys["b"]).Err() }))
	for err := range reports {
		if errors.Is(err, migrate.ErrUnreachable) && strings.Contains(err.Error(), `node "a"`) {
			break
		}
	}
	c.nodes["a"].server.Resume()
	stop()
	assert.ErrorIs(t, <-ended, context.Canceled)
}
