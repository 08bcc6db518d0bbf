// Package transfer makes one move: it copies the slots, verifies the copy, catches up
// with changes, freezes the source and commits. [Run] has the steps in order.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/internal/recovery"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// Run takes one move through its whole life.
func Run(ctx context.Context, fl *fleet.Fleet, move topology.Move, scheme string, meter *progress.Meter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	lasting, cancel := calls.Outlasting(ctx)
	defer cancel()
	c, move, err := begin(lasting, fl, move, scheme)
	if err != nil {
		return err
	}

	t := &transfer{fleet: fl, gauge: meter.Gauge(move), scope: c.Scope(move.Slots), move: move}
	t.scope.Mover, t.scope.Gentle = move.Epoch, fl.Config.MaxSlowdown > 0
	defer t.gauge.Close()
	o := recovery.Outcome{Move: move}
	o.Move.Phase = topology.Committed
	failure := panics.Catch(func() (err error) {
		o.Cluster, err = t.run(ctx, c)
		return err
	})
	if failure != nil { // which does not prove that the commit failed
		o, failure, err = abandon(lasting, fl, move, failure)
	}
	if err == nil {
		o.Confirm = func(ctx context.Context, target *fleet.Node) error { return t.unchanged(ctx, 1, target, false) }
		err = recovery.Finish(lasting, fl, o, t.gauge, func(_ context.Context, rows int) error {
			_ = t.gauge.PaceRows(ctx, rows) // once the run is cancelled, the purge is to end soon
			return nil
		})
	}
	if err != nil {
		failure = errors.Join(failure, protocol.RemedyRecover.Errorf("left unfinished: %w", err))
	}
	if failure != nil {
		failure = fmt.Errorf("migrate: %s: %w", cluster.Describe(move), failure)
		t.gauge.Fail(failure)
		return failure
	}
	t.gauge.Succeed()
	return nil
}

// abandon aborts a move whose transfer failed, unless it was committed after all. It
// returns the failure as it is to be reported, which is then nil.
func abandon(ctx context.Context, fl *fleet.Fleet, move topology.Move, failure error) (o recovery.Outcome, reported, err error) {
	switch o, err = recovery.Decide(ctx, fl, move); {
	case err != nil:
	case o.Move.Phase == topology.Committed:
		failure = nil
	case !o.Aborted:
		failure = protocol.ErrAborted
	case errors.Is(failure, protocol.ErrFenced): // and no rival has touched the move
		failure = fmt.Errorf("%w: a node has been emptied, replaced or restored: %w", protocol.ErrUnprepared, failure)
	}
	return o, failure, err
}

// A transfer copies the slots of one move. Only its creator has one.
type transfer struct {
	fleet          *fleet.Fleet
	gauge          *progress.Gauge
	source, target *fleet.Node
	scope          protocol.Scope
	move           topology.Move // as it began

	stamps       [2]protocol.Stamp // of the source and the target, from before their fences were read
	patcher      protocol.Patcher  // the source, if both stores can
	seq, applied uint64            // of the last batch sent, and the last that the target confirmed
}

