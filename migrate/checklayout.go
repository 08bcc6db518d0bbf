package migrate

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
)

// CheckLayout tells, before [Mover.InitLayout], what is wrong with the nodes that
// are to form a cluster. It changes nothing. If thorough, it reads every key, and
// reports rows that are not where layout puts them: from an inspector that is also
// a [Store] it lists the keys, and any other has to look for itself.
func CheckLayout(ctx context.Context, layout sharding.Rebalancer, thorough bool, open func(sharding.Node) (Inspector, error)) ([]Problem, error) {
	t, err := cluster.TableOf(layout)
	if err != nil {
		return nil, err
	}
	if t, err = t.First(); err != nil {
		return nil, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	members, owned := layout.Nodes(), t.Owned()
	findings := make([]Findings, len(members))
	err = calls.Parallel(members, func(i int, member sharding.Node) error {
		found := &findings[i]
		inspector, err := open(member)
		if err == nil {
			*found, err = inspector.Inspect(ctx, Inspection{Keyspace: t, Owned: owned[member.ID], Thorough: thorough})
		}
		if store, ok := inspector.(Store); ok && err == nil && thorough && cluster.All(found.Problems, func(p Problem) bool { return p.Warning }) {
			var strays []Problem
			strays, err = straysOf(ctx, store, member.ID, t)
			found.Problems = append(found.Problems, strays...)
		}
		if err != nil {
			found.Problems = append(found.Problems, diagnosis.OfFailure(err))
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return diagnosis.Combine(members, findings), nil
}

// straysOf reports the first key that the layout refuses, or puts on another node.
func straysOf(ctx context.Context, store Store, id string, t *keyspace.Table) ([]Problem, error) {
	for keys, err := range store.Keys(ctx, Scope{Keyspace: t, Slots: cluster.Union(t.Slots())}) {
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			p := Problem{Kind: KindMisplaced, Cure: "correct the layout, or else move or delete all such keys"}
			if err := t.CheckKey(key); err != nil {
				p.Detail = err.Error()
			} else if owner := t.Owner(t.Slot(key)); owner != id {
				p.Detail = fmt.Sprintf("it holds key %.80q, which the layout puts on %q", key, owner)
			} else {
				continue
			}
			return []Problem{p}, nil
		}
	}
	return nil, nil
}
