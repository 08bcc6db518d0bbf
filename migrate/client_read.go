package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/internal/route"
	"github.com/sharding/sharding/query"
)

// A spreadRead asks the owners of some items, which are slots or keys, in as many
// rounds as it takes for none to refuse.
type spreadRead[Tx, Item, R any] struct {
	client *Client[Tx]
	cfg    query.Config
	slot   func(*keyspace.Table, Item) int
	visit  func(ctx context.Context, r *route.Routes[Guard[Tx]], id string, items []Item) (R, error)
	keep   func(items []Item, result R)
	lose   func(items []Item, err error) // optional; a partial read has given up on them

	waiting time.Time
	failed  map[string]error
}

// A visitError carries a node's error through package query, which would name the node again.
type visitError struct{ error }

func (e visitError) Unwrap() error { return e.error }

// round returns the items that are to be read again.
func (g *spreadRead[Tx, Item, R]) round(ctx context.Context, r *route.Routes[Guard[Tx]], items []Item) (refused []Item, err error) {
	if r.Err != nil {
		return nil, r.Err
	}
	wanted := map[string][]Item{}
	for _, item := range items {
		owner := r.Table.Owner(g.slot(r.Table, item))
		wanted[owner] = append(wanted[owner], item)
	}
	return g.ask(ctx, r, wanted)
}

// ask is round for items that are grouped by their owners already. It does not change them.
func (g *spreadRead[Tx, Item, R]) ask(ctx context.Context, r *route.Routes[Guard[Tx]], wanted map[string][]Item) (refused []Item, err error) {
	type answer struct {
		result  R
		refusal error
	}
	replies, err := query.Scatter(ctx, g.cfg, slices.Sorted(maps.Keys(wanted)), func(ctx context.Context, id string) (answer, error) {
		result, err := g.visit(ctx, r, id, wanted[id])
		if err != nil && !errors.Is(err, ErrFenced) {
			return answer{}, visitError{cluster.Blame(id, err)}
		}
		return answer{result, cluster.Blame(id, err)}, nil
	})
	var visit visitError
	if partial, ok := err.(*query.PartialError); ok { //nolint:errorlint // one that is wrapped is fn's own
		for id, err := range partial.Failed {
			g.giveUp(id, wanted[id], err)
		}
	} else if errors.As(err, &visit) {
		return nil, fmt.Errorf("migrate: reading %w", visit.error)
	} else if err != nil {
		return nil, err
	}

	var refusers []string
	var refusal error
	for _, reply := range replies {
		if reply.Value.refusal == nil {
			g.keep(wanted[reply.Node], reply.Value.result)
			continue
		}
		refusers, refusal = append(refusers, reply.Node), reply.Value.refusal
		refused = append(refused, wanted[reply.Node]...)
	}
	if refusal == nil {
		return nil, nil
	}
	if err = g.client.router.Await(ctx, &g.waiting, r.Version, refusal); !g.cfg.Partial || !errors.Is(err, ErrUnavailable) {
		return refused, err
	}
	for _, id := range refusers {
		g.giveUp(id, wanted[id], err)
	}
	return nil, nil
}

func (g *spreadRead[Tx, Item, R]) giveUp(id string, items []Item, err error) {
	err = cluster.Blame(id, err)
	if g.lose != nil {
		g.lose(items, err)
	}
	if g.failed == nil {
		g.failed = map[string]error{}
	}
	g.failed[id] = unnamed(id, err)
}

// unnamed takes the node's name off an error, since a PartialError names it already.
func unnamed(id string, err error) error {
	if named := new(NodeError); errors.As(err, &named) && named.Node == id {
		return named.Err
	}
	return err
}

func (g *spreadRead[Tx, Item, R]) partialError() error {
	if g.failed == nil {
		return nil
	}
	return &query.PartialError{Failed: g.failed}
}

// view reads some of a node's slots. During a cut a row may carry either of its
// slots, and nothing moves, so fn is given all that the node has.
func view[Tx any](ctx context.Context, r *route.Routes[Guard[Tx]], id string, scope Scope, fn func(Tx, []int) error) error {
	under := func(t *keyspace.Table, slots []int) error {
		scope.Keyspace, scope.Slots = t, slots
		return panics.Catch(func() error {
			return r.Store(id).View(ctx, scope, func(tx Tx) error { return fn(tx, slices.Clone(slots)) })
		})
	}
	if r.Before == nil {
		return under(r.Table, scope.Slots)
	}
	old := r.Before.OwnedBy(id)
	scope.Covered = nil
	if err := under(r.Table, cluster.Union(old, r.Table.OwnedBy(id))); !errors.Is(err, ErrFenced) {
		return err
	}
	return under(r.Before, old)
}
