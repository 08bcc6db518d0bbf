package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/topology"
)

// An outcome is a move that has been committed or aborted. Anyone may finish it.
type outcome struct {
	move     topology.Move
	cluster  *cluster
	transfer *transfer // if this mover made the move
	aborted  bool      // by this mover
	finished bool      // by another, which removed it from the document
}

// finish lets the owner serve, removes the other node's copy, and then the move.
// A failure does not count if another mover has finished the move meanwhile:
// later moves may have advanced the fences, or removed a node.
func (m *Mover) finish(ctx context.Context, o outcome, g *gauge, pace pacer) error {
	if o.finished {
		return nil
	}
	err := m.release(ctx, o)
	if err == nil {
		g.thaw()
		err = m.clean(ctx, o, pace)
	}
	if err == nil {
		return m.forget(ctx, o)
	}
	if c, loadErr := m.load(ctx); loadErr == nil && c.move(o.move) == nil {
		return nil
	}
	return err
}

// release lets the owner serve, if it still has what the move left it.
func (m *Mover) release(ctx context.Context, o outcome) error {
	id, _ := sides(o.move)
	owner, err := m.nodeOf(ctx, o.cluster, id)
	if err != nil {
		return err
	}
	scope, epoch := o.cluster.scope(o.move.Slots), o.move.Epoch
	expect := over(epoch, Frozen)
	if o.transfer == nil || o.move.Phase == topology.Aborted {
		defer m.warnOfEviction(m.evict(ctx, owner, epoch)) // a logger must not keep the slots frozen
	}
	// A mover that is still alive may advance the fence between two calls, but only so often.
	for range 4 {
		if err = owner.advance(ctx, scope, Fence{epoch, Serving}, expect); !errors.Is(err, ErrFenced) {
			break
		}
		found, err := m.accountFor(ctx, o, owner)
		if err != nil {
			return err
		}
		expect.Fences = append(expect.Fences, found...)
	}
	return err
}

// evict only saves time, since a mover that wakes is refused all the same. So a
// role with no right to it must not keep slots frozen.
func (m *Mover) evict(ctx context.Context, n *node, epoch uint64) error {
	return within(ctx, m.cfg.CallTimeout/4, func(ctx context.Context) error { return n.evict(ctx, epoch) })
}

func (m *Mover) warnOfEviction(err error) {
	if err != nil {
		m.cfg.Logger.Warn("could not end what a mover left open", "error", err)
	}
}

// accountFor returns the fences of an owner that lacks the usual ones, if there
// is an innocent reason. Otherwise the other node's copy may be all there is.
func (m *Mover) accountFor(ctx context.Context, o outcome, owner *node) ([]Fence, error) {
	found, err := m.fencesOf(ctx, o, owner)
	if err != nil {
		return nil, err
	}
	epoch := o.move.Epoch
	untouched := func(f Fence) bool { return f.Epoch < epoch && f.State == Serving }
	tracked := func(f Fence) bool { return f.Epoch == epoch && f.State != Importing && f.State != Gone }
	switch committed := o.move.Phase == topology.Committed; {
	case all(found, tracked) && !slices.Contains(found, Fence{epoch, Tracking}):
		return nil, nil
	case !committed && all(found, tracked):
		return found, m.requireUnsealed(ctx, o, owner)
	case !committed && all(found, untouched):
		return found, m.requireNothingCopied(ctx, o, owner)
	}
	return nil, lost(owner, o.move.Slots, found)
}

// fencesOf returns the distinct fences of a move's slots, unless the node has
// forgotten an earlier move: a new fence would then hide that.
func (m *Mover) fencesOf(ctx context.Context, o outcome, n *node) ([]Fence, error) {
	fences, err := n.fences(ctx, keyspaceOf(o.cluster.table))
	if errors.Is(err, ErrFenced) {
		return nil, fmt.Errorf("%w: %w", ErrUnprepared, err)
	} else if err != nil {
		return nil, err
	}
	if latest := fences.latest(); latest > 0 && latest < o.cluster.fencedAt(n.id) {
		return nil, fmt.Errorf("%w: %w", ErrUnprepared, forgetful(n.id, latest, o.cluster).asError())
	}
	return fences.distinct(o.move.Slots), nil
}

func lost(n *node, slots []int, found []Fence) error {
	return blame(n.id, fmt.Errorf("%w: it has %v for %s; has it lost its data? %s", ErrUnprepared, found, describeSlots(slots), restoreOrWriteOff))
}

// requireUnsealed notices a source that has forgotten its freeze, and so perhaps
// writes that the target has. A target that is down must not keep it tracking.
func (m *Mover) requireUnsealed(ctx context.Context, o outcome, source *node) error {
	var found []Fence
	err := within(ctx, glance, func(ctx context.Context) error {
		target, err := m.nodeOf(ctx, o.cluster, o.move.To)
		if err == nil {
			found, err = m.fencesOf(ctx, o, target)
		}
		return err
	})
	if err != nil || !slices.Contains(found, Fence{o.move.Epoch, Frozen}) {
		return ctx.Err()
	}
	found, err = m.fencesOf(ctx, o, source) // the mover may have got that far since the last look
	if err == nil && slices.Contains(found, Fence{o.move.Epoch, Tracking}) {
		return lost(source, o.move.Slots, found)
	}
	return err
}

