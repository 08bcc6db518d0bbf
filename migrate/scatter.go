package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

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
	var read []bool // by slot
	for {
		r, err := c.current()
		if err != nil {
			return nil, err
		}
		if read == nil {
			read = make([]bool, r.layout.Len())
		} else if len(read) != r.layout.Len() {
			return nil, fmt.Errorf("%w layout: the slot count changed from %d to %d", ErrInvalid, len(read), r.layout.Len())
		}
		parts, err := viewUnread(ctx, r, read, fn)
		if err != nil {
			return nil, err
		}
		var refusal error
		for _, p := range parts {
			if p.refusal != nil {
				refusal = p.refusal
				continue
			}
			results = append(results, p.result)
			for _, slot := range p.slots {
				read[slot] = true
			}
		}
		if refusal == nil {
			return results, nil
		}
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

func viewUnread[Tx, R any](ctx context.Context, r routes[Tx], read []bool, fn func(context.Context, Tx, []int) (R, error)) ([]*part[R], error) {
	var parts []*part[R]
	group, ctx := errgroup.WithContext(ctx)
	owned := slotsByOwner(r.layout)
	for _, id := range slices.Sorted(maps.Keys(owned)) {
		p := &part[R]{slots: slices.DeleteFunc(owned[id], func(slot int) bool { return read[slot] })}
		if len(p.slots) == 0 {
			continue
		}
		parts = append(parts, p)
		group.Go(func() error {
			err := panics.Catch(func() error {
				return r.stores.store(id).View(ctx, Scope{Keyspace: r.layout, Slots: p.slots}, func(tx Tx) (err error) {
					p.result, err = fn(ctx, tx, slices.Clone(p.slots))
					return err
				})
			})
			if errors.Is(err, ErrFenced) {
				p.refusal = err
			} else if err != nil {
				return fmt.Errorf("migrate: reading node %q: %w", id, err)
			}
			return nil
		})
	}
	return parts, group.Wait()
}
