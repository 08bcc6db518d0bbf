package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/panics"
)

// Scatter calls fn on every store at once, and returns the results in no
// particular order. Each call is given slots that its store owns, in ascending
// order, and must read only rows of those slots. Every slot counts towards
// exactly one result, so no row is seen twice or missed during a move.
//
// If slots move under a call, its result is dropped and they are read again from
// their owners, until ctx ends as in [Client.Do]. Any other error ends the
// scatter. The results are not a snapshot of all stores at one instant.
func Scatter[Tx, R any](ctx context.Context, c *Client[Tx], fn func(ctx context.Context, tx Tx, slots []int) (R, error)) ([]R, error) {
	var results []R
	var waiting time.Time
	var scheme string
	var unread []int
	for {
		r := c.current()
		if r.err != nil {
			return nil, r.err
		}
		if r.table.Scheme() != scheme { // after a cut, a slot no longer has the keys that were read
			scheme, results, unread = r.table.Scheme(), nil, r.table.Scan("", "")
		}
		parts, err := viewAll(ctx, r, unread, fn)
		if err != nil {
			return nil, err
		}
		var refusal error
		unread = nil
		for _, p := range parts {
			if p.refusal != nil {
				refusal, unread = p.refusal, append(unread, p.slots...)
			} else {
				results = append(results, p.result)
			}
		}
		if refusal == nil {
			return results, nil
		}
		slices.Sort(unread)
		if err := c.await(ctx, &waiting, r.version, refusal); err != nil {
			return nil, err
		}
	}
}

// A part is one store's answer to a scatter.
type part[R any] struct {
	slots   []int
	result  R
	refusal error
}

func viewAll[Tx, R any](ctx context.Context, r *routes[Tx], slots []int, fn func(context.Context, Tx, []int) (R, error)) ([]*part[R], error) {
	wanted := map[string][]int{}
	for _, slot := range slots {
		wanted[r.table.Owner(slot)] = append(wanted[r.table.Owner(slot)], slot)
	}
	var parts []*part[R]
	group, ctx := errgroup.WithContext(ctx)
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		p := &part[R]{slots: wanted[id]}
		parts = append(parts, p)
		spawn(group, func() error {
			err := r.view(ctx, id, p.slots, func(tx Tx, slots []int) (err error) {
				p.result, err = fn(ctx, tx, slots)
				return err
			})
			if errors.Is(err, ErrFenced) {
				p.refusal = blame(id, err)
			} else if err != nil {
				return fmt.Errorf("migrate: reading %w", blame(id, err))
			}
			return nil
		})
	}
	return parts, group.Wait()
}

// view reads some of a node's slots. During a cut a row may carry either of its
// slots, and nothing moves, so fn is given all that the node has.
func (r *routes[Tx]) view(ctx context.Context, id string, slots []int, fn func(Tx, []int) error) error {
	under := func(t *keyspace.Table, slots []int) error {
		return panics.Catch(func() error {
			return r.store(id).View(ctx, Scope{Keyspace: keyspaceOf(t), Slots: slots}, func(tx Tx) error { return fn(tx, slices.Clone(slots)) })
		})
	}
	if r.before == nil {
		return under(r.table, slots)
	}
	old := r.before.Owned()[id]
	if err := under(r.table, sortedUnion(old, r.table.Owned()[id])); !errors.Is(err, ErrFenced) {
		return err
	}
	return under(r.before, old)
}
