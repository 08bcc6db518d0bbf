package transfer

import (
	"context"
	"errors"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// Seal freezes the target of a move that was committed without that step, if its
// copy equals the frozen source's. Otherwise recovery refuses to purge the source.
func Seal(ctx context.Context, fl *fleet.Fleet, c *cluster.State, move topology.Move) (err error) {
	if move.Phase != topology.Committed {
		return nil
	}
	t := &transfer{fleet: fl, scope: c.Scope(move.Slots), move: move}
	if t.source, err = fl.NodeOf(ctx, c, move.From); err != nil {
		return err
	}
	if t.target, err = fl.NodeOf(ctx, c, move.To); err != nil {
		return err
	}
	for n, state := range map[*fleet.Node]protocol.State{t.source: protocol.Frozen, t.target: protocol.Importing} {
		fences, err := n.Fences(ctx, t.scope.Keyspace)
		if err != nil && !errors.Is(err, protocol.ErrUnprepared) {
			return err
		} else if !slices.Equal(fences.Distinct(move.Slots), []protocol.Fence{state.At(move.Epoch)}) {
			return nil
		}
	}
	if err = (comparison{transfer: t}).all(ctx); err == nil {
		err = t.advance(ctx, t.target, protocol.Frozen, fleet.Expecting(move.Epoch, protocol.Importing))
	}
	if errors.Is(err, protocol.ErrMismatch) {
		return nil
	}
	return err
}
