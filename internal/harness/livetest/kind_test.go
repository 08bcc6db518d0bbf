package livetest

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

type store[Tx any] interface {
	fullStore
	migrate.Guard[Tx]
}

// fullStore is what every adapter offers a mover.
type fullStore interface {
	migrate.Store
	migrate.Versioned
	migrate.Stamper
	migrate.Replicated
	migrate.Patcher
	migrate.Cutter
	migrate.Inspector
	migrate.Measurer
}

// A kind is what the harness needs to know of an adapter.
type kind[Tx any, S store[Tx]] struct {
	// start returns the address of a new, empty store that ends with the test.
	start func(tb testing.TB) string
	// open is also called in the mover's process, which has only the address.
	open  func(ctx context.Context, addr string) (S, error)
	close func(S)
	// options are those of the first layout.
	options []sharding.Option

	// Each of these is the only operation of its guarded call.
	put    func(ctx context.Context, tx Tx, key, value string) error
	get    func(ctx context.Context, tx Tx, key string) (value string, ok bool, err error)
	remove func(ctx context.Context, tx Tx, key string) error
	// list returns each key of the slots once, inside a scatter.
	list func(ctx context.Context, tx Tx, slots []int) ([]string, error)

	// The rest serve the benchmarks, and do without the adapter.

	// load fills an empty store with keys and their values.
	load func(tb testing.TB, addr string, keyspace migrate.Keyspace, rows iter.Seq2[string, string])
	// plainCopy copies all that load wrote to an empty store, and returns the count.
	plainCopy func(tb testing.TB, from, to string) int
	// plainPut returns put as an application without the library would write it.
	plainPut func(tb testing.TB, addr string) func(ctx context.Context, key, value string) error
}

// A cluster is some stores and their topology file.
type cluster[Tx any, S store[Tx]] struct {
	kind[Tx, S]
	tb    testing.TB
	path  string
	nodes []sharding.Node
	first *sharding.Slots
}

// newCluster starts some stores, and gives the slots to the first few.
func (k kind[Tx, S]) newCluster(tb testing.TB, stores, owners int) *cluster[Tx, S] {
	tb.Helper()
	c := &cluster[Tx, S]{kind: k, tb: tb, path: filepath.Join(tb.TempDir(), "topology.json")}
	for i := range stores {
		c.nodes = append(c.nodes, sharding.Node{ID: fmt.Sprint("n", i+1), Addr: k.start(tb)})
	}
	var err error
	c.first, err = sharding.NewSlots(c.nodes[:owners], k.options...)
	require.NoError(tb, err)
	require.NoError(tb, c.mover(migrate.Config{}, func(event) {}).Init(tb.Context(), c.first))
	return c
}

func (c *cluster[Tx, S]) topology(poll time.Duration) *topology.File {
	file, err := topology.NewFile(c.path, topology.FileConfig{PollInterval: poll})
	require.NoError(c.tb, err)
	return file
}

func (c *cluster[Tx, S]) document() topology.Document {
	doc, err := c.topology(0).Load(c.tb.Context())
	require.NoError(c.tb, err)
	return doc
}

// plan leads from the current layout to one of the given nodes.
func (c *cluster[Tx, S]) plan(nodes []sharding.Node) *sharding.Plan {
	plan, err := c.document().Layout.Rebalance(nodes)
	require.NoError(c.tb, err)
	return plan
}

// client is one instance of a service, which reads the topology at the given
// interval and whenever it is refused.
func (c *cluster[Tx, S]) client(poll time.Duration) *migrate.Client[Tx] {
	follower, err := topology.NewFollower(c.tb.Context(), c.topology(poll), topology.FollowerConfig[S]{
		Open:    func(node sharding.Node) (S, error) { return c.open(c.tb.Context(), node.Addr) },
		Discard: c.close,
	})
	require.NoError(c.tb, err)
	c.tb.Cleanup(follower.Close)
	return migrate.NewClient[Tx](follower)
}

// store opens a node's store until the test ends.
func (c *cluster[Tx, S]) store(node sharding.Node) (S, error) {
	s, err := c.open(c.tb.Context(), node.Addr)
	if err == nil {
		c.tb.Cleanup(func() { c.close(s) })
	}
	return s, err
}

// mover returns a mover that tells watch of its steps, and waits for it.
func (c *cluster[Tx, S]) mover(cfg migrate.Config, watch func(event)) *migrate.Mover {
	mover, err := migrate.NewMover(c.topology(0), func(node sharding.Node) (migrate.Store, error) {
		s, err := c.store(node)
		return watched{s, watch}, err
	}, cfg)
	require.NoError(c.tb, err)
	return mover
}

// An event is a point that a move passes.
type event struct {
	step  step
	slots []int
}

type step string

const (
	tracking  step = "tracking"  // the copy is about to start
	imported  step = "imported"  // the target has stored a batch
	freezing  step = "freezing"  // the source is about to be frozen
	frozen    step = "frozen"    // it is
	committed step = "committed" // the owner is decided, and does not serve yet
	serving   step = "serving"   // it does
	purging   step = "purging"   // the other store is about to be purged
)

type watched struct {
	fullStore
	watch func(event)
}

func (w watched) SlotsPerMove() int {
	if sized, ok := w.fullStore.(interface{ SlotsPerMove() int }); ok {
		return sized.SlotsPerMove()
	}
	return 0
}

func (w watched) Evict(ctx context.Context, epoch uint64) error {
	if evictor, ok := w.fullStore.(migrate.Evictor); ok {
		return evictor.Evict(ctx, epoch)
	}
	return nil
}

func (w watched) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if sealing := slices.Contains(scope.Expect.Fences, migrate.Fence{Epoch: to.Epoch, State: migrate.Importing}); sealing && to.State == migrate.Frozen {
		return w.fullStore.Advance(ctx, scope, to)
	}
	if step, ok := map[migrate.State]step{migrate.Frozen: freezing, migrate.Serving: committed}[to.State]; ok {
		w.watch(event{step, scope.Slots})
	}
	err := w.fullStore.Advance(ctx, scope, to)
	after := map[migrate.State]step{migrate.Tracking: tracking, migrate.Frozen: frozen, migrate.Serving: serving}
	if step, ok := after[to.State]; ok && err == nil {
		w.watch(event{step, scope.Slots})
	}
	return err
}

func (w watched) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	err := w.fullStore.Import(ctx, scope, epoch, seq, batch)
	if err == nil {
		w.watch(event{imported, scope.Slots})
	}
	return err
}

func (w watched) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	w.watch(event{purging, scope.Slots})
	return w.fullStore.Purge(ctx, scope, epoch)
}
