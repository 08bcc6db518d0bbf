package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/planning"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/internal/recovery"
	"github.com/sharding/sharding/migrate/internal/transfer"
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
	return m.run(ctx, plan, heartbeat.TakeOver)
}

// TryRun is [Mover.Run], except that it fails with [ErrBusy] if another mover is
// alive. It takes five seconds to be sure that one is dead. If the topology
// store keeps no [topology.Notes], any move under way counts as a live mover's.
func (m *Mover) TryRun(ctx context.Context, plan *sharding.Plan) error {
	return m.run(ctx, plan, heartbeat.GiveWay)
}

func (m *Mover) run(ctx context.Context, plan *sharding.Plan, mode heartbeat.Mode) (err error) {
	if err := m.Supersede(ctx, plan); err != nil { // a run can do without notes
		m.fleet.Config.Logger.Warn("the attempt was not recorded", "error", err)
	}
	steps, err := planning.New(plan)
	if err != nil {
		return err
	}
	meter := progress.NewMeter(m.fleet)
	return heartbeat.Hold(ctx, m.fleet, mode, meter, func(ctx context.Context) (err error) {
		defer func() {
			m.fleet.Emit(Event{MoveStatus: MoveStatus{Step: StepEnded}, Elapsed: time.Since(meter.Start), Err: err})
		}()
		return m.carryOut(ctx, steps, meter)
	})
}

func (m *Mover) carryOut(ctx context.Context, steps planning.Plan, meter *progress.Meter) error {
	if err := recovery.All(ctx, m.fleet); err != nil {
		return err
	}
	involved, err := m.prepare(ctx, steps)
	if err != nil {
		return err
	}
	saved := m.savePlan(ctx, steps)
	defer meter.Watch(ctx, involved)()

	c, err := m.cut(ctx, steps.Refined, meter)
	if err != nil {
		return err
	}
	if err := m.moveAll(ctx, c, steps, meter); err != nil {
		return err
	}
	if c, err = m.cut(ctx, steps.Coarsened, meter); err != nil {
		return err
	}
	// A node may have lost its other slots since its last move, in this run or an earlier one.
	if err := m.fleet.RequireSound(ctx, c, involved); err != nil {
		return err
	}
	if err := m.fleet.RequireNoContradiction(ctx, c, steps.OtherTargets(involved)); err != nil {
		return err
	}
	if _, err := m.editNodes(ctx, steps.WithoutLeavers); err != nil {
		return err
	}
	m.finishPlan(ctx, saved)
	return nil
}

// prepare checks the plan against the topology and the stores, and adds its new
// nodes to the layout. It returns the nodes that take part.
func (m *Mover) prepare(ctx context.Context, steps planning.Plan) ([]sharding.Node, error) {
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return nil, err
	}
	work, err := remainingWorkOf(c, steps)
	if err != nil {
		return nil, err
	}
	work.imminent = true
	problems, err := m.examine(ctx, work, work.involved, false)
	if err != nil {
		return nil, err
	}
	// Where a difference between nodes would harm a move, the adapter says so itself.
	if err := m.fleet.Refuse(slices.DeleteFunc(problems, func(p Problem) bool { return p.Kind == KindDiverged && p.Node == "" })); err != nil {
		return nil, err
	}
	if c.Unfenced() {
		if err := m.confirmFenced(ctx, c); err != nil {
			return nil, err
		}
	}
	owned := c.Table.Owned()
	err = m.fleet.OnEach(ctx, work.involved, func(_ int, n *fleet.Node) error { return m.admit(ctx, c, n, len(owned[n.ID]) > 0, work.Cuts) })
	if err != nil {
		return nil, err
	}
	_, err = m.editNodes(ctx, func(c *cluster.State) (*keyspace.Table, error) { return steps.Joined(c.Table) })
	return work.involved, err
}

// admit checks that a node can take part in a plan, and has one that owns nothing catch up with earlier cuts.
func (m *Mover) admit(ctx context.Context, c *cluster.State, n *fleet.Node, owns, cuts bool) error {
	switch {
	case cuts && n.Cutter == nil:
		return cluster.Blame(n.ID, fleet.ErrCannotCut)
	case keyspace.CutEpoch(c.Table.Scheme()) == 0 || owns:
		return nil
	}
	// A node that once left has missed the cuts since.
	err := n.Recut(ctx, Cut{Epoch: keyspace.CutEpoch(c.Table.Scheme()), From: c.Table, To: c.Table}, fleet.Unpaced)
	if errors.Is(err, ErrFenced) {
		if now, err := m.fleet.Load(ctx); err != nil || now.Table.Scheme() != c.Table.Scheme() {
			return cmp.Or(err, cluster.ErrOvertaken)
		}
	}
	return err
}

