package sqlsuite

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// A step is a point that a move or a cut passes.
type step string

const (
	importing step = "the target is ready"
	tracking  step = "the source tracks changes"
	imported  step = "a batch has arrived"
	frozen    step = "a node is frozen"
	gone      step = "the source has let go"
	serving   step = "the owner serves"
	purging   step = "the purge is next"
	purged    step = "the purge is done"
	cutting   step = "a node's cut is next"
	cut       step = "a node is cut"
)

var stepsByState = map[migrate.State]step{
	migrate.Importing: importing, migrate.Tracking: tracking, migrate.Frozen: frozen, migrate.Gone: gone, migrate.Serving: serving,
}

// A watcher hears of the steps of a cluster's mover, which waits for it.
type watcher struct {
	hook  atomic.Pointer[func(step) error]
	byKey bool // moves catch up by whole keys, not by rows
}

func (w *watcher) reach(s step, err error) error {
	if hook := w.hook.Load(); hook != nil && err == nil {
		return (*hook)(s)
	}
	return err
}

func (w *watcher) features(features migrate.Features, err error) (migrate.Features, error) {
	features.Patches = features.Patches && !w.byKey
	return features, err
}

func (w *watcher) advanced(to migrate.Fence, err error) error {
	return w.reach(stepsByState[to.State], err)
}

// imported tells only of a move's first batches, or writes made in return would never let it catch up.
func (w *watcher) imported(seq uint64, err error) error {
	if seq > 3 {
		return err
	}
	return w.reach(imported, err)
}

func (w *watcher) purge(purge func() error) error { return w.around(purging, purge, purged) }

func (w *watcher) recut(recut func() error) error { return w.around(cutting, recut, cut) }

func (w *watcher) around(before step, work func() error, after step) error {
	if err := w.reach(before, nil); err != nil {
		return err
	}
	return w.reach(after, work())
}

func (w *watcher) watch(hook func(step) error, job func()) {
	w.hook.Store(&hook)
	defer w.hook.Store(nil)
	job()
}

// carryOut is the adapter's Run. That takes only the adapter's own stores, so a watched plan takes its steps one by one.
func (c *cluster) carryOut(ctx context.Context, plan *sharding.Plan) error {
	if c.hook.Load() == nil {
		return c.runPlan(ctx, c.mover, c.dsnOf, plan)
	}
	if err := c.prepareNodes(ctx, c.mover, c.dsnOf, plan.To.Nodes()...); err != nil {
		return err
	}
	return must(migrate.NewMover(c.topo, func(node sharding.Node) (store, error) {
		return c.watched(must(c.openStore(node)), &c.watcher), nil
	}, patient)).TryRun(ctx, plan)
}

// during calls probe at the steps of job's moves and cuts, one call at a time.
// Where a step holds calls up, the mover soon goes on, and the probe ends later.
func (c *cluster) during(job func(), probe func(step)) {
	c.Helper()
	var probing sync.WaitGroup
	var probed, freezing atomic.Bool
	turn := make(chan struct{}, 1)
	c.watch(func(s step) error {
		wait := 5 * time.Second
		if s == frozen || s == serving {
			freezing.Store(s == frozen)
		}
		if freezing.Load() || s == cutting || s == cut {
			wait = 50 * time.Millisecond
		}
		limit, done := time.After(wait), make(chan struct{})
		select {
		case turn <- struct{}{}:
		case <-limit:
			return nil
		}
		probing.Go(func() {
			defer func() { <-turn; close(done) }()
			probe(s)
			probed.Store(true)
		})
		select {
		case <-done:
		case <-limit:
		}
		return nil
	}, func() {
		defer probing.Wait()
		job()
	})
	assert.True(c, probed.Load(), "nothing moved")
}

// midCopy calls fn when job's mover has imported its first batch, and makes the mover wait.
func (c *cluster) midCopy(job, fn func()) {
	c.Helper()
	var reached atomic.Bool
	c.watch(func(s step) error {
		if s == imported && !reached.Swap(true) {
			fn()
		}
		return nil
	}, job)
	require.True(c, reached.Load(), "never: %s", imported)
}

// interruptPurge leaves a move to the nodes committed, with its rows still on the source.
func (c *cluster) interruptPurge(ids ...string) {
	c.Helper()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	c.watch(func(s step) error {
		if s != purging {
			return nil
		}
		cancel()
		return errors.New("the purge was interrupted")
	}, func() { require.Error(c, c.carryOut(ctx, c.plan(ids...))) })
	require.ErrorIs(c, ctx.Err(), context.Canceled, "no purge began")
}
