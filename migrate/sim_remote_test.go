//go:build go1.25

package migrate_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// A remoteTopology never notifies, so its followers are as stale as they can be.
type remoteTopology struct {
	from  *process
	store topology.Store
}

func (r remoteTopology) Load(ctx context.Context) (topology.Document, error) {
	return call(ctx, r.from, "loads the topology", r.store.Load)
}

func (r remoteTopology) CompareAndSwap(ctx context.Context, next topology.Document) error {
	next.Moves = slices.Clone(next.Moves)
	return send(ctx, r.from, fmt.Sprint("swaps in version ", next.Version, " ", next.Moves), func(ctx context.Context) error {
		return r.store.CompareAndSwap(ctx, next)
	})
}

func (remoteTopology) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(func(topology.Document, error) bool) { <-ctx.Done() }
}

// A remoteStore is one process's connection to one node.
type remoteStore struct {
	from  *process
	node  string
	store adapter
}

func (r remoteStore) label(verb string, scope migrate.Scope, detail ...any) string {
	return fmt.Sprint(verb, " ", r.node, " ", scope.Slots, scope.Keys, detail)
}

func (r remoteStore) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	return call(ctx, r.from, "reads the fences of "+r.node, func(ctx context.Context) ([]migrate.Fence, error) {
		return r.store.Fences(ctx, keyspace)
	})
}

func (r remoteStore) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return send(ctx, r.from, r.label("advances", scope, to), func(ctx context.Context) error {
		return r.store.Advance(ctx, scope, to)
	})
}

func (r remoteStore) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	return send(ctx, r.from, r.label("imports to", scope, epoch, seq), func(ctx context.Context) error {
		return r.store.Import(ctx, scope, epoch, seq, batch)
	})
}

func (r remoteStore) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) ([]migrate.Mark, error) {
	marks, err := call(ctx, r.from, r.label("reads the marks of", scope, epoch), func(ctx context.Context) ([]migrate.Mark, error) {
		return r.store.Marks(ctx, scope, epoch, limit)
	})
	slices.SortFunc(marks, func(a, b migrate.Mark) int { return strings.Compare(a.Key, b.Key) })
	return marks, err
}

func (r remoteStore) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	return send(ctx, r.from, r.label("unmarks", scope, epoch), func(ctx context.Context) error {
		return r.store.Unmark(ctx, scope, epoch, marks)
	})
}

func (r remoteStore) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	return send(ctx, r.from, r.label("purges", scope, epoch), func(ctx context.Context) error {
		return r.store.Purge(ctx, scope, epoch)
	})
}

func (r remoteStore) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		yield(call(ctx, r.from, r.label("lists", scope), func(ctx context.Context) ([]string, error) {
			return sortedKeys(ctx, r.store, scope), nil
		}))
	}
}

// Export reads one key per call and batch, as a store without snapshots might.
func (r remoteStore) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		keys := scope.Keys
		if len(keys) == 0 {
			keys = sortedKeys(ctx, r.store, scope)
		}
		for _, key := range keys {
			one := migrate.Scope{Keyspace: scope.Keyspace, Slots: scope.Slots, Keys: []string{key}}
			batch, err := call(ctx, r.from, r.label("exports", one), func(ctx context.Context) (migrate.Batch, error) {
				for batch, err := range r.store.Export(ctx, one) {
					return batch, err
				}
				return migrate.Batch{}, nil
			})
			if (err != nil || batch.Data != nil) && !yield(batch, err) {
				return
			}
		}
	}
}

// Do keeps the transaction open for a step, so that fences can move around it.
func (r remoteStore) Do(ctx context.Context, c migrate.Call, fn func(*migrate.MemoryTx) error) error {
	return send(ctx, r.from, "calls "+r.node+" for "+c.Key, func(ctx context.Context) error {
		return r.store.Do(ctx, c, func(tx *migrate.MemoryTx) error {
			r.from.net.park(nil, r.from.name+" commits on "+r.node)
			return fn(tx)
		})
	})
}

// View is not subject to faults, which would only end the scatter.
func (r remoteStore) View(ctx context.Context, scope migrate.Scope, fn func(*migrate.MemoryTx) error) error {
	r.from.net.park(nil, r.from.name+" opens a view of "+r.node)
	return r.store.View(ctx, scope, func(tx *migrate.MemoryTx) error {
		r.from.net.park(nil, r.from.name+" reads the view of "+r.node)
		return fn(tx)
	})
}