func (m *Mover) moveAll(ctx context.Context, c *cluster.State, steps planning.Plan, meter *progress.Meter) error {
	rest, err := steps.Remaining(c.Table)
	if err != nil {
		return err
	}
	moves, err := m.divide(ctx, c, rest.Pairs)
	if err != nil {
		return err
	}
	meter.Begin(moves)
	defer m.fleet.Drain()
	return m.moveAtOnce(ctx, m.fleet.Config.Concurrency, moves, c.Table.Scheme(), meter)
}

// moveAtOnce runs up to limit moves at a time. Those that gave way to DDL then run
// one by one, since a move may need DDL on a node that another is reading.
func (m *Mover) moveAtOnce(ctx context.Context, limit int, moves []topology.Move, scheme string, meter *progress.Meter) error {
	var mu sync.Mutex
	var again []topology.Move
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, move := range moves {
		calls.Spawn(group, func() error {
			err := transfer.Run(running, m.fleet, move, scheme, meter)
			if limit == 1 || !errors.Is(err, cluster.ErrGaveWay) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			again = append(again, move)
			return nil
		})
	}
	if err := group.Wait(); err != nil || len(again) == 0 {
		return err
	}
	return m.moveAtOnce(ctx, 1, again, scheme, meter)
}

// divide cuts each pair of nodes' move to size. Each pair gets a turn before any
// gets another, to spread the load.
func (m *Mover) divide(ctx context.Context, c *cluster.State, pairs []topology.Move) ([]topology.Move, error) {
	var turns [][]topology.Move
	for _, move := range pairs {
		source, err := m.fleet.NodeOf(ctx, c, move.From)
		if err != nil {
			return nil, err
		}
		size := cmp.Or(m.fleet.Config.SlotsPerMove, source.SlotsPerMove, defaultMoveSize(c.Table))
		var alone [][]int
		if i := slices.Index(move.Slots, c.Table.Slot(GlobalKey)); i >= 0 && len(move.Slots) > 1 {
			features, err := source.Features(ctx)
			if err != nil {
				return nil, err
			}
			if features.Globals {
				alone, move.Slots = [][]int{{move.Slots[i]}}, slices.Delete(slices.Clone(move.Slots), i, i+1)
			}
		}
		for turn, slots := range slices.AppendSeq(alone, slices.Chunk(move.Slots, size)) {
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

// editNodes saves a change of membership, if edit makes one.
func (m *Mover) editNodes(ctx context.Context, edit func(*cluster.State) (*keyspace.Table, error)) (*cluster.State, error) {
	return m.fleet.Update(ctx, func(c *cluster.State) error {
		next, err := edit(c)
		if err != nil {
			return err
		}
		if slices.Equal(next.Layout().Nodes(), c.Layout.Nodes()) && next.SameForm(c.Table) {
			return fleet.ErrUnchanged
		}
		c.SetTable(next)
		members := next.Members()
		maps.DeleteFunc(c.Record().Epochs, func(id string, _ uint64) bool { _, stays := members[id]; return !stays })
		return nil
	})
}

// cut gives the cluster the shape that choose asks for, if it asks for one.
//
// The document changes first, and the stores follow, each in one step. Until
// all have, a client whose call is refused under the new keyspace tries the old. So no
// request waits, even if the mover dies, and a cut is never undone.
func (m *Mover) cut(ctx context.Context, choose func(*keyspace.Table) (*keyspace.Table, error), meter *progress.Meter) (*cluster.State, error) {
	c, err := m.fleet.Update(ctx, func(c *cluster.State) error {
		shape, err := choose(c.Table)
		switch {
		case err != nil:
			return err
		case shape == nil:
			return fleet.ErrUnchanged
		case c.Busy():
			return cluster.ErrOvertaken
		}
		next, err := c.Table.Cut(shape, c.Version+1)
		if err != nil {
			return fmt.Errorf("%w plan: %w", ErrInvalid, err)
		}
		c.Record().Cut = &keyspace.Cut{Epoch: c.Version + 1, Before: c.Table}
		c.Before = c.Table
		c.SetTable(next)
		return nil
	})
	if err != nil || c.Cut() == nil {
		return c, err
	}
	if err := recovery.SettleCut(ctx, m.fleet, c, meter); err != nil {
		return nil, err
	}
	return m.fleet.Load(ctx)
}
