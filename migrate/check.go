package migrate

import (
	"context"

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
	work := &remainingWork{State: c, joined: c.Table}
	if plan != nil {
		steps, err := planning.New(plan)
		if err != nil {
			return nil, err
		}
		if work, err = remainingWorkOf(c, steps); err != nil {
			return nil, err
		}
	}
	problems, err := m.examine(ctx, work, work.joined.Layout().Nodes(), thorough)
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

// A remainingWork is a cluster together with what a plan, if there is one, has left to do to it.
type remainingWork struct {
	*cluster.State
	planning.Remainder
	joined   *keyspace.Table // with the plan's new and edited nodes
	involved []sharding.Node // those that give or take keys, or are new or readdressed
	imminent bool            // it is about to be run
}

func remainingWorkOf(c *cluster.State, r planning.Plan) (work *remainingWork, err error) {
	work = &remainingWork{State: c}
	if work.Remainder, err = r.Remaining(c.Table); err != nil {
		return nil, err
	}
	if work.joined, err = r.Joined(c.Table); err != nil {
		return nil, err
	}
	moves := map[string]bool{}
	for _, move := range work.Pairs {
		moves[move.From], moves[move.To] = true, true
	}
	known := c.Table.Members()
	for _, member := range work.joined.Layout().Nodes() {
		if old, existed := known[member.ID]; work.Cuts || moves[member.ID] || !existed || old.Addr != member.Addr {
			work.involved = append(work.involved, member)
		}
	}
	return work, nil
}

// examine returns the problems of some nodes' fences, and those that their stores find.
func (m *Mover) examine(ctx context.Context, work *remainingWork, members []sharding.Node, thorough bool) ([]Problem, error) {
	s, err := m.fleet.Survey(ctx, work.State, members, m.fleet.Config.CallTimeout)
	if err != nil {
		return nil, err
	}
	if s.Before != work.State && len(work.Pairs) > 0 {
		return nil, cluster.ErrOvertaken
	}
	return m.inspectAll(ctx, examination{work: work, survey: s, thorough: thorough}, members)
}

func (m *Mover) inspectAll(ctx context.Context, e examination, members []sharding.Node) ([]Problem, error) {
	s := e.survey
	e.owned, e.pairs, e.nodes = s.Before.Table.Owned(), map[string][]topology.Move{}, map[string]*fleet.Node{}
	for _, move := range e.work.Pairs {
		e.pairs[move.From], e.pairs[move.To] = append(e.pairs[move.From], move), append(e.pairs[move.To], move)
	}
	for _, member := range members {
		if n := m.fleet.IfOpen(member); n != nil {
			e.nodes[member.ID] = n
		}
	}
	findings := make([]Findings, len(s.Nodes))
	err := calls.Parallel(s.Nodes, func(i int, state diagnosis.NodeState) error {
		findings[i] = e.node(ctx, state)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return append(s.Problems(), diagnosis.Combine(members, findings)...), nil
}
