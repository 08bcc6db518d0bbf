// Package recovery ends moves and cuts, whoever began them.
//
// [Decide] settles whether a move was committed, and [Finish] lets its owner serve and
// purges the other copy. A move that goes well ends through the same [Finish].
// [WriteOff] is for a node that has lost data.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// An Outcome is a move that has been committed or aborted. Anyone may finish it.
type Outcome struct {
	Move    topology.Move
	Cluster *cluster.State
	// Confirm is set by the mover that made the move. It fails if the target has
	// restarted or been restored since the move began.
	Confirm  func(ctx context.Context, target *fleet.Node) error
	Aborted  bool // by this mover
	finished bool // by another, which removed it from the document
}

// Finish lets the owner serve, removes the other node's copy, and then the move.
// A failure does not count if another mover has finished the move meanwhile:
// later moves may have advanced the fences, or removed a node.
func Finish(ctx context.Context, fl *fleet.Fleet, o Outcome, g *progress.Gauge, pace fleet.Pacer) error {
	if o.finished {
		return nil
	}
	err := release(ctx, fl, o)
	if err == nil {
		g.Unfreeze()
		err = purgeOther(ctx, fl, o, pace)
	}
	if err == nil {
		return forget(ctx, fl, o)
	}
	if c, loadErr := fl.Load(ctx); loadErr == nil && c.Move(o.Move) == nil {
		return nil
	}
	return err
}

// release lets the owner serve, if it still has what the move left it.
func release(ctx context.Context, fl *fleet.Fleet, o Outcome) error {
	id, _ := cluster.Sides(o.Move)
	owner, err := fl.NodeOf(ctx, o.Cluster, id)
	if err != nil {
		return err
	}
	scope, epoch := o.Cluster.Scope(o.Move.Slots), o.Move.Epoch
	expect := fleet.Expecting(epoch, protocol.Frozen)
	if o.Confirm == nil || o.Move.Phase == topology.Aborted {
		defer warnOfEviction(fl, evict(ctx, fl, owner, epoch)) // a logger must not keep the slots frozen
	}
	// The move's own mover may be alive, and advance the fence between two calls, at most three times.
	for range 4 {
		if err = owner.Advance(ctx, scope, protocol.Serving.At(epoch), expect); !errors.Is(err, protocol.ErrFenced) {
			break
		}
		found, err := explainFences(ctx, fl, o, owner)
		if err != nil {
			return err
		}
		expect.Fences = append(expect.Fences, found...)
	}
	return err
}

// evict ends the transactions that a dead mover left open. That only saves time, since
// the fences refuse such a mover anyway, so a failure is no more than a warning.
func evict(ctx context.Context, fl *fleet.Fleet, n *fleet.Node, epoch uint64) error {
	return calls.Within(ctx, fl.Config.CallTimeout/4, func(ctx context.Context) error { return n.Evict(ctx, epoch) })
}

func warnOfEviction(fl *fleet.Fleet, err error) {
	if err != nil {
		fl.Config.Logger.Warn("could not end what a mover left open", "error", err)
	}
}

// explainFences is called when the owner's slots are not Frozen, as release expected. It
// returns their fences if the move was just ended early. If the owner may have lost
// data it fails, because the other node's copy may then be the only one.
func explainFences(ctx context.Context, fl *fleet.Fleet, o Outcome, owner *fleet.Node) ([]protocol.Fence, error) {
	found, err := fencesOf(ctx, o, owner)
	if err != nil {
		return nil, err
	}
	epoch := o.Move.Epoch
	untouched := func(f protocol.Fence) bool { return f.Epoch < epoch && f.State == protocol.Serving }
	tracked := func(f protocol.Fence) bool {
		return f.Epoch == epoch && f.State != protocol.Importing && f.State != protocol.Gone
	}
	switch committed := o.Move.Phase == topology.Committed; {
	case cluster.All(found, tracked) && !slices.Contains(found, protocol.Tracking.At(epoch)):
		return nil, nil
	case !committed && cluster.All(found, tracked):
		return found, requireUnsealed(ctx, fl, o, owner)
	case !committed && cluster.All(found, untouched):
		return found, requireNothingCopied(ctx, fl, o, owner)
	}
	return nil, lost(owner, o.Move.Slots, found)
}

