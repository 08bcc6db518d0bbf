// Package reshard is the demonstration that the reshard examples run on each
// kind of store.
package reshard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/progress"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// An Adapter serves both the mover and the application.
type Adapter[Tx any] interface {
	migrate.Store
	migrate.Guard[Tx]
}

// A Demo grows a cluster from four nodes to six and shrinks it again while
// clients use it, and then checks that every acknowledged write is there.
type Demo[S Adapter[Tx], Tx any] struct {
	Topology topology.Store                 // empty
	Nodes    []sharding.Node                // six, all empty
	Open     func(sharding.Node) (S, error) // called once per node
	Keys     int                            // at least one per client

	// Each of these is the only operation of its guarded call.
	Put    func(ctx context.Context, tx Tx, key, value string) error
	Get    func(ctx context.Context, tx Tx, key string) (value string, ok bool, err error)
	Delete func(ctx context.Context, tx Tx, key string) error
	List   func(ctx context.Context, tx Tx, slots []int) (keys []string, err error)
}

const clientCount = 10

// Run reports to out, and fails if any read or the final audit is wrong.
func (d Demo[S, Tx]) Run(ctx context.Context, out io.Writer) error {
	if len(d.Nodes) != 6 || d.Keys < clientCount {
		return fmt.Errorf("need 6 nodes and at least %d keys, have %d and %d", clientCount, len(d.Nodes), d.Keys)
	}
	if err := d.prepare(ctx); err != nil {
		return err
	}
	var clients []*client[S, Tx]
	for i := range clientCount {
		// Each client follows the topology by itself, as an instance of a service would.
		follower, err := topology.NewFollower(ctx, d.Topology, topology.FollowerConfig[S]{Open: d.Open})
		if err != nil {
			return err
		}
		defer follower.Close()
		clients = append(clients, newClient(d, migrate.NewClient(follower), i))
	}
	if err := each(ctx, clients, (*client[S, Tx]).load); err != nil {
		return err
	}
	fmt.Fprintf(out, "Stored %d keys on 4 nodes. %d clients now write, delete and read them.\n", d.Keys, clientCount)

	stop := make(chan struct{})
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return each(groupCtx, clients, func(c *client[S, Tx], ctx context.Context) error { return c.work(ctx, stop) })
	})
	group.Go(func() error {
		defer close(stop)
		return d.growAndShrink(groupCtx, out)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return d.audit(ctx, out, clients)
}

// prepare opens each store once, for all the clients and movers, and fences four.
func (d *Demo[S, Tx]) prepare(ctx context.Context) error {
	stores := map[string]S{}
	for _, node := range d.Nodes {
		store, err := d.Open(node)
		if err != nil {
			return fmt.Errorf("opening %s: %w", node.ID, err)
		}
		stores[node.ID] = store
	}
	d.Open = func(node sharding.Node) (S, error) { return stores[node.ID], nil }

	layout, err := sharding.NewSlots(d.Nodes[:4])
	if err != nil {
		return err
	}
	mover, err := migrate.NewMover(d.Topology, d.Open, migrate.Config{})
	if err != nil {
		return err
	}
	return mover.Init(ctx, layout)
}

func (d Demo[S, Tx]) growAndShrink(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "Growing to 6 nodes.")
	if err := d.reshard(ctx, out, &failing{Store: d.Topology, commits: map[int]bool{}}, d.Nodes); !errors.Is(err, errCutOff) {
		return errors.Join(errors.New("the first mover should have been cut off"), err)
	}
	fmt.Fprintln(out, "  The mover is cut off with slots frozen. Another takes over.")
	if err := d.reshard(ctx, out, d.Topology, d.Nodes); err != nil {
		return err
	}
	fmt.Fprintln(out, "Shrinking to 4 nodes.")
	return d.reshard(ctx, out, d.Topology, d.Nodes[:4])
}

// reshard is all that an operator has to do: plan, and run the plan.
func (d Demo[S, Tx]) reshard(ctx context.Context, out io.Writer, topo topology.Store, nodes []sharding.Node) error {
	doc, err := topo.Load(ctx)
	if err != nil {
		return err
	}
	plan, err := doc.Layout.Rebalance(nodes)
	if err != nil {
		return err
	}
	bar := progress.New(out)
	var last migrate.Progress
	mover, err := migrate.NewMover(topo, d.Open, migrate.Config{
		SlotsPerMove:  256,
		RowsPerSecond: float64(d.Keys) / 3, // slow enough to watch
		Progress: func(p migrate.Progress) {
			last = p
			bar.Set(p.Fraction(), fmt.Sprintf("%d rows, %v left", p.Rows, p.Remaining.Round(100*time.Millisecond)))
		},
	})
	if err != nil {
		return err
	}
	err = mover.Run(ctx, plan)
	bar.Done()
	fmt.Fprintf(out, "  Moved %d of %d slots: %d rows, %d bytes, %v.\n",
		last.Slots, last.TotalSlots, last.Rows, last.Bytes, last.Elapsed.Round(time.Millisecond))
	return err
}

func (d Demo[S, Tx]) audit(ctx context.Context, out io.Writer, clients []*client[S, Tx]) error {
	if err := each(ctx, clients, (*client[S, Tx]).checkAll); err != nil {
		return err
	}
	lists, err := migrate.Scatter(ctx, clients[0].Client, d.List)
	if err != nil {
		return err
	}
	var keys, writes int
	var slowest time.Duration
	for _, c := range clients {
		keys, writes, slowest = keys+len(c.acknowledged), writes+c.writes, max(slowest, c.slowest)
	}
	if found := len(slices.Concat(lists...)); found != keys {
		return fmt.Errorf("a scatter found %d keys, not %d", found, keys)
	}
	fmt.Fprintf(out, "%d writes and deletes were acknowledged meanwhile; the slowest request took %v.\n", writes, slowest.Round(100*time.Microsecond))
	fmt.Fprintf(out, "No write was lost: all %d keys have their last value, and no deleted key is back.\n", keys)
	return nil
}

func each[C any](ctx context.Context, clients []C, job func(C, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range clients {
		group.Go(func() error { return job(c, ctx) })
	}
	return group.Wait()
}

// errCutOff wraps an error that a mover does not retry, so that it ends at once.
var errCutOff = fmt.Errorf("cut off: %w", topology.ErrInvalid)

// failing is a topology store that fails for good at the worst moment: when a
// frozen move is about to commit. The mover then leaves what a crash would.
type failing struct {
	topology.Store
	mu      sync.Mutex
	commits map[int]bool // by first slot
}

func (f *failing) CompareAndSwap(ctx context.Context, next topology.Document) error {
	const fatalCommit = 8
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, move := range next.Moves {
		if move.Phase == topology.Committed {
			f.commits[move.Slots[0]] = true
		}
	}
	if len(f.commits) >= fatalCommit {
		return errCutOff
	}
	return f.Store.CompareAndSwap(ctx, next)
}
