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
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/topology"
)

// move takes one move through its whole life.
func (m *Mover) move(ctx context.Context, move topology.Move, scheme string, meter *meter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	lasting, cancel := outlasting(ctx)
	defer cancel()
	c, move, err := m.begin(lasting, move, scheme)
	if err != nil {
		return err
	}

	t := &transfer{mover: m, gauge: meter.gauge(move), scope: c.scope(move.Slots), move: move}
	t.scope.Mover, t.scope.Gentle = move.Epoch, meter.throttle.gentle()
	defer t.gauge.close()
	o := outcome{move: move}
	o.move.Phase = topology.Committed
	failure := panics.Catch(func() (err error) {
		o.cluster, err = t.run(ctx, c)
		return err
	})
	if failure != nil { // which does not prove that the commit failed
		o, failure, err = m.abandon(lasting, move, failure)
	}
	if err == nil {
		o.transfer = t
		err = m.finish(lasting, o, t.gauge, func(_ context.Context, rows int) error {
			_ = t.gauge.paceRows(ctx, rows) // once the run is cancelled, the purge is to end soon
			return nil
		})
	}
	if err != nil {
		failure = errors.Join(failure, RemedyRecover.Errorf("left unfinished: %w", err))
	}
	if failure != nil {
		failure = fmt.Errorf("migrate: %s: %w", describe(move), failure)
		t.gauge.fail(failure)
		return failure
	}
	t.gauge.succeed()
	return nil
}

// abandon decides a move whose transfer failed, and says what that failure means.
func (m *Mover) abandon(ctx context.Context, move topology.Move, failure error) (o outcome, meaning, err error) {
	switch o, err = m.decide(ctx, move); {
	case err != nil:
	case o.move.Phase == topology.Committed:
		failure = nil
	case !o.aborted:
		failure = ErrAborted
	case errors.Is(failure, ErrFenced): // and no rival has touched the move
		failure = fmt.Errorf("%w: a node has been emptied, replaced or restored: %w", ErrUnprepared, failure)
	}
	return o, failure, err
}

// A transfer copies the slots of one move. Only its creator has one.
type transfer struct {
	mover          *Mover
	gauge          *gauge
	source, target *node
	scope          Scope
	move           topology.Move // as it began

	stamps       [2]Stamp // of the source and the target, from before their fences were read
	patcher      Patcher  // the source, if both stores can
	seq, applied uint64   // of the last batch sent, and the last that the target confirmed
}