// requireNothingCopied tells a source that never began to track from one that
// has forgotten doing so, whose later writes may be on the target alone.
func (m *Mover) requireNothingCopied(ctx context.Context, o outcome, source *node) error {
	target, err := m.nodeOf(ctx, o.cluster, o.move.To)
	if err != nil {
		return err
	}
	fences, err := target.fences(ctx, keyspaceOf(o.cluster.table))
	if errors.Is(err, ErrFenced) || err == nil && fences.at(o.move.Slots[0]).Epoch != o.move.Epoch {
		return nil
	} else if err != nil {
		return err
	}
	if copied, err := target.holds(ctx, o.cluster.scope(o.move.Slots)); err != nil || !copied {
		return err
	}
	found, err := m.fencesOf(ctx, o, source) // the mover may have got that far since the last look
	if err == nil && slices.ContainsFunc(found, func(f Fence) bool { return f.Epoch < o.move.Epoch }) {
		return lost(source, o.move.Slots, found)
	}
	return err
}

// clean removes the other node's copy. That cannot be undone, so the owner must
// be seen to serve, and its standbys too, before it and all through it.
func (m *Mover) clean(ctx context.Context, o outcome, pace pacer) error {
	ownerID, otherID := sides(o.move)
	owner, err := m.nodeOf(ctx, o.cluster, ownerID)
	if err != nil {
		return err
	}
	other, err := m.nodeOf(ctx, o.cluster, otherID)
	if err != nil {
		return err
	}
	if o.move.Phase == topology.Committed {
		if err := owner.awaitStandbys(ctx, m.cfg.StandbyTimeout); err != nil {
			return err
		}
	}
	if o.transfer == nil || o.move.Phase == topology.Aborted {
		m.warnOfEviction(m.evict(ctx, other, o.move.Epoch))
	}
	if err := m.requireServing(ctx, o, owner); err != nil {
		return err
	}
	if err := m.dismiss(ctx, o, other); err != nil {
		return err
	}

	scope, seen := o.cluster.scope(o.move.Slots), time.Now()
	scope.Gentle = m.cfg.MaxSlowdown > 0
	err = other.purge(ctx, scope, o.move.Epoch, func(ctx context.Context, rows int) error {
		if err := pace(ctx, rows); err != nil || time.Since(seen) < time.Second {
			return err
		}
		seen = time.Now()
		return m.requireServing(ctx, o, owner)
	})
	if err != nil {
		return err
	}
	return m.requireServing(ctx, o, owner)
}

func (m *Mover) requireServing(ctx context.Context, o outcome, owner *node) error {
	found, err := m.fencesOf(ctx, o, owner)
	switch {
	case err != nil:
		return err
	case !slices.Equal(found, []Fence{{o.move.Epoch, Serving}}):
		return lost(owner, o.move.Slots, found)
	case o.transfer != nil && o.move.Phase == topology.Committed:
		return o.transfer.unchanged(ctx, 1, owner, false)
	}
	return nil
}

// dismiss advances the node that does not keep the slots to Gone, unless it may
// have taken writes that the owner lacks.
func (m *Mover) dismiss(ctx context.Context, o outcome, n *node) (err error) {
	scope, epoch := o.cluster.scope(o.move.Slots), o.move.Epoch
	expect := over(epoch, Frozen)
	if o.move.Phase == topology.Aborted {
		expect = over(epoch, Importing, Frozen)
	}
	for range 3 {
		if err = n.advance(ctx, scope, Fence{epoch, Gone}, expect); !errors.Is(err, ErrFenced) {
			break
		}
		found, err := m.fencesOf(ctx, o, n)
		if err != nil {
			return err
		}
		if !all(found, func(f Fence) bool { return f.vacant() && f.Epoch <= epoch || slices.Contains(expect.Fences, f) }) {
			return errors.Join(blame(n.id, fmt.Errorf("%w: it has gone back to %v for %s, and keeps their rows; %s",
				ErrUnprepared, found, describeSlots(scope.Slots), salvageAndWriteOff)), quarantine(ctx, o, n, found))
		}
		expect.Fences = append(expect.Fences, found...)
	}
	return err
}

// quarantine stops a source that has gone back in time from serving beside the
// new owner. Being of a later epoch, the fence refuses the move's purge too.
func quarantine(ctx context.Context, o outcome, n *node, found []Fence) error {
	stale := func(f Fence) bool { return f.Epoch < o.move.Epoch || f == Fence{o.move.Epoch, Tracking} }
	if o.move.Phase != topology.Committed || !all(found, stale) {
		return nil
	}
	return n.advance(ctx, o.cluster.scope(o.move.Slots), Fence{o.move.Epoch + 1, Frozen}, Expectation{Fences: found})
}
