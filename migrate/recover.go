package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// Recover ends every move in the topology: it aborts those still being copied
// and finishes the rest. Each slot is then served by its owner alone.
//
// It is safe at any time, from any process. If the mover of an aborted move is
// still alive, its Run fails with [ErrAborted]. A move whose store cannot be
// reached stays in the topology for the next call, and does not stop the others.
func (m *Mover) Recover(ctx context.Context) error {
	doc, _, err := m.load(ctx)
	if err != nil {
		return err
	}
	return m.settle(ctx, doc.Moves)
}

// Supervise recovers stuck moves until ctx ends, so that a mover's death does
// not leave slots frozen until someone notices. Any number of instances may run
// it beside a live mover.
//
// It looks once every interval, which should exceed Config.FreezeTimeout. A move
// is stuck if two looks in a row find it frozen, or committed, or aborted. One
// that is only being copied is left alone. Failures go to report, which may be
// nil, and are tried again.
func (m *Mover) Supervise(ctx context.Context, interval time.Duration, report func(error)) error {
	if interval <= 0 {
		return fmt.Errorf("%w config: the interval is %v; it must be positive", ErrInvalid, interval)
	}
	var suspects []topology.Move
	for {
		var err error
		if suspects, err = m.inspect(ctx, suspects); err != nil && ctx.Err() == nil && report != nil {
			report(err)
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// inspect returns the moves that should soon change phase, and settles those
// that were already suspects.
func (m *Mover) inspect(ctx context.Context, earlier []topology.Move) (suspects []topology.Move, err error) {
	doc, layout, err := m.load(ctx)
	if err != nil {
		return earlier, err
	}
	var stuck []topology.Move
	var errs []error
	for _, move := range doc.Moves {
		if move.Phase == topology.Copying {
			fences, err := m.fences(ctx, layout, move.From)
			errs = append(errs, err)
			if err != nil || fences[move.Slots[0]].State != Frozen {
				continue
			}
		}
		suspects = append(suspects, move)
		if slices.ContainsFunc(earlier, func(e topology.Move) bool { return e.Epoch == move.Epoch && e.Phase == move.Phase }) {
			stuck = append(stuck, move)
		}
	}
	return suspects, errors.Join(append(errs, m.settle(ctx, stuck))...)
}

// settle ends moves. It frees all their slots before it starts a purge.
func (m *Mover) settle(ctx context.Context, moves []topology.Move) error {
	var released []outcome
	var errs []error
	note := func(move topology.Move, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("migrate: recovering %s: %w", describe(move), err))
		}
	}
	for _, move := range moves {
		o, err := m.decide(ctx, move)
		if err == nil {
			err = m.checkOwner(ctx, o)
		}
		if err == nil {
			err = m.release(ctx, o)
		}
		if note(move, err); err == nil {
			released = append(released, o)
		}
	}
	for _, o := range released {
		note(o.move, m.clean(ctx, o))
	}
	return errors.Join(errs...)
}

// sides returns the node that keeps the slots and the one that must drop them.
func (o outcome) sides() (owner, other string) {
	if o.move.Phase == topology.Committed {
		return o.move.To, o.move.From
	}
	return o.move.From, o.move.To
}

// checkOwner refuses to go on if the owner has been emptied since the move
// stopped. The other node's copy, which is about to be purged, may be all there is.
func (m *Mover) checkOwner(ctx context.Context, o outcome) error {
	owner, _ := o.sides()
	return m.finishOn(ctx, o, owner, func(store Store, scope Scope) error {
		fences, err := store.Fences(ctx, scope.Keyspace)
		if err != nil {
			return err
		}
		slot := scope.Slots[0]
		if f := fences[slot]; f.State == Unfenced || o.move.Phase == topology.Committed && f.Epoch < o.move.Epoch {
			return fmt.Errorf("%w: slot %d is %v; has the node lost its data?", ErrUnprepared, slot, f)
		}
		return nil
	})
}

// release lets the owner serve.
func (m *Mover) release(ctx context.Context, o outcome) error {
	owner, _ := o.sides()
	return m.finishOn(ctx, o, owner, func(store Store, scope Scope) error {
		return store.Advance(ctx, scope, Fence{o.move.Epoch, Serving})
	})
}

// clean removes the other node's copy, and then the move.
func (m *Mover) clean(ctx context.Context, o outcome) error {
	_, other := o.sides()
	err := m.finishOn(ctx, o, other, func(store Store, scope Scope) error {
		if err := store.Advance(ctx, scope, Fence{o.move.Epoch, Gone}); err != nil {
			return err
		}
		return store.Purge(ctx, scope, o.move.Epoch)
	})
	if err != nil || o.finished {
		return err
	}
	return m.forget(ctx, o.move.Epoch)
}

// finishOn takes a finishing step on one node. A failure does not count if
// another mover has finished the move meanwhile: later moves may have advanced
// the fences, or removed the node.
func (m *Mover) finishOn(ctx context.Context, o outcome, node string, step func(Store, Scope) error) error {
	if o.finished {
		return nil
	}
	err := retry(ctx, func() error {
		store, err := m.store(o.layout, node)
		if err != nil {
			return err
		}
		return step(store, scopeOf(o.layout, o.move))
	})
	if err == nil {
		return nil
	}
	if doc, _, loadErr := m.load(ctx); loadErr == nil && find(&doc, o.move.Epoch) == nil {
		return nil
	}
	return fmt.Errorf("node %q: %w", node, err)
}

func scopeOf(layout *sharding.Slots, move topology.Move) Scope {
	return Scope{Keyspace: layout, Slots: slices.Sorted(slices.Values(move.Slots))}
}
