//go:build go1.25

package migrate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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
	from *process
	*server
}

func (r remoteStore) label(verb string, scope migrate.Scope, detail ...any) string {
	label := fmt.Sprint(verb, " ", r.id, " ", scope.Slots)
	if len(scope.Keys) > 0 {
		label += fmt.Sprint(" ", scope.Keys)
	}
	return strings.TrimSpace(label + " " + fmt.Sprintln(detail...))
}

// ask gives op the store that the server has when the request arrives. A hung
// server takes it in, and acts on it when it wakes.
func ask[R any](ctx context.Context, r remoteStore, label string, op func(context.Context, simStore) (R, error)) (R, error) {
	return call(ctx, r.from, label, func(ctx context.Context) (result R, err error) {
		if wait := r.hangsFor(); wait > 0 {
			select {
			case <-time.After(wait):
				r.from.net.park(nil, "woken "+r.from.name+" "+label)
			case <-ctx.Done():
				if r.from.mover {
					r.from.net.later(r.hangsFor(), label, func() { _, _ = op(context.WithoutCancel(ctx), r.store()) })
				}
				return result, ctx.Err()
			}
		}
		return op(ctx, r.store())
	})
}

func tell(ctx context.Context, r remoteStore, label string, op func(context.Context, simStore) error) error {
	_, err := ask(ctx, r, label, func(ctx context.Context, s simStore) (struct{}, error) { return struct{}{}, op(ctx, s) })
	return err
}

// Features never change, and so are not worth a step.
func (r remoteStore) Features(ctx context.Context) (migrate.Features, error) {
	features, err := r.store().Features(ctx)
	features.Patches = r.patches
	return features, err
}

func (remoteStore) Upgrade(context.Context) error { return nil }

func (r remoteStore) Stamp(ctx context.Context, schema bool) (migrate.Stamp, error) {
	if !r.stamps {
		return migrate.Stamp{}, nil
	}
	return ask(ctx, r, "reads the stamp of "+r.id, func(ctx context.Context, s simStore) (migrate.Stamp, error) { return s.Stamp(ctx, schema) })
}

func (r remoteStore) AwaitStandbys(ctx context.Context) error {
	if !r.replicates {
		return nil
	}
	return tell(ctx, r, "awaits the standby of "+r.id, func(context.Context, simStore) error {
		r.replicate()
		return nil
	})
}

func (remoteStore) StandbyLag(context.Context) (time.Duration, error) { return 0, nil }

func (r remoteStore) Recut(ctx context.Context, cut migrate.Cut) error {
	return tell(ctx, r, fmt.Sprint("cuts ", r.id, " ", cut.Old, " into ", cut.New, " ", cut.Epoch), func(ctx context.Context, s simStore) error {
		return s.Recut(ctx, cut)
	})
}

func (r remoteStore) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	var harmed atomic.Bool
	fences, err := ask(ctx, r, "reads the fences of "+r.id+" "+keyspace.Scheme(), func(ctx context.Context, s simStore) ([]migrate.Fence, error) {
		harmed.Store(r.harmed.Load())
		return s.Fences(ctx, keyspace)
	})
	if err == nil && harmed.Load() {
		r.from.sawHarm.Store(true)
	}
	return fences, err
}

func (r remoteStore) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return tell(ctx, r, r.label("advances", scope, "to", to), func(ctx context.Context, s simStore) error { return s.Advance(ctx, scope, to) })
}

func (r remoteStore) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	return tell(ctx, r, r.label("imports to", scope, "batch", seq, "of", epoch), func(ctx context.Context, s simStore) error {
		return s.Import(ctx, scope, epoch, seq, batch)
	})
}

func (r remoteStore) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) ([]migrate.Mark, error) {
	marks, err := ask(ctx, r, r.label("reads the marks of", scope, "in", epoch), func(ctx context.Context, s simStore) ([]migrate.Mark, error) {
		return s.Marks(ctx, scope, epoch, limit)
	})
	slices.SortFunc(marks, func(a, b migrate.Mark) int { return strings.Compare(a.Key, b.Key) })
	return marks, err
}

func (r remoteStore) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	return tell(ctx, r, r.label("unmarks", scope, "in", epoch), func(ctx context.Context, s simStore) error {
		return s.Unmark(ctx, scope, epoch, marks)
	})
}

// Patches yields one for each marked key, with the mark as its receipt.
func (r remoteStore) Patches(ctx context.Context, scope migrate.Scope, epoch uint64) iter.Seq2[migrate.Patch, error] {
	return func(yield func(migrate.Patch, error) bool) {
		marks, err := r.Marks(ctx, scope, epoch, len(simKeys))
		if err != nil {
			yield(migrate.Patch{}, err)
			return
		}
		for _, mark := range marks {
			var patch migrate.Patch
			scope.Keys = []string{mark.Key}
			for patch.Batch, err = range r.Export(ctx, scope) {
				break
			}
			patch.Batch.Delete = scope.Keys
			patch.Receipt, _ = json.Marshal(mark)
			if !yield(patch, err) || err != nil {
				return
			}
		}
	}
}

func (r remoteStore) Acknowledge(ctx context.Context, scope migrate.Scope, epoch uint64, receipt []byte) error {
	var mark migrate.Mark
	if err := json.Unmarshal(receipt, &mark); err != nil {
		return err
	}
	return r.Unmark(ctx, scope, epoch, []migrate.Mark{mark})
}

func (r remoteStore) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	scope.Pace = nil // a late purge has no mover to call
	return tell(ctx, r, r.label("purges", scope, "in", epoch), func(ctx context.Context, s simStore) error { return s.Purge(ctx, scope, epoch) })
}

func (r remoteStore) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		yield(ask(ctx, r, r.label("lists", scope), func(ctx context.Context, s simStore) ([]string, error) {
			return sortedKeys(ctx, s, scope), nil
		}))
	}
}

// Export reads one key per call and batch, as a store without snapshots might.
func (r remoteStore) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		keys := scope.Keys
		if len(keys) == 0 {
			keys = sortedKeys(ctx, r.store(), scope)
		}
		for _, key := range keys {
			one := migrate.Scope{Keyspace: scope.Keyspace, Slots: scope.Slots, Keys: []string{key}}
			batch, err := ask(ctx, r, r.label("exports", one), func(ctx context.Context, s simStore) (migrate.Batch, error) {
				for batch, err := range s.Export(ctx, one) {
					if r.unverified {
						batch = migrate.Batch{Data: batch.Data}
					}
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
	return tell(ctx, r, "calls "+r.id+" for "+c.Key, func(ctx context.Context, s simStore) error {
		life := r.memory()
		return s.Do(ctx, c, func(tx *migrate.MemoryTx) error {
			if r.from.net.park(nil, r.from.name+" commits on "+r.id); r.memory() != life {
				return errLost
			}
			r.from.talkingTo = r.server
			return fn(tx)
		})
	})
}

// View is not subject to faults, which would only end the scatter.
func (r remoteStore) View(ctx context.Context, scope migrate.Scope, fn func(*migrate.MemoryTx) error) error {
	r.from.net.park(nil, r.from.name+" opens a view of "+r.id)
	return r.store().View(ctx, scope, func(tx *migrate.MemoryTx) error {
		r.from.net.park(nil, r.from.name+" reads the view of "+r.id)
		return fn(tx)
	})
}
