package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
)

// A Document is everything that the instances of a service must agree on.
type Document struct {
	Version uint64              // 1 for the first document, and one more with each swap
	Layout  sharding.Rebalancer // required
	Salts   *sharding.Salts     // a store reads nil back as the empty table
	Moves   []Move              // under way; they need a table of slots, and no slot may be in two
	// Fencing is set if the nodes' stores are fenced to the layout, which then
	// changes only through package migrate. It is saved in format 2.
	Fencing *Fencing
}

// A Move is a batch of slots on its way from one node to another.
type Move struct {
	Epoch    uint64 // the Version of the document that created it, perhaps with moves between other nodes
	Slots    []int
	From, To string
	Phase    Phase
}

// A Phase says how far a move has got.
type Phase string

// A move starts as Copying and ends as one of the other two.
const (
	Copying   Phase = "copying"   // the source owns the slots
	Committed Phase = "committed" // the target owns them; the source is yet to be purged
	Aborted   Phase = "aborted"   // the source keeps them; the target is yet to be purged
)

// Clone returns a copy that shares nothing mutable with d, for a [Store] that
// keeps a decoded document.
func (d Document) Clone() Document {
	d.Salts = cmp.Or(d.Salts, sharding.NewSalts())
	d.Moves = append([]Move(nil), d.Moves...)
	for i := range d.Moves {
		d.Moves[i].Slots = slices.Clone(d.Moves[i].Slots)
	}
	d.Fencing = d.Fencing.clone()
	return d
}

func (d Document) validate() error {
	if d.Version == 0 {
		return fmt.Errorf("%w document: the version is 0 or missing; the first is 1", ErrInvalid)
	}
	if d.Layout == nil || len(d.Layout.Nodes()) == 0 {
		return fmt.Errorf("%w document: no layout", ErrInvalid)
	}
	if err := d.validateFencing(); err != nil {
		return invalidDocument(err)
	}
	members, moving := map[string]bool{}, map[int]bool{}
	for _, node := range d.Layout.Nodes() {
		members[node.ID] = true
	}
	for i, m := range d.Moves {
		if err := cmp.Or(m.validate(d.Version, members), m.claimSlots(d.slotCount(), moving)); err != nil {
			return moveError(i, err)
		}
	}
	return nil
}

func moveError(index int, err error) error {
	return fmt.Errorf("%w document: move %d: %w", ErrInvalid, index+1, err)
}

// slotCount is 0 for a layout that has no slots.
func (d Document) slotCount() int {
	layout := d.Layout
	if d.Fencing != nil {
		if numbering := d.Fencing.open().Numbering(); numbering.Scheme != "" {
			return numbering.Len
		}
		if pinned, ok := layout.(*sharding.Pinned); ok {
			layout = pinned.Base()
		}
	}
	if slots, ok := layout.(*sharding.Slots); ok {
		return slots.Len()
	}
	return 0
}

func (m Move) claimSlots(count int, moving map[int]bool) error {
	for _, slot := range m.Slots {
		if slot < 0 || slot >= count {
			return fmt.Errorf("slot %d is not in the layout, which has %d slots", slot, count)
		}
		if moving[slot] {
			return fmt.Errorf("slot %d is already moving", slot)
		}
		moving[slot] = true
	}
	return nil
}

func (m Move) validate(version uint64, members map[string]bool) error {
	switch {
	case m.Epoch == 0 || m.Epoch > version:
		return fmt.Errorf("epoch %d is not between 1 and the version, %d", m.Epoch, version)
	case m.From == "" || m.To == "" || m.From == m.To:
		return fmt.Errorf("from %q and to %q must name two nodes", m.From, m.To)
	case !members[m.From] || !members[m.To]:
		return fmt.Errorf("from %q and to %q must both be nodes of the layout", m.From, m.To)
	case m.Phase != Copying && m.Phase != Committed && m.Phase != Aborted:
		return fmt.Errorf("phase %q is not %q, %q or %q", m.Phase, Copying, Committed, Aborted)
	case len(m.Slots) == 0:
		return errors.New("no slots")
	}
	return nil
}