// fencesOf returns the distinct fences of a move's slots, unless the node has
// forgotten an earlier move: a new fence would then hide that.
func fencesOf(ctx context.Context, o Outcome, n *fleet.Node) ([]protocol.Fence, error) {
	fences, err := n.Fences(ctx, o.Cluster.Table)
	if errors.Is(err, protocol.ErrFenced) {
		return nil, fmt.Errorf("%w: %w", protocol.ErrUnprepared, err)
	} else if err != nil {
		return nil, err
	}
	if latest := fences.Latest(); latest > 0 && latest < o.Cluster.FencedAt(n.ID) {
		return nil, diagnosis.Refusal([]protocol.Problem{diagnosis.Rewound(n.ID, latest, o.Cluster)})
	}
	return fences.Distinct(o.Move.Slots), nil
}

func lost(n *fleet.Node, slots []int, found []protocol.Fence) error {
	return cluster.Blame(n.ID, fmt.Errorf("%w: it has %v for %s; has it lost its data? %s", protocol.ErrUnprepared, found, runs.Describe(slots), diagnosis.RestoreOrWriteOff))
}

// requireUnsealed fails if the target is Frozen while the source is only Tracking. The
// source freezes first, so it must have been restored, and may have lost writes that
// the target has. A target that is down is passed over.
func requireUnsealed(ctx context.Context, fl *fleet.Fleet, o Outcome, source *fleet.Node) error {
	var found []protocol.Fence
	err := calls.Within(ctx, calls.ShortTimeout, func(ctx context.Context) error {
		target, err := fl.NodeOf(ctx, o.Cluster, o.Move.To)
		if err == nil {
			found, err = fencesOf(ctx, o, target)
		}
		return err
	})
	if err != nil || !slices.Contains(found, protocol.Frozen.At(o.Move.Epoch)) {
		return ctx.Err()
	}
	found, err = fencesOf(ctx, o, source) // the mover may have got that far since the last look
	if err == nil && slices.Contains(found, protocol.Tracking.At(o.Move.Epoch)) {
		return lost(source, o.Move.Slots, found)
	}
	return err
}

// requireNothingCopied tells a source that never began to track from one that
// has forgotten doing so, whose later writes may be on the target alone.
func requireNothingCopied(ctx context.Context, fl *fleet.Fleet, o Outcome, source *fleet.Node) error {
	target, err := fl.NodeOf(ctx, o.Cluster, o.Move.To)
	if err != nil {
		return err
	}
	fences, err := target.Fences(ctx, o.Cluster.Table)
	if errors.Is(err, protocol.ErrFenced) || err == nil && fences.At(o.Move.Slots[0]).Epoch != o.Move.Epoch {
		return nil
	} else if err != nil {
		return err
	}
	if copied, err := target.Holds(ctx, o.Cluster.Scope(o.Move.Slots)); err != nil || !copied {
		return err
	}
	found, err := fencesOf(ctx, o, source) // the mover may have got that far since the last look
	if err == nil && slices.ContainsFunc(found, func(f protocol.Fence) bool { return f.Epoch < o.Move.Epoch }) {
		return lost(source, o.Move.Slots, found)
	}
	return err
}

// purgeOther removes the other node's copy. That cannot be undone, so the owner must
// be seen to serve, and its standbys too, before it and all through it.
func purgeOther(ctx context.Context, fl *fleet.Fleet, o Outcome, pace fleet.Pacer) error {
	ownerID, otherID := cluster.Sides(o.Move)
	owner, err := fl.NodeOf(ctx, o.Cluster, ownerID)
	if err != nil {
		return err
	}
	other, err := fl.NodeOf(ctx, o.Cluster, otherID)
	if err != nil {
		return err
	}
	if o.Move.Phase == topology.Committed {
		if err := owner.AwaitStandbys(ctx, fl.Config.StandbyTimeout); err != nil {
			return err
		}
	}
	if o.Confirm == nil || o.Move.Phase == topology.Aborted {
		warnOfEviction(fl, evict(ctx, fl, other, o.Move.Epoch))
	}
	if err := requireServing(ctx, o, owner); err != nil {
		return err
	}
	if err := markGone(ctx, o, other); err != nil {
		return err
	}

	scope, seen := o.Cluster.Scope(o.Move.Slots), time.Now()
	scope.Gentle = fl.Config.MaxSlowdown > 0
	err = other.Purge(ctx, scope, o.Move.Epoch, func(ctx context.Context, rows int) error {
		if err := pace(ctx, rows); err != nil || time.Since(seen) < time.Second {
			return err
		}
		seen = time.Now()
		return requireServing(ctx, o, owner)
	})
	if err != nil {
		return err
	}
	return requireServing(ctx, o, owner)
}

