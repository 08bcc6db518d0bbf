package migrate

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/route"
	"github.com/sharding/sharding/query"
)

// Between returns a client whose [Gather], [Aggregate], [Sorted] and [Scatter]
// ask only the nodes that may hold a key from start up to, but not including,
// end. An empty end is no bound. Only a layout of key ranges spares any node.
// Slots hold other keys too, so the function that reads must also keep to the range.
func (c *Client[Tx]) Between(start, end string) *Client[Tx] {
	narrowed := *c
	narrowed.start, narrowed.end = start, end
	return &narrowed
}

// Gather calls fn on every store, and returns the results in no particular
// order. Each call is given slots that its store owns, in ascending order, and
// must read only rows of those slots. Every slot counts towards exactly one
// result, so no row is seen twice or missed during a move.
//
// If slots move under a call, its result is dropped and they are read again from
// their owners, until ctx ends as in [Client.Do]. Any other error ends the read,
// or with cfg.Partial is put in the [*query.PartialError] that comes with the
// other results. The results are not a snapshot of all stores at one instant.
func Gather[Tx, R any](ctx context.Context, c *Client[Tx], cfg query.Config,
	fn func(ctx context.Context, tx Tx, slots []int) (R, error),
) ([]R, error) {
	for {
		r := c.router.Current()
		if r.Err != nil {
			return nil, r.Err
		}
		results, err := gatherSlots(ctx, c, cfg, r, c.owned(r), fn)
		if !errors.Is(err, errCut) {
			return results, err
		}
	}
}

// Scatter is [Gather] on all the stores at once, with no partial result.
func Scatter[Tx, R any](ctx context.Context, c *Client[Tx], fn func(ctx context.Context, tx Tx, slots []int) (R, error)) ([]R, error) {
	return Gather(ctx, c, query.Config{Concurrency: math.MaxInt32}, fn)
}

// Aggregate is [Gather] for aggregates by group. It combines those of the same
// group, as [query.Aggregate] does.
func Aggregate[Tx any, G comparable, A any](ctx context.Context, c *Client[Tx], cfg query.Config,
	fn func(ctx context.Context, tx Tx, slots []int) (map[G]A, error), combine func(a, b A) A,
) (map[G]A, error) {
	parts, err := Gather(ctx, c, cfg, fn)
	if err != nil && len(parts) == 0 {
		return nil, err
	}
	totals := map[G]A{}
	for _, part := range parts {
		for group, value := range part {
			if total, ok := totals[group]; ok {
				value = combine(total, value)
			}
			totals[group] = value
		}
	}
	return totals, err
}

// errCut means that a read by slots must start again, because a slot no longer
// has the keys that it had.
var errCut = errors.New("migrate: the slots were cut")

// gatherSlots is Gather for some slots, which are listed in ascending order by their owners in first.
func gatherSlots[Tx, R any](ctx context.Context, c *Client[Tx], cfg query.Config, first *route.Routes[Guard[Tx]], owned map[string][]int,
	fn func(context.Context, Tx, []int) (R, error),
) ([]R, error) {
	var results []R
	read := spreadRead[Tx, int, R]{client: c, cfg: cfg}
	read.slot = func(_ *keyspace.Table, slot int) int { return slot }
	read.visit = func(ctx context.Context, r *route.Routes[Guard[Tx]], id string, slots []int) (result R, err error) {
		err = view(ctx, r, id, Scope{Slots: slots, Covered: c.covered(r.Table)}, func(tx Tx, slots []int) (err error) {
			result, err = fn(ctx, tx, slots)
			return err
		})
		return result, err
	}
	read.keep = func(_ []int, result R) { results = append(results, result) }
	var unread []int
	var err error
	if c.router.Current() == first { // the usual read does nothing for each slot
		unread, err = read.ask(ctx, first, owned)
	} else {
		unread = slices.Concat(slices.Collect(maps.Values(owned))...)
	}
	for err == nil && len(unread) > 0 {
		r := c.router.Current()
		if r.Err == nil && r.Table.Scheme() != first.Table.Scheme() {
			return nil, errCut
		}
		slices.Sort(unread)
		unread, err = read.round(ctx, r, unread)
	}
	if err != nil {
		return nil, err
	}
	return results, read.partialError()
}

// covered returns the slots that a read of a range may concern, or nil if that is all.
func (c *Client[Tx]) covered(t *keyspace.Table) []int {
	if c.start == "" && c.end == "" {
		return nil
	}
	return t.Scan(c.start, c.end)
}

// owned returns the slots that a read covers, by their owners. The caller must not change them.
func (c *Client[Tx]) owned(r *route.Routes[Guard[Tx]]) map[string][]int {
	if c.start == "" && c.end == "" {
		return r.Owned()
	}
	owned := map[string][]int{}
	for _, slot := range c.covered(r.Table) {
		owned[r.Table.Owner(slot)] = append(owned[r.Table.Owner(slot)], slot)
	}
	return owned
}
