package transfer

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/recovery"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// begin records move under a new epoch, and returns it with that. scheme is the one
// by which its slots are numbered.
//
// Only a swap that is known to have succeeded makes this mover the move's
// creator. Finding it in the document after a lost reply does not: a rival
// may have proposed the same one. Such a move is aborted, and another begun.
func begin(ctx context.Context, fl *fleet.Fleet, move topology.Move, scheme string) (*cluster.State, topology.Move, error) {
	for {
		var proposed []uint64
		var doubtful *topology.Move
		c, err := fl.UpdateBatched(ctx, func(c *cluster.State) error {
			moving := c.Moving()
			if i := slices.IndexFunc(move.Slots, func(slot int) bool { return moving[slot] != nil }); i >= 0 {
				other := *moving[move.Slots[i]]
				if !slices.Contains(proposed, other.Epoch) {
					return fmt.Errorf("%w: another mover has begun %s", protocol.ErrStalePlan, cluster.Describe(other))
				}
				doubtful = &other
				return fleet.ErrUnchanged
			}
			if err := checkMove(c, move, scheme); err != nil {
				return err
			}
			begun := move
			if begun.Epoch = c.Version + 1; !hasRoomFor(c, begun) {
				return fleet.ErrNextSwap
			}
			c.Moves, proposed, doubtful = append(c.Moves, begun), append(proposed, begun.Epoch), nil
			return nil
		})
		if err != nil {
			return nil, move, err
		}
		if doubtful == nil {
			move.Epoch = c.Version
			return c, move, nil
		}
		if err := recovery.Settle(ctx, fl, *doubtful); err != nil {
			return nil, move, err
		}
	}
}

// hasRoomFor reports whether move can begin in this swap. Moves that begin together
// get one epoch, and a store knows a move by its epoch, so they must share no node.
func hasRoomFor(c *cluster.State, move topology.Move) bool {
	return !slices.ContainsFunc(c.Moves, func(other topology.Move) bool {
		return other.Epoch == move.Epoch &&
			(other.From == move.From || other.From == move.To || other.To == move.From || other.To == move.To)
	})
}

// checkMove requires the source to own the slots, and the target to be a member.
func checkMove(c *cluster.State, move topology.Move, scheme string) error {
	if c.Cut() != nil || c.Table.Scheme() != scheme {
		return cluster.ErrOvertaken
	}
	for _, slot := range move.Slots {
		if owner := c.Table.Owner(slot); owner != move.From {
			return fmt.Errorf("%w: slot %d is on %q, not %q", protocol.ErrStalePlan, slot, owner, move.From)
		}
	}
	_, err := c.Member(move.To)
	return err
}
