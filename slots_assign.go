package sharding

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/internal/runs"
)

// A SlotRange is the slots First to Last, both included, and their owners.
type SlotRange struct {
	First, Last int
	Owners      []string // the leader first
}

// NewSlotsFrom returns a table assigned by hand. The ranges, in any order,
// must cover every slot once. It accepts the options of [NewSlots].
func NewSlotsFrom(nodes []Node, ranges []SlotRange, opts ...Option) (*Slots, error) {
	s, err := newUnassignedSlots(nodes, opts)
	if err != nil {
		return nil, err
	}
	return s.Assign(ranges...)
}

// Assign gives slots to other members, whatever that does to balance and
// zones. The ranges must not overlap. A range with more owners than Replicas
// has extra followers, which rebalancing keeps.
func (s *Slots) Assign(ranges ...SlotRange) (*Slots, error) {
	ranges = slices.Clone(ranges)
	slices.SortFunc(ranges, func(a, b SlotRange) int { return cmp.Compare(a.First, b.First) })
	p := s.blank()
	var unowned runs.List
	next := 0
	keepUntil := func(end int) {
		for ; next < end; next++ {
			if s.exists(next) {
				p.table.Append(s.table.Owners(next)...)
			} else {
				unowned.Add(next)
			}
		}
	}
	for _, r := range ranges {
		if r.First < 0 || r.First > r.Last || r.Last >= s.Len() {
			return nil, fmt.Errorf("%w: slots %d-%d in a table of 0-%d", ErrInvalidRange, r.First, r.Last, s.Len()-1)
		}
		if r.First < next {
			return nil, fmt.Errorf("%w: overlap: slot %d is assigned twice", ErrInvalidRange, r.First)
		}
		owners, err := s.resolve(r.Owners)
		if err != nil {
			return nil, fmt.Errorf("%w (slots %d-%d)", err, r.First, r.Last)
		}
		for keepUntil(r.First); next <= r.Last; next++ {
			p.table.Append(owners...)
		}
	}
	if keepUntil(s.Len()); len(unowned) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnowned, unowned)
	}
	return s.with(p), nil
}

// Promote makes a follower the leader of a slot. No data moves.
func (s *Slots) Promote(slot int, id string) (*Slots, error) {
	owners, err := s.promoted(slot, id)
	if err != nil {
		return nil, err
	}
	return s.Assign(SlotRange{First: slot, Last: slot, Owners: owners})
}

// Ranges yields the table in order, as the longest runs with the same owners.
func (s *Slots) Ranges() iter.Seq[SlotRange] {
	return func(yield func(SlotRange) bool) {
		first := 0
		for slot := range s.Len() {
			if s.exists(slot+1) && slices.Equal(s.table.Owners(slot), s.table.Owners(slot+1)) {
				continue
			}
			if !yield(SlotRange{First: first, Last: slot, Owners: s.Owners(slot)}) {
				return
			}
			first = slot + 1
		}
	}
}
