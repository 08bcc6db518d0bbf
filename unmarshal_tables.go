package sharding

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/runs"
)

// A holding is a run of slots in which one node has one place among the owners.
type holding struct {
	runs.Run
	node uint16
}

func (s savedLayout) restoreSlots(nodes []Node, opts ...Option) (*Slots, error) {
	slots, err := newUnassignedSlots(nodes, opts)
	if err != nil {
		return nil, err
	}
	places, err := s.holdings(slots)
	if err != nil {
		return nil, err
	}
	var unowned runs.List
	owners := make([]uint16, 0, len(places))
	for slot := range slots.Len() {
		if owners, err = ownersAt(slot, places, owners[:0], slots.ids); err != nil {
			return nil, err
		}
		if len(owners) < slots.replicas {
			unowned.Add(slot)
		} else {
			slots.table.Append(owners...)
		}
	}
	if len(unowned) > 0 {
		return nil, fmt.Errorf("%w: gap: %s lack a leader or a follower, with replicas %d", ErrUnowned, unowned, slots.replicas)
	}
	return slots, nil
}

// holdings returns, for each place among the owners, sorted runs that do not overlap.
func (s savedLayout) holdings(slots *Slots) ([][]holding, error) {
	var places [][]holding
	for _, n := range s.Nodes {
		if err := checkCount(1+len(n.Follows), "copies", maxCopies); err != nil {
			return nil, err
		}
		for place, text := range slices.Concat([]string{n.Leads}, n.Follows) {
			list, err := runs.Parse(text, slots.Len())
			if err != nil {
				return nil, fmt.Errorf("%w: node %q: %w", ErrInvalidRange, n.ID, err)
			}
			if place == len(places) {
				places = append(places, nil)
			}
			for _, run := range list {
				places[place] = append(places[place], holding{run, uint16(slots.indexOf[n.ID])})
			}
		}
	}
	for _, held := range places {
		if err := sortHoldings(held, slots.ids); err != nil {
			return nil, err
		}
	}
	return places, nil
}

func sortHoldings(held []holding, ids []string) error {
	slices.SortFunc(held, func(a, b holding) int { return cmp.Compare(a.First, b.First) })
	for i := 1; i < len(held); i++ {
		if a, b := held[i-1], held[i]; b.First <= a.Last {
			return fmt.Errorf("%w: overlap: slot %d is given to both %q and %q", ErrInvalidRange, b.First, ids[a.node], ids[b.node])
		}
	}
	return nil
}

// ownersAt appends a slot's owners, and drops the holdings that end with it.
// A slot with a follower but nobody in an earlier place has a gap, and gets none.
func ownersAt(slot int, places [][]holding, owners []uint16, ids []string) ([]uint16, error) {
	gap := false
	for place, held := range places {
		if len(held) == 0 || held[0].First > slot {
			continue
		}
		if slices.Contains(owners, held[0].node) {
			return nil, fmt.Errorf("%w: %q holds slot %d twice", ErrDuplicateNode, ids[held[0].node], slot)
		}
		gap = gap || len(owners) < place
		owners = append(owners, held[0].node)
		if held[0].Last == slot {
			places[place] = held[1:]
		}
	}
	if gap {
		return owners[:0], nil
	}
	return owners, nil
}

func (s savedLayout) restoreKeyRange(nodes []Node, opts ...Option) (*KeyRange, error) {
	return newAssignedRanges(nodes, len(s.Ranges), opts,
		func(i int) string { return string(s.Ranges[i].Start) },
		func(i int) []string { return s.Ranges[i].Owners })
}
