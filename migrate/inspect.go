package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/topology"
)

// An examination asks each store for its own problems, once the fences have been read.
type examination struct {
	work     *remainingWork
	pairs    map[string][]topology.Move // by each of their two nodes
	survey   *diagnosis.Survey
	thorough bool
	glance   bool
	owned    map[string][]int
	nodes    map[string]*fleet.Node // those that would open
}

func (e examination) node(ctx context.Context, state diagnosis.NodeState) (found Findings) {
	n := e.nodes[state.ID]
	emptied := errors.Is(state.Err, ErrUnprepared) && len(e.owned[state.ID]) > 0 // its store would advise setting it up, which hides the loss
	if n == nil || emptied || errors.Is(state.Err, ErrUnreachable) || errors.Is(state.Err, ErrScheme) {
		return found
	}
	in := Inspection{Keyspace: state.Table, Owned: e.owned[state.ID], Thorough: e.thorough, Brief: e.work.imminent || e.glance, Glance: e.glance}
	if e.survey.Before.Cut() != nil { // rows may bear either slot
		in.Thorough = false
	}
	if state.Table != e.survey.Before.Table {
		in.Owned = state.Table.OwnedBy(state.ID)
	}
	if slot := e.survey.Before.Table.Slot(GlobalKey); e.thorough && e.survey.Before.Moving()[slot] == nil {
		if owner := e.nodes[e.survey.Before.Table.Owner(slot)]; owner != nil {
			in.Globals = owner.Store
		}
	}
	var arriving []int
	for _, move := range e.pairs[state.ID] {
		if move.To == state.ID {
			arriving = append(arriving, move.Slots...)
		}
		if target := e.nodes[move.To]; move.From == state.ID && target != nil {
			in.Leaving = append(in.Leaving, Departure{Slots: move.Slots, Node: move.To, Store: target.Store})
		} else if source := e.nodes[move.From]; move.To == state.ID && source != nil {
			in.Arriving = append(in.Arriving, Departure{Slots: move.Slots, Node: move.From, Store: source.Store})
		}
	}

	var err error
	if n.Inspector != nil {
		found, err = e.inspect(ctx, n, in)
	}
	// A store with problems may be unable to list its keys, and that failure would be no news.
	if err == nil && state.Err == nil && cluster.All(found.Problems, func(p Problem) bool { return p.Warning || e.thorough && p.Kind != KindUnready }) {
		var strays []Problem
		strays, err = e.strays(ctx, n, state, cluster.Union(arriving))
		found.Problems = append(found.Problems, strays...)
	}
	if err != nil && state.Err == nil {
		found.Problems = append(found.Problems, diagnosis.OfFailure(err))
	}
	return found
}

func (e examination) inspect(ctx context.Context, n *fleet.Node, in Inspection) (found Findings, err error) {
	ask := func(ctx context.Context) (err error) {
		found, err = n.Inspector.Inspect(ctx, in)
		return err
	}
	switch {
	case e.thorough: // it reads every row, for however long that takes
		err = n.Failure("inspecting", calls.Retry(ctx, func() error { return ask(ctx) }))
	case e.glance:
		err = n.Call(ctx, "inspecting", ask)
	default:
		err = n.LongCall(ctx, "inspecting", ask)
	}
	return found, err
}

// strays looks for rows of other nodes' slots: in those that are to arrive,
// where an abort would purge them, or else everywhere.
func (e examination) strays(ctx context.Context, n *fleet.Node, state diagnosis.NodeState, slots []int) ([]Problem, error) {
	if e.thorough {
		slots = cluster.Union(state.Table.Slots())
	}
	moving := e.survey.Before.Moving()
	slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil })
	if len(slots) == 0 {
		return nil, nil
	}
	const enough = 10_000
	strays := map[int]string{} // a key of each slot
	scope := Scope{Keyspace: state.Table, Slots: slots}
	note := func(keys []string) error {
		for _, key := range keys {
			if slot := state.Table.Slot(key); state.Table.Owner(slot) != state.ID && len(strays) < enough {
				strays[slot] = key
			}
		}
		return ctx.Err()
	}
	err := calls.Retry(ctx, func() error { return n.Keys(ctx, scope, note) })
	if err != nil || len(strays) == 0 {
		return nil, err
	}
	// Rows of a move that began during the listing are no strays. Its fences have a later epoch.
	fences, err := n.Fences(ctx, scope.Keyspace)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(strays, func(slot int, _ string) bool {
		return moving[slot] != nil || fences.At(slot).Epoch > e.survey.Before.Version
	})
	if slots = slices.Sorted(maps.Keys(strays)); len(slots) == 0 {
		return nil, nil
	}
	return []Problem{{
		Kind: KindMisplaced, Slots: slots,
		Detail: fmt.Sprintf("it already holds rows of slots that it does not own, such as key %.80q, whose owner is %q", strays[slots[0]], state.Table.Owner(slots[0])),
		Cure:   "copy to the owner any that are wanted, and delete them here",
	}}, nil
}
