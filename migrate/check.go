package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/planning"
	"github.com/sharding/sharding/topology"
)

// Check compares the topology with every store, and returns all the problems
// that it finds. Given a plan, which may be nil, it also returns what is in that
// plan's way. It changes nothing, and is safe while a mover is at work.
//
// The error is for a topology that cannot be read or a plan that cannot be
// used. A node that cannot be reached is a problem.
func (m *Mover) Check(ctx context.Context, plan *sharding.Plan) ([]Problem, error) {
	return m.check(ctx, plan, false)
}

// Verify is [Mover.Check] with no plan, and also reads every key, to find rows
// that are anywhere but on their owner. It passes over slots that move meanwhile.
func (m *Mover) Verify(ctx context.Context) ([]Problem, error) { return m.check(ctx, nil, true) }

func (m *Mover) check(ctx context.Context, plan *sharding.Plan, thorough bool) ([]Problem, error) {
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return nil, err
	}
	v := &pending{State: c, joined: c.Table}
	if plan != nil {
		steps, err := planning.New(plan)
		if err != nil {
			return nil, err
		}
		if v, err = newPending(c, steps); err != nil {
			return nil, err
		}
	}
	problems, err := m.examine(ctx, v, v.joined.Layout().Nodes(), thorough)
	if err != nil || !c.Busy() {
		return problems, err
	}
	h, _, alive, err := heartbeat.Await(ctx, m.fleet, calls.ShortTimeout)
	if err != nil || alive {
		return problems, err
	}
	now, err := m.fleet.Load(ctx)
	if err != nil {
		return nil, err
	}
	return append(problems, diagnosis.Stuck(c, now, !h.Absent())...), nil
}

// A pending is a cluster together with what a plan, if there is one, has left to do to it.
type pending struct {
	*cluster.State
	planning.Remainder
	joined   *keyspace.Table // with the plan's new and edited nodes
	involved []sharding.Node // those that give or take keys, or are new or readdressed
	imminent bool            // it is about to be run
}

func newPending(c *cluster.State, r planning.Plan) (v *pending, err error) {
	v = &pending{State: c}
	if v.Remainder, err = r.Remaining(c.Table); err != nil {
		return nil, err
	}
	if v.joined, err = r.Joined(c.Table); err != nil {
		return nil, err
	}
	moves := map[string]bool{}
	for _, move := range v.Pairs {
		moves[move.From], moves[move.To] = true, true
	}
	known := c.Table.Members()
	for _, member := range v.joined.Layout().Nodes() {
		if old, existed := known[member.ID]; v.Cuts || moves[member.ID] || !existed || old.Addr != member.Addr {
			v.involved = append(v.involved, member)
		}
	}
	return v, nil
}

// examine returns the problems of some nodes' fences, and those that their stores find.
func (m *Mover) examine(ctx context.Context, v *pending, members []sharding.Node, thorough bool) ([]Problem, error) {
	s, err := m.fleet.Survey(ctx, v.State, members, m.fleet.Config.CallTimeout)
	if err != nil {
		return nil, err
	}
	if s.Before != v.State && len(v.Pairs) > 0 {
		return nil, cluster.ErrOvertaken
	}
	e := examination{pending: v, survey: s, thorough: thorough, owned: s.Before.Table.Owned(), pairs: map[string][]topology.Move{}, nodes: map[string]*fleet.Node{}}
	for _, move := range v.Pairs {
		e.pairs[move.From], e.pairs[move.To] = append(e.pairs[move.From], move), append(e.pairs[move.To], move)
	}
	for _, member := range members {
		if n := m.fleet.IfOpen(member); n != nil {
			e.nodes[member.ID] = n
		}
	}
	findings := make([]Findings, len(s.Nodes))
	err = calls.Parallel(s.Nodes, func(i int, state diagnosis.NodeState) error {
		findings[i] = e.node(ctx, state)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return append(s.Problems(), diagnosis.Combine(members, findings)...), nil
}

// An examination asks each store for its own problems, once the fences have been read.
type examination struct {
	pending  *pending
	pairs    map[string][]topology.Move // by each of their two nodes
	survey   *diagnosis.Survey
	thorough bool
	owned    map[string][]int
	nodes    map[string]*fleet.Node // those that would open
}

func (e examination) node(ctx context.Context, v diagnosis.NodeState) (found Findings) {
	n := e.nodes[v.ID]
	if n == nil || errors.Is(v.Err, ErrUnreachable) || errors.Is(v.Err, ErrScheme) {
		return found
	}
	in := Inspection{Keyspace: v.Table, Owned: e.owned[v.ID], Thorough: e.thorough, Brief: e.pending.imminent}
	if e.survey.Before.Cut() != nil { // rows may bear either slot
		in.Thorough = false
	}
	if v.Table != e.survey.Before.Table {
		in.Owned = v.Table.OwnedBy(v.ID)
	}
	var arriving []int
	for _, move := range e.pairs[v.ID] {
		if move.To == v.ID {
			arriving = append(arriving, move.Slots...)
		}
		if target := e.nodes[move.To]; move.From == v.ID && target != nil {
			in.Leaving = append(in.Leaving, Departure{Slots: move.Slots, Node: move.To, Store: target.Store})
		} else if source := e.nodes[move.From]; move.To == v.ID && source != nil {
			in.Arriving = append(in.Arriving, Departure{Slots: move.Slots, Node: move.From, Store: source.Store})
		}
	}

	var err error
	if n.Inspector != nil {
		err = n.Failure("inspecting", calls.Retry(ctx, func() (err error) {
			found, err = e.inspect(ctx, n, in)
			return err
		}))
	}
	// A store with problems may be unable to list its keys, and that failure would be no news.
	if err == nil && v.Err == nil && cluster.All(found.Problems, func(p Problem) bool { return p.Warning || e.thorough && p.Kind != KindUnready }) {
		var strays []Problem
		strays, err = e.strays(ctx, n, v, cluster.Union(arriving))
		found.Problems = append(found.Problems, strays...)
	}
	if err != nil && v.Err == nil {
		found.Problems = append(found.Problems, diagnosis.OfFailure(err))
	}
	return found
}

func (e examination) inspect(ctx context.Context, n *fleet.Node, in Inspection) (found Findings, err error) {
	if e.thorough {
		return n.Inspector.Inspect(ctx, in)
	}
	err = calls.Within(ctx, n.BatchTimeout(), func(ctx context.Context) (err error) {
		found, err = n.Inspector.Inspect(ctx, in)
		return err
	})
	return found, err
}

// strays looks for rows of other nodes' slots: in those that are to arrive,
// where an abort would purge them, or else everywhere.
func (e examination) strays(ctx context.Context, n *fleet.Node, v diagnosis.NodeState, slots []int) ([]Problem, error) {
	if e.thorough {
		slots = cluster.Union(v.Table.Slots())
	}
	moving := e.survey.Before.Moving()
	slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil })
	if len(slots) == 0 {
		return nil, nil
	}
	const enough = 10_000
	strays := map[int]string{} // a key of each slot
	scope := Scope{Keyspace: v.Table, Slots: slots}
	note := func(keys []string) error {
		for _, key := range keys {
			if slot := v.Table.Slot(key); v.Table.Owner(slot) != v.ID && len(strays) < enough {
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
		Detail: fmt.Sprintf("it already holds rows of slots that it does not own, such as key %.80q, whose owner is %q", strays[slots[0]], v.Table.Owner(slots[0])),
		Cure:   "copy to the owner any that are wanted, and delete them here",
	}}, nil
}
