package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// This file holds the mover's edits to the topology. A swap whose reply is lost
// is tried again from a fresh load, so each edit must recognise its own work.

// errUnchanged is how an edit says that there is nothing to save.
var errUnchanged = errors.New("unchanged")

func (m *Mover) load(ctx context.Context) (*cluster, error) {
	return m.update(ctx, func(*cluster) error { return errUnchanged })
}

// update saves an edit, and returns the result. It does not use
// [topology.Update], which refuses exactly these edits.
func (m *Mover) update(ctx context.Context, edit func(*cluster) error) (c *cluster, err error) {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.CallTimeout)
	defer cancel()
	err = retry(ctx, func() error {
		for {
			if c, err = m.tryUpdate(ctx, edit); !errors.Is(err, topology.ErrConflict) {
				return err
			}
		}
	})
	return c, err
}

func (m *Mover) tryUpdate(ctx context.Context, edit func(*cluster) error) (*cluster, error) {
	doc, err := m.topology.Load(ctx)
	if errors.Is(err, topology.ErrNotFound) {
		return nil, RemedyInit.Errorf("migrate: %w", err)
	} else if err != nil {
		return nil, err
	}
	c, err := clusterOf(doc)
	if err != nil {
		return nil, err
	}
	switch err := edit(c); {
	case errors.Is(err, errUnchanged):
		return c, nil
	case err != nil:
		return nil, err
	}
	c.Version++
	return c, m.topology.CompareAndSwap(ctx, c.Document)
}

// begin records move under a new epoch, and returns it with that. scheme is the one
// by which its slots are numbered.
//
// Only a swap that is known to have succeeded makes this mover the move's
// creator. Finding it in the document after a lost reply does not: a rival
// may have proposed the same one. Such a move is aborted, and another begun.
func (m *Mover) begin(ctx context.Context, move topology.Move, scheme string) (*cluster, topology.Move, error) {
	for {
		var proposed []uint64
		var doubtful *topology.Move
		c, err := m.share(ctx, func(c *cluster) error {
			moving := c.moving()
			if i := slices.IndexFunc(move.Slots, func(slot int) bool { return moving[slot] != nil }); i >= 0 {
				other := *moving[move.Slots[i]]
				if !slices.Contains(proposed, other.Epoch) {
					return fmt.Errorf("%w: another mover has begun %s", ErrStalePlan, describe(other))
				}
				doubtful = &other
				return errUnchanged
			}
			if err := checkMove(c, move, scheme); err != nil {
				return err
			}
			begun := move
			if begun.Epoch = c.Version + 1; !c.hasRoomFor(begun) {
				return errNextSwap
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
		if err := m.settle(ctx, *doubtful); err != nil {
			return nil, move, err
		}
	}
}

// hasRoomFor lets moves share an epoch if they share no node, so that a store still
// knows a move by its epoch.
func (c *cluster) hasRoomFor(move topology.Move) bool {
	return !slices.ContainsFunc(c.Moves, func(other topology.Move) bool {
		return other.Epoch == move.Epoch &&
			(other.From == move.From || other.From == move.To || other.To == move.From || other.To == move.To)
	})
}

// checkMove requires the source to own the slots, and the target to be a member.
func checkMove(c *cluster, move topology.Move, scheme string) error {
	if c.cut() != nil || c.table.Scheme() != scheme {
		return errOvertaken
	}
	for _, slot := range move.Slots {
		if owner := c.table.Owner(slot); owner != move.From {
			return fmt.Errorf("%w: slot %d is on %q, not %q", ErrStalePlan, slot, owner, move.From)
		}
	}
	_, err := c.member(move.To)
	return err
}

func (c *cluster) commit(move *topology.Move) error {
	next, err := c.table.Assign(sortedUnion(move.Slots), move.To)
	if err == nil {
		move.Phase = topology.Committed
		c.setTable(next)
	}
	return err
}

// decide aborts a move if it is still Copying, and says how it ended.
func (m *Mover) decide(ctx context.Context, move topology.Move) (o outcome, err error) {
	o.cluster, err = m.update(ctx, func(c *cluster) error {
		current := c.move(move)
		if current == nil || current.Phase != topology.Copying {
			return errUnchanged
		}
		current.Phase, o.aborted = topology.Aborted, true
		return nil
	})
	if err != nil {
		return o, err
	}
	o.move = move
	switch current := o.cluster.move(move); {
	case current != nil:
		o.move = *current
	case o.cluster.table.Owner(move.Slots[0]) == move.To:
		o.move.Phase, o.finished = topology.Committed, true
	default:
		o.move.Phase, o.finished = topology.Aborted, true
	}
	return o, nil
}

// forget removes a finished move from the document.
func (m *Mover) forget(ctx context.Context, o outcome) error {
	move, save := o.move, m.update
	if o.transfer != nil {
		save = m.share
	}
	_, err := save(ctx, func(c *cluster) error {
		if c.move(move) == nil {
			return errUnchanged
		}
		c.noteFenced(move.From, move.Epoch)
		c.noteFenced(move.To, move.Epoch)
		c.Moves = slices.DeleteFunc(c.Moves, func(other topology.Move) bool { return idOf(other) == idOf(move) })
		return nil
	})
	return err
}

// editNodes saves a change of membership, if edit makes one.
func (m *Mover) editNodes(ctx context.Context, edit func(*cluster) (*keyspace.Table, error)) (*cluster, error) {
	return m.update(ctx, func(c *cluster) error {
		next, err := edit(c)
		if err != nil {
			return err
		}
		if slices.Equal(next.Layout().Nodes(), c.Layout.Nodes()) && next.SameForm(c.table) {
			return errUnchanged
		}
		c.setTable(next)
		members := next.Members()
		maps.DeleteFunc(c.fencing().Epochs, func(id string, _ uint64) bool { _, stays := members[id]; return !stays })
		return nil
	})
}

// reserve returns an epoch above every fence so far, which no move will have.
func (m *Mover) reserve(ctx context.Context) (uint64, error) {
	c, err := m.update(ctx, func(*cluster) error { return nil })
	if err != nil {
		return 0, err
	}
	return c.Version, nil
}
