package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// Run moves keys until the topology's layout is plan.To. New nodes join the
// layout first, and those that the plan removes leave it last. A plan that
// changes pins, ranges or the slot count needs every node.
//
// Run begins with [Mover.Recover], so it takes over from any other mover;
// [Mover.TryRun] does not. It then refuses, with [ErrUnprepared], if
// [Mover.Check] finds more than a warning on a node that takes part.
//
// If it fails, or ctx ends, it aborts the moves it was copying and keeps those
// it had committed. To go on, call [Mover.Resume], run the same plan again, or
// plan afresh from the topology's layout.
func (m *Mover) Run(ctx context.Context, plan *sharding.Plan) error {
	return m.run(ctx, plan, takeOver)
}

// TryRun is [Mover.Run], except that it fails with [ErrBusy] if another mover is
// alive. It takes five seconds to be sure that one is dead. If the topology
// store keeps no [topology.Notes], any move under way counts as a live mover's.
func (m *Mover) TryRun(ctx context.Context, plan *sharding.Plan) error {
	return m.run(ctx, plan, giveWay)
}

func (m *Mover) run(ctx context.Context, plan *sharding.Plan, manner manner) (err error) {
	route, err := newRoute(plan)
	if err != nil {
		return err
	}
	meter := newMeter(m)
	return m.holding(ctx, manner, meter, func(ctx context.Context) (err error) {
		defer func() {
			m.emit(Event{MoveStatus: MoveStatus{Step: StepEnded}, Elapsed: time.Since(meter.start), Err: err})
		}()
		return m.follow(ctx, route, meter)
	})
}

func (m *Mover) follow(ctx context.Context, route route, meter *meter) error {
	if err := m.recoverAll(ctx); err != nil {
		return err
	}
	involved, err := m.prepare(ctx, route)
	if err != nil {
		return err
	}
	saved := m.savePlan(ctx, route)
	defer meter.throttle.watch(ctx, m, involved)()

	c, err := m.cut(ctx, route.refined, meter)
	if err != nil {
		return err
	}
	if err := m.moveAll(ctx, c, route, meter); err != nil {
		return err
	}
	if c, err = m.cut(ctx, route.coarsened, meter); err != nil {
		return err
	}
	// A node may have lost its other slots since its last move, in this run or an earlier one.
	if err := m.requireSound(ctx, c, involved); err != nil {
		return err
	}
	if err := m.requireNoContradiction(ctx, c, route.takersBesides(involved)); err != nil {
		return err
	}
	if _, err := m.editNodes(ctx, route.left); err != nil {
		return err
	}
	m.finishPlan(ctx, saved)
	return nil
}

// prepare checks the plan against the topology and the stores, and adds its new
// nodes to the layout. It returns the nodes that take part.
func (m *Mover) prepare(ctx context.Context, route route) ([]sharding.Node, error) {
	c, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	v, err := newVoyage(c, route)
	if err != nil {
		return nil, err
	}
	v.imminent = true
	problems, err := m.examine(ctx, v, v.involved, false)
	if err != nil {
		return nil, err
	}
	// Where a difference between nodes would harm a move, the adapter says so itself.
	if err := m.refuse(slices.DeleteFunc(problems, func(p Problem) bool { return p.Kind == KindDiverged && p.Node == "" })); err != nil {
		return nil, err
	}
	if c.unfenced() {
		if err := m.confirmFenced(ctx, c); err != nil {
			return nil, err
		}
	}
	owned := c.table.Owned()
	err = independently(v.involved, func(_ int, member sharding.Node) error {
		return m.enrol(ctx, c, member, len(owned[member.ID]) > 0, v.cuts)
	})
	if err != nil {
		return nil, fmt.Errorf("migrate: %w", err)
	}
	_, err = m.editNodes(ctx, func(c *cluster) (*keyspace.Table, error) { return route.joined(c.table) })
	return v.involved, err
}

// enrol brings a node that may be new to the cluster's format and scheme.
func (m *Mover) enrol(ctx context.Context, c *cluster, member sharding.Node, owns, cuts bool) error {
	n, err := m.node(ctx, member)
	if err != nil {
		return err
	}
	if err := n.upgrade(ctx); err != nil {
		return err
	}
	switch {
	case cuts && n.cutter == nil:
		return blame(n.id, errCannotCut)
	case keyspace.CutEpoch(c.table.Scheme()) == 0 || owns:
		return nil
	}
	// A node that once left has missed the cuts since.
	err = n.recut(ctx, Cut{Epoch: keyspace.CutEpoch(c.table.Scheme()), From: c.table, To: c.table}, unpaced)
	if errors.Is(err, ErrFenced) {
		if now, err := m.load(ctx); err != nil || now.table.Scheme() != c.table.Scheme() {
			return cmp.Or(err, errOvertaken)
		}
	}
	return err
}

// refuse returns an error that lists the problems, unless all are warnings.
func (m *Mover) refuse(problems []Problem) error {
	var errs []error
	for _, p := range problems {
		if p.Warning {
			m.cfg.Logger.Warn("the cluster has a problem", "problem", p.String())
		} else {
			errs = append(errs, p.asError())
		}
	}
	if len(errs) == 0 {
		return nil
	}
	err := errors.Join(errs...)
	if all(problems, func(p Problem) bool { return p.Warning || p.inconclusive() }) {
		return fmt.Errorf("migrate: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrUnprepared, err)
}

func (m *Mover) moveAll(ctx context.Context, c *cluster, route route, meter *meter) error {
	rest, err := route.remaining(c.table)
	if err != nil {
		return err
	}
	moves, err := m.divide(ctx, c, rest.pairs)
	if err != nil {
		return err
	}
	meter.begin(moves)
	defer m.editor.drain()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(m.cfg.Concurrency)
	for _, move := range moves {
		spawn(group, func() error { return m.move(ctx, move, c.table.Scheme(), meter) })
	}
	return group.Wait()
}

// divide cuts each pair of nodes' move to size. Each pair gets a turn before any
// gets another, to spread the load.
func (m *Mover) divide(ctx context.Context, c *cluster, pairs []topology.Move) ([]topology.Move, error) {
	var turns [][]topology.Move
	for _, move := range pairs {
		source, err := m.nodeOf(ctx, c, move.From)
		if err != nil {
			return nil, err
		}
		size := cmp.Or(m.cfg.SlotsPerMove, source.slotsPerMove, defaultMoveSize(c.table))
		for turn, slots := range slices.Collect(slices.Chunk(move.Slots, size)) {
			if turn == len(turns) {
				turns = append(turns, nil)
			}
			move.Slots = slots
			turns[turn] = append(turns[turn], move)
		}
	}
	return slices.Concat(turns...), nil
}

// defaultMoveSize keeps a table of very many slots from taking very many moves.
func defaultMoveSize(t *keyspace.Table) int { return min(max(512, t.Len()/64), 2048) }
