package sharding

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

// A spreader chooses salts for one layout.
type spreader struct {
	layout  Partitioner
	weights map[string]float64 // by ID; empty for a nil or zero layout
	offset  uint32             // new salts are above it
}

func newSpreader(layout Partitioner) *spreader {
	s := &spreader{layout: layout, weights: map[string]float64{}}
	if layout != nil {
		for _, node := range layout.Nodes() {
			s.weights[node.ID] = node.Weight
		}
	}
	return s
}

func (s *spreader) checkUnpinned(key string) error {
	pins, ok := s.layout.(interface{ PinOf(string) (string, bool) })
	if !ok || len(s.weights) == 0 {
		return nil
	}
	if pin, pinned := pins.PinOf(key); pinned {
		return fmt.Errorf("%w: salting %q would take it from %q, to which %q is pinned", ErrPinned, key, s.layout.Locate(key), pin)
	}
	return nil
}

func (s *spreader) check(key string, ways int) error {
	switch {
	case ways < 2:
		return fmt.Errorf("%w: %d ways for key %q, want at least 2", ErrInvalidOption, ways, key)
	case ways > maxSaltWays:
		return fmt.Errorf("%w: %d ways for key %q, want at most %d", ErrLimit, ways, key, maxSaltWays)
	case len(s.weights) == 0:
		return fmt.Errorf("%w: no layout to spread key %q over", ErrNoNodes, key)
	}
	if layout, ok := s.layout.(Rebalancer); ok && layout.keyHasher() != nil && layout.keyHasher().decimal {
		return fmt.Errorf("%w: the hash %s takes numbers, and a salted key of %q is none", ErrCannotSpread, Decimal, key)
	}
	return cmp.Or(checkSaltable(key), s.checkUnpinned(key))
}

// chooseSalts returns ways salts, in order, that the layout spreads as evenly as
// it can. It prefers those already readable, to keep reads narrow.
func (s *spreader) chooseSalts(key string, ways int, readable []uint32) ([]uint32, error) {
	if err := s.check(key, ways); err != nil {
		return nil, err
	}
	// A candidate's crowding is the load that its node has from earlier ones.
	// Taking the least crowded gives each node one before any has two.
	type candidate struct {
		salt     uint32
		crowding float64
	}
	var candidates []candidate
	taken := make(map[string]float64)
	for salt := range saltCandidates(readable, ways, s.offset) {
		id := s.layout.Locate(saltKey(key, salt))
		if taken[id] < float64(ways) {
			candidates = append(candidates, candidate{salt, taken[id] / cmp.Or(s.weights[id], 1)})
			taken[id]++
		}
		if len(taken) == ways {
			break // no later candidate is less crowded than these
		}
	}
	if len(taken) < 2 {
		return nil, fmt.Errorf("%w: every salted key of %q, such as %q, belongs to node %q",
			ErrCannotSpread, key, saltKey(key, 1), s.layout.Locate(saltKey(key, 1)))
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.crowding, b.crowding) })
	salts := make([]uint32, ways)
	for i := range salts {
		salts[i] = candidates[i].salt
	}
	slices.Sort(salts)
	return salts, nil
}

// saltCandidates yields the readable salts, then enough new ones that a node of
// ordinary weight is all but certain to own its share.
func saltCandidates(readable []uint32, ways int, offset uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for _, salt := range readable {
			if !yield(salt) {
				return
			}
		}
		for salt := offset + 1; salt <= offset+uint32(max(2048, 64*ways)); salt++ {
			if _, found := slices.BinarySearch(readable, salt); !found && !yield(salt) {
				return
			}
		}
	}
}

// nodesReached counts the nodes that own the salted keys.
func (s *spreader) nodesReached(key string, salts []uint32) int {
	nodes := make(map[string]bool)
	for _, salt := range salts {
		nodes[s.layout.Locate(saltKey(key, salt))] = true
	}
	return len(nodes)
}