// run copies a move's slots and commits it.
func (t *transfer) run(ctx context.Context, c *cluster) (committed *cluster, err error) {
	if err := t.open(ctx, c); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := t.copyAll(ctx); err != nil {
		return nil, err
	}
	if err := t.outliveRestarts(ctx); err != nil {
		return nil, err
	}
	// Standbys catch up with the bulk now, so that they have little left in the freeze.
	if err := t.both(func(_ int, n *node) error { return n.awaitStandbys(ctx, t.mover.cfg.StandbyTimeout) }); err != nil {
		return nil, err
	}
	draft, err := t.draftCommit(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.catchUp(ctx, cmp.Or(t.mover.cfg.CatchUpTimeout, time.Minute+2*time.Since(start))); err != nil {
		return nil, err
	}
	if err := t.outliveRestarts(ctx); err != nil {
		return nil, err
	}
	t.gauge.freeze()
	err = t.briefly(ctx, func(ctx context.Context) (err error) {
		if err := t.freeze(ctx); err != nil {
			return err
		}
		committed, err = t.commit(ctx, draft)
		return err
	})
	return committed, err
}

func (t *transfer) both(fn func(i int, n *node) error) error {
	return independently([]*node{t.source, t.target}, fn)
}

// open starts the move in both stores, over exactly the fences that it has checked.
func (t *transfer) open(ctx context.Context, c *cluster) (err error) {
	t.gauge.step(StepCopying)
	if t.source, err = t.mover.nodeOf(ctx, c, t.move.From); err != nil {
		return err
	}
	if t.target, err = t.mover.nodeOf(ctx, c, t.move.To); err != nil {
		return err
	}
	var canPatch [2]bool
	err = t.both(func(i int, n *node) (err error) {
		if t.stamps[i], err = n.stamp(ctx, true); err == nil {
			canPatch[i], err = n.canPatch(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	if canPatch[0] && canPatch[1] {
		t.patcher = t.source.patcher
	}

	from, _ := c.member(t.move.From)
	to, _ := c.member(t.move.To)
	s, err := t.mover.survey(ctx, c, []sharding.Node{from, to}, t.mover.cfg.CallTimeout)
	if err != nil {
		return err
	}
	if err := t.mover.refuse(s.problems()); err != nil {
		return err
	}
	if err := errors.Join(s.sights[0].err, s.sights[1].err); err != nil {
		return err
	}
	served, vacant := s.sights[0].fences.distinct(t.scope.Slots), s.sights[1].fences.distinct(t.scope.Slots)
	if slices.ContainsFunc(served, func(f Fence) bool { return f.State != Serving }) || !all(vacant, Fence.vacant) {
		return fmt.Errorf("%w: the slots are %v on the source and %v on the target", ErrFenced, served, vacant)
	}
	if err := t.advance(ctx, t.target, Importing, Expectation{Fences: vacant}); err != nil {
		return err
	}
	return t.briefly(ctx, func(ctx context.Context) error {
		return t.advance(ctx, t.source, Tracking, Expectation{Fences: served})
	})
}

func all[T any](items []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !ok(item) })
}

// briefly runs a step that holds up requests.
func (t *transfer) briefly(ctx context.Context, step func(context.Context) error) error {
	limit := t.mover.cfg.FreezeTimeout
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := step(limited)
	if err != nil && expired(limited) && !expired(ctx) {
		return fmt.Errorf("%w after %v: %w", ErrFreezeTimeout, limit, err)
	}
	return err
}

func (t *transfer) advance(ctx context.Context, n *node, state State, expect Expectation) error {
	return n.advance(ctx, t.scope, Fence{t.move.Epoch, state}, expect)
}

// copyAll makes the first copy, reading each batch while the last is written,
// and verifies it.
func (t *transfer) copyAll(ctx context.Context) error {
	var sent digest
	batches := make(chan Batch, 1)
	group, groupCtx := errgroup.WithContext(ctx)
	spawn(group, func() error {
		defer close(batches)
		return t.source.export(groupCtx, t.scope, func(batch Batch) error {
			select {
			case batches <- batch:
				return nil
			case <-groupCtx.Done():
				return groupCtx.Err()
			}
		})
	})
	spawn(group, func() error {
		for batch := range batches {
			if err := t.gauge.pace(groupCtx, batch); err != nil {
				return err
			}
			if err := t.send(groupCtx, batch); err != nil {
				return err
			}
			sent.add(batch)
			t.gauge.report()
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	t.gauge.step(StepVerifying)
	return t.verifyAll(ctx, sent)
}

func (t *transfer) send(ctx context.Context, batch Batch) error {
	t.seq++
	scope := t.scope
	scope.Expect.Batch = t.applied
	err := t.target.callWithin(ctx, t.target.batchTimeout(), "importing", func(ctx context.Context) error {
		return t.target.store.Import(ctx, scope, t.move.Epoch, t.seq, batch)
	})
	if err == nil {
		t.applied = t.seq
		t.gauge.count(batch)
	}
	return err
}

// freeze stops the source, copies the last changes, and seals the copy: a target
// that is Frozen has every batch, as any later mover can see.
func (t *transfer) freeze(ctx context.Context) error {
	if err := t.advance(ctx, t.source, Frozen, over(t.move.Epoch, Tracking)); err != nil {
		return err
	}
	for lag := 1; lag > 0; {
		var err error
		if lag, err = t.round(ctx); err != nil {
			return err
		}
	}
	whole := over(t.move.Epoch, Importing)
	whole.Batch = t.applied
	if err := t.advance(ctx, t.target, Frozen, whole); err != nil {
		return err
	}
	return t.both(func(i int, n *node) error {
		if err := n.awaitStandbys(ctx, t.mover.cfg.StandbyTimeout); err != nil {
			return err
		}
		return t.unchanged(ctx, i, n, true)
	})
}
