package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// This file holds the mover's edits to the topology. A swap whose reply is lost
// is tried again from a fresh load, so each edit must recognise its own work.

// errUnchanged is how an edit says that there is nothing to save.
var errUnchanged = errors.New("unchanged")

func (m *Mover) load(ctx context.Context) (topology.Document, *sharding.Slots, error) {
	return m.update(ctx, func(*topology.Document, *sharding.Slots) error { return errUnchanged })
}

// update saves an edit, and returns the resulting document and its layout.
func (m *Mover) update(ctx context.Context, edit func(*topology.Document, *sharding.Slots) error) (topology.Document, *sharding.Slots, error) {
	var result topology.Document
	err := retry(ctx, func() error {
		saved, err := topology.Update(ctx, m.topology, func(doc topology.Document) (topology.Document, error) {
			if doc.Version == 0 {
				return doc, fmt.Errorf("migrate: call Init first: %w", topology.ErrNotFound)
			}
			layout, err := slotsOf(doc.Layout)
			if err != nil {
				return doc, err
			}
			result = doc
			err = edit(&doc, layout)
			return doc, err
		})
		if err == nil {
			result = saved
		} else if !errors.Is(err, errUnchanged) {
			return err
		}
		return nil
	})
	if err != nil {
		return topology.Document{}, nil, err
	}
	layout, err := slotsOf(result.Layout)
	return result, layout, err
}

// find returns the document's move of that epoch, or nil.
func find(doc *topology.Document, epoch uint64) *topology.Move {
	for i := range doc.Moves {
		if doc.Moves[i].Epoch == epoch {
			return &doc.Moves[i]
		}
	}
	return nil
}

// overlapping returns a move of doc that has any of the sorted slots, or nil.
func overlapping(doc *topology.Document, slots []int) *topology.Move {
	for i, move := range doc.Moves {
		for _, slot := range move.Slots {
			if _, ok := slices.BinarySearch(slots, slot); ok {
				return &doc.Moves[i]
			}
		}
	}
	return nil
}

// begin records move under a new epoch, which it sets.
//
// Only a swap that is known to have succeeded makes this mover the epoch's
// creator. Finding the move in the document after a lost reply does not: a rival
// may have proposed the same one. Such a move is aborted, and another begun.
func (m *Mover) begin(ctx context.Context, move *topology.Move) (*sharding.Slots, error) {
	for {
		var proposed []uint64
		var doubtful *topology.Move
		_, layout, err := m.update(ctx, func(doc *topology.Document, layout *sharding.Slots) error {
			if other := overlapping(doc, move.Slots); other != nil {
				if !slices.Contains(proposed, other.Epoch) {
					return fmt.Errorf("%w: another mover has begun %s", ErrStalePlan, describe(*other))
				}
				doubtful = other
				return errUnchanged
			}
			if err := checkMove(layout, *move); err != nil {
				return err
			}
			move.Epoch = doc.Version + 1
			proposed = append(proposed, move.Epoch)
			doc.Moves = append(doc.Moves, *move)
			return nil
		})
		if err != nil || doubtful == nil {
			return layout, err
		}
		if err := m.settle(ctx, []topology.Move{*doubtful}); err != nil {
			return nil, err
		}
	}
}

// checkMove requires the source to own the slots, and the target to be a member.
func checkMove(layout *sharding.Slots, move topology.Move) error {
	for _, slot := range move.Slots {
		if owner := layout.Owners(slot)[0]; owner != move.From {
			return fmt.Errorf("%w: slot %d is on %q, not %q", ErrStalePlan, slot, owner, move.From)
		}
	}
	if _, ok := nodesByID(layout)[move.To]; !ok {
		return fmt.Errorf("%w: node %q has left", ErrStalePlan, move.To)
	}
	return nil
}

// commit gives the slots to the target. This is the only commit point.
func (m *Mover) commit(ctx context.Context, epoch uint64) (*sharding.Slots, error) {
	_, layout, err := m.update(ctx, func(doc *topology.Document, layout *sharding.Slots) (err error) {
		move := find(doc, epoch)
		if move == nil || move.Phase == topology.Aborted {
			return ErrAborted
		}
		if move.Phase == topology.Committed {
			return errUnchanged
		}
		ranges := make([]sharding.SlotRange, len(move.Slots))
		owners := []string{move.To}
		for i, slot := range move.Slots {
			ranges[i] = sharding.SlotRange{First: slot, Last: slot, Owners: owners}
		}
		move.Phase = topology.Committed
		doc.Layout, err = layout.Assign(ranges...)
		return err
	})
	return layout, err
}

// An outcome is a move that has been committed or aborted.
type outcome struct {
	move     topology.Move
	layout   *sharding.Slots
	aborted  bool // by this mover
	finished bool // by another, which removed it from the document
}

// decide aborts a move if it is still Copying, and says how it ended.
func (m *Mover) decide(ctx context.Context, move topology.Move) (o outcome, err error) {
	doc, layout, err := m.update(ctx, func(doc *topology.Document, _ *sharding.Slots) error {
		current := find(doc, move.Epoch)
		if current == nil || current.Phase != topology.Copying {
			return errUnchanged
		}
		current.Phase, o.aborted = topology.Aborted, true
		return nil
	})
	if err != nil {
		return o, err
	}
	o.move, o.layout = move, layout
	switch current := find(&doc, move.Epoch); {
	case current != nil:
		o.move = *current
	case layout.Owners(move.Slots[0])[0] == move.To:
		o.move.Phase, o.finished = topology.Committed, true
	default:
		o.move.Phase, o.finished = topology.Aborted, true
	}
	return o, nil
}

// forget removes a finished move from the document.
func (m *Mover) forget(ctx context.Context, epoch uint64) error {
	_, _, err := m.update(ctx, func(doc *topology.Document, _ *sharding.Slots) error {
		if find(doc, epoch) == nil {
			return errUnchanged
		}
		doc.Moves = slices.DeleteFunc(doc.Moves, func(move topology.Move) bool { return move.Epoch == epoch })
		return nil
	})
	return err
}