func requireServing(ctx context.Context, o Outcome, owner *fleet.Node) error {
	found, err := fencesOf(ctx, o, owner)
	switch {
	case err != nil:
		return err
	case !slices.Equal(found, []protocol.Fence{protocol.Serving.At(o.Move.Epoch)}):
		return lost(owner, o.Move.Slots, found)
	case o.Confirm != nil && o.Move.Phase == topology.Committed:
		return o.Confirm(ctx, owner)
	}
	return nil
}

// markGone advances the node that does not keep the slots to Gone, unless it may
// have taken writes that the owner lacks.
func markGone(ctx context.Context, o Outcome, n *fleet.Node) (err error) {
	scope, epoch := o.Cluster.Scope(o.Move.Slots), o.Move.Epoch
	expect := fleet.Expecting(epoch, protocol.Frozen)
	if o.Move.Phase == topology.Aborted {
		expect = fleet.Expecting(epoch, protocol.Importing, protocol.Frozen)
	}
	for range 3 {
		if err = n.Advance(ctx, scope, protocol.Gone.At(epoch), expect); !errors.Is(err, protocol.ErrFenced) {
			break
		}
		found, err := fencesOf(ctx, o, n)
		if err != nil {
			return err
		}
		if !cluster.All(found, func(f protocol.Fence) bool {
			return f.Vacant() && f.Epoch <= epoch || slices.Contains(expect.Fences, f)
		}) {
			return errors.Join(cluster.Blame(n.ID, fmt.Errorf("%w: it has gone back to %v for %s, and keeps their rows; %s",
				protocol.ErrUnprepared, found, runs.Describe(scope.Slots), diagnosis.SalvageAndWriteOff)), quarantine(ctx, o, n, found))
		}
		expect.Fences = append(expect.Fences, found...)
	}
	return err
}

// quarantine stops a source that has gone back in time from serving beside the
// new owner. Being of a later epoch, the fence refuses the move's purge too.
func quarantine(ctx context.Context, o Outcome, n *fleet.Node, found []protocol.Fence) error {
	stale := func(f protocol.Fence) bool { return f.Epoch < o.Move.Epoch || f == protocol.Tracking.At(o.Move.Epoch) }
	if o.Move.Phase != topology.Committed || !cluster.All(found, stale) {
		return nil
	}
	return n.Advance(ctx, o.Cluster.Scope(o.Move.Slots), protocol.Frozen.At(o.Move.Epoch+1), protocol.Expectation{Fences: found})
}

// Decide aborts a move if it is still Copying, and says how it ended.
func Decide(ctx context.Context, fl *fleet.Fleet, move topology.Move) (o Outcome, err error) {
	o.Cluster, err = fl.Update(ctx, func(c *cluster.State) error {
		current := c.Move(move)
		if current == nil || current.Phase != topology.Copying {
			return fleet.ErrUnchanged
		}
		current.Phase, o.Aborted = topology.Aborted, true
		return nil
	})
	if err != nil {
		return o, err
	}
	o.Move = move
	switch current := o.Cluster.Move(move); {
	case current != nil:
		o.Move = *current
	case o.Cluster.Table.Owner(move.Slots[0]) == move.To:
		o.Move.Phase, o.finished = topology.Committed, true
	default:
		o.Move.Phase, o.finished = topology.Aborted, true
	}
	return o, nil
}

// forget removes a finished move from the document.
func forget(ctx context.Context, fl *fleet.Fleet, o Outcome) error {
	move, save := o.Move, fl.Update
	if o.Confirm != nil {
		save = fl.UpdateBatched
	}
	_, err := save(ctx, func(c *cluster.State) error {
		if c.Move(move) == nil {
			return fleet.ErrUnchanged
		}
		c.NoteFenced(move.From, move.Epoch)
		c.NoteFenced(move.To, move.Epoch)
		c.Moves = slices.DeleteFunc(c.Moves, func(other topology.Move) bool { return cluster.IDOf(other) == cluster.IDOf(move) })
		return nil
	})
	return err
}