// run copies a move's slots and commits it.
func (t *transfer) run(ctx context.Context, c *cluster.State) (committed *cluster.State, err error) {
	if err := t.open(ctx, c); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := t.copyAll(ctx); err != nil {
		return nil, err
	}
	if err := t.checkRestarts(ctx); err != nil {
		return nil, err
	}
	if err := t.carryTokens(ctx); err != nil { // now, so that few are left for the freeze
		return nil, err
	}
	// Standbys catch up with the bulk now, so that they have little left in the freeze.
	if err := t.both(func(_ int, n *fleet.Node) error { return n.AwaitStandbys(ctx, t.fleet.Config.StandbyTimeout) }); err != nil {
		return nil, err
	}
	draft, err := t.draftCommit(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.catchUp(ctx, cmp.Or(t.fleet.Config.CatchUpTimeout, time.Minute+2*time.Since(start))); err != nil {
		return nil, err
	}
	if err := t.checkRestarts(ctx); err != nil {
		return nil, err
	}
	t.gauge.Freeze()
	err = t.withinFreezeTimeout(ctx, func(ctx context.Context) (err error) {
		if err := t.freeze(ctx); err != nil {
			return err
		}
		committed, err = t.commit(ctx, draft)
		return err
	})
	return committed, err
}

func (t *transfer) both(fn func(i int, n *fleet.Node) error) error {
	return calls.Parallel([]*fleet.Node{t.source, t.target}, fn)
}

// open starts the move in both stores, over exactly the fences that it has checked.
func (t *transfer) open(ctx context.Context, c *cluster.State) (err error) {
	t.gauge.Step(protocol.StepCopying)
	if t.source, err = t.fleet.NodeOf(ctx, c, t.move.From); err != nil {
		return err
	}
	if t.target, err = t.fleet.NodeOf(ctx, c, t.move.To); err != nil {
		return err
	}
	var canPatch [2]bool
	err = t.both(func(i int, n *fleet.Node) (err error) {
		if t.stamps[i], err = n.Stamp(ctx, true); err == nil {
			canPatch[i], err = n.CanPatch(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	if canPatch[0] && canPatch[1] {
		t.patcher = t.source.Patcher
	}

	from, _ := c.Member(t.move.From)
	to, _ := c.Member(t.move.To)
	s, err := t.fleet.Survey(ctx, c, []sharding.Node{from, to}, t.fleet.Config.CallTimeout)
	if err != nil {
		return err
	}
	if err := t.fleet.Refuse(s.Problems()); err != nil {
		return err
	}
	if err := errors.Join(s.Nodes[0].Err, s.Nodes[1].Err); err != nil {
		return err
	}
	served, vacant := s.Nodes[0].Fences.Distinct(t.scope.Slots), s.Nodes[1].Fences.Distinct(t.scope.Slots)
	if slices.ContainsFunc(served, func(f protocol.Fence) bool { return f.State != protocol.Serving }) || !cluster.All(vacant, protocol.Fence.Vacant) {
		return fmt.Errorf("%w: the slots are %v on the source and %v on the target", protocol.ErrFenced, served, vacant)
	}
	if err := t.advance(ctx, t.target, protocol.Importing, protocol.Expectation{Fences: vacant}); err != nil {
		return err
	}
	return t.withinFreezeTimeout(ctx, func(ctx context.Context) error {
		return t.advance(ctx, t.source, protocol.Tracking, protocol.Expectation{Fences: served})
	})
}

// withinFreezeTimeout runs a step that holds up requests.
func (t *transfer) withinFreezeTimeout(ctx context.Context, step func(context.Context) error) error {
	limit := t.fleet.Config.FreezeTimeout
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := step(limited)
	if err != nil && calls.Expired(limited) && !calls.Expired(ctx) {
		return fmt.Errorf("%w after %v: %w", protocol.ErrFreezeTimeout, limit, err)
	}
	return err
}

func (t *transfer) advance(ctx context.Context, n *fleet.Node, state protocol.State, expect protocol.Expectation) error {
	return n.Advance(ctx, t.scope, state.At(t.move.Epoch), expect)
}

// copyAll makes the first copy, reading each batch while the last is written,
// and verifies it.
func (t *transfer) copyAll(ctx context.Context) error {
	var sent digest
	batches := make(chan protocol.Batch, 1)
	group, groupCtx := errgroup.WithContext(ctx)
	calls.Spawn(group, func() error {
		defer close(batches)
		return t.source.Export(groupCtx, t.scope, func(batch protocol.Batch) error {
			select {
			case batches <- batch:
				return nil
			case <-groupCtx.Done():
				return groupCtx.Err()
			}
		})
	})
	calls.Spawn(group, func() error {
		for batch := range batches {
			if err := t.gauge.Pace(groupCtx, batch); err != nil {
				return err
			}
			if err := t.send(groupCtx, batch); err != nil {
				return err
			}
			sent.add(batch)
			t.gauge.Report()
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	t.gauge.Step(protocol.StepVerifying)
	return t.verifyAll(ctx, sent)
}

func (t *transfer) send(ctx context.Context, batch protocol.Batch) error {
	t.seq++
	scope := t.scope
	scope.Expect.Batch = t.applied
	err := t.target.LongCall(ctx, "importing", func(ctx context.Context) error {
		return t.target.Store.Import(ctx, scope, t.move.Epoch, t.seq, batch)
	})
	if err == nil {
		t.applied = t.seq
		t.gauge.Count(batch)
	}
	return err
}

// freeze stops the source, copies the last changes, and seals the copy: a target
// that is Frozen has every batch, as any later mover can see.
func (t *transfer) freeze(ctx context.Context) error {
	if err := t.advance(ctx, t.source, protocol.Frozen, fleet.Expecting(t.move.Epoch, protocol.Tracking)); err != nil {
		return err
	}
	for lag := 1; lag > 0; {
		var err error
		if lag, err = t.round(ctx); err != nil {
			return err
		}
	}
	if err := t.carryTokens(ctx); err != nil {
		return err
	}
	whole := fleet.Expecting(t.move.Epoch, protocol.Importing)
	whole.Batch = t.applied
	if err := t.advance(ctx, t.target, protocol.Frozen, whole); err != nil {
		return err
	}
	return t.both(func(i int, n *fleet.Node) error {
		if err := n.AwaitStandbys(ctx, t.fleet.Config.StandbyTimeout); err != nil {
			return err
		}
		return t.unchanged(ctx, i, n, true)
	})
}
