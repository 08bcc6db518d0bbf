package sharding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/runs"
)

// Unmarshal reads a layout that json.Marshal wrote, as the type that was saved.
// Its only option is [WithHash], which supplies a hash made by [NewHash]. Text
// that is not a layout fails with [ErrFormat], and a layout that a constructor
// would refuse fails as it would there.
//
// If the type is known and the hash is built in, json.Unmarshal reads a layout
// too, alone or as a field. It fails with [ErrIncompatible] on another type.
func Unmarshal(data []byte, opts ...Option) (Rebalancer, error) {
	given, err := newSettings("Unmarshal", opts, hashOption)
	if err != nil {
		return nil, err
	}
	s, err := decodeLayout(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	s.Strategy = strategy(strings.ToLower(string(s.Strategy)))
	layout, err := s.restoreBase(given.hash)
	if err == nil && (s.Pins != nil || s.Dedicated != nil) {
		layout, err = s.restorePins(layout)
	}
	if err != nil {
		return nil, err
	}
	return layout, nil
}

// unmarshalInto backs each layout's UnmarshalJSON. A layout has no exported
// field, so without that method encoding/json would load nothing and report no
// error. Likewise it would save a layout passed by value as {}, were MarshalJSON's
// receiver a pointer.
func unmarshalInto[T any](dst *T, data []byte) error {
	layout, err := Unmarshal(data)
	if err != nil {
		return err
	}
	loaded, ok := any(layout).(*T)
	if !ok {
		return fmt.Errorf("%w: the document holds a %T, not a %T; sharding.Unmarshal reads any type", ErrIncompatible, layout, dst)
	}
	*dst = *loaded
	return nil
}

func (s savedLayout) restoreBase(given *Hash) (Rebalancer, error) {
	restore, known := map[strategy]func([]Node, ...Option) (Rebalancer, error){
		hashModStrategy:    asRebalancer(NewHashMod),
		jumpStrategy:       asRebalancer(NewJump),
		rendezvousStrategy: asRebalancer(NewRendezvous),
		ringStrategy:       asRebalancer(NewRing),
		slotsStrategy:      asRebalancer(s.restoreSlots),
		keyRangeStrategy:   asRebalancer(s.restoreKeyRange),
	}[s.Strategy]
	if !known {
		return nil, fmt.Errorf("%w: unknown strategy %q: want hashmod, jump, rendezvous, ring, slots or keyrange", ErrFormat, s.Strategy)
	}
	if err := s.checkFields(); err != nil {
		return nil, err
	}
	opts, err := s.options(given)
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(s.Nodes))
	for i, n := range s.Nodes {
		nodes[i] = n.Node
	}
	return restore(nodes, opts...)
}

func asRebalancer[T Rebalancer](build func([]Node, ...Option) (T, error)) func([]Node, ...Option) (Rebalancer, error) {
	return func(nodes []Node, opts ...Option) (Rebalancer, error) { return build(nodes, opts...) }
}

// checkFields allows no default for a field that decides placement, so that a
// line lost in editing is noticed.
func (s savedLayout) checkFields() error {
	var leads, follows bool
	for _, n := range s.Nodes {
		leads, follows = leads || n.Leads != "", follows || n.Follows != nil
	}
	hashed, slots, ranges := s.Strategy != keyRangeStrategy, s.Strategy == slotsStrategy, s.Strategy == keyRangeStrategy
	for _, field := range []struct {
		name                       string
		present, applies, optional bool
	}{
		{"hash", s.Hash != "", hashed, false},
		{"hashBits", s.HashBits != 0, hashed, true},
		{"hashTags", s.HashTags, hashed, true},
		{"virtualNodes", s.VirtualNodes != 0, s.Strategy == ringStrategy, false},
		{"slotCount", s.SlotCount != 0, slots, false},
		{"replicas", s.Replicas != 0, slots || ranges, false},
		{"leads", leads, slots, false},
		{"follows", follows, slots, true},
		{"ranges", len(s.Ranges) > 0, ranges, false},
	} {
		if field.present && !field.applies {
			return fmt.Errorf("%w: field %q does not apply to %s", ErrFormat, field.name, s.Strategy)
		}
		if !field.present && field.applies && !field.optional {
			return fmt.Errorf("%w: field %q is missing or empty, and %s needs it", ErrFormat, field.name, s.Strategy)
		}
	}
	return nil
}

func (s savedLayout) options(given *Hash) ([]Option, error) {
	var opts []Option
	if s.Hash != "" || given != nil {
		hash, err := s.restoreHash(given)
		if err != nil {
			return nil, err
		}
		opts = append(opts, WithHash(hash))
	}
	if s.HashTags {
		opts = append(opts, WithHashTags())
	}
	if s.VirtualNodes != 0 {
		opts = append(opts, WithVirtualNodes(s.VirtualNodes))
	}
	if s.SlotCount != 0 {
		opts = append(opts, WithSlotCount(s.SlotCount))
	}
	if s.Replicas != 0 {
		opts = append(opts, WithReplicas(s.Replicas))
	}
	return opts, nil
}

func (s savedLayout) restoreHash(given *Hash) (Hash, error) {
	hash, known := builtinHash(s.Hash)
	known = known && (s.HashBits == 0 || reservedName(s.Hash))
	if given != nil {
		hash, known = *given, true
	}
	switch {
	case !known:
		return hash, fmt.Errorf("%w: unknown hash %q: if it is your own, pass it in WithHash", ErrFormat, s.Hash)
	case !strings.EqualFold(hash.name, s.Hash):
		return hash, fmt.Errorf("%w: given the hash %q, but the layout's is %q", ErrInvalidOption, hash.name, s.Hash)
	case s.HashBits != 0 && s.HashBits != hash.bits:
		return hash, fmt.Errorf("%w: hash %q has %d bits, but the layout's has %d", ErrInvalidOption, s.Hash, hash.bits, s.HashBits)
	}
	return hash, nil
}

func (s savedLayout) restorePins(base Rebalancer) (*Pinned, error) {
	pinKey := NewPinned(base).pinKey
	pins := make(map[string]string, len(s.Pins))
	for _, pin := range s.Pins {
		if pin.Key == nil {
			return nil, fmt.Errorf("%w: a pin to %q has no key", ErrFormat, pin.Node)
		}
		key := pinKey(string(*pin.Key))
		if _, repeated := pins[key]; repeated {
			return nil, fmt.Errorf("%w: %.80q is pinned twice", ErrPinned, key)
		}
		pins[key] = pin.Node
	}
	return newPinned(base, s.Dedicated, pins)
}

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
	copies := 0
	for _, held := range slices.Concat(places...) {
		copies += held.Last - held.First + 1
	}
	slots.table.Grow(slots.Len(), copies)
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
		return nil, errGap(unowned, slots.replicas)
	}
	return slots, nil
}

func errGap(unowned runs.List, replicas int) error {
	lack := "has no owner"
	if replicas > 1 {
		lack = fmt.Sprintf("lacks a leader or a follower, with replicas %d", replicas)
	}
	return fmt.Errorf("%w: gap: %.200s (slot %d %s)", ErrUnowned, unowned, unowned[0].First, lack)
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
