package sharding

import (
	"fmt"
	"slices"
)

// Split starts a new range at a key. Both halves keep their owners, so no data moves.
func (k *KeyRange) Split(at string) (*KeyRange, error) {
	i := k.Index(at)
	if k.rangeAt(i).Start == at {
		return nil, fmt.Errorf("%w: a range already starts at %.80q", ErrInvalidRange, at)
	}
	if err := checkCount(k.Len()+1, "ranges", maxPartitions); err != nil {
		return nil, err
	}
	owners := k.table.Owners(i)
	return newKeyRange(slices.Concat(k.splits[:i], []string{at}, k.splits[i:]), k.replaced(i, i+1, owners, owners)), nil
}

// Merge removes the boundary at a key. The owners of the range before it take
// the keys of the range after it.
func (k *KeyRange) Merge(at string) (*KeyRange, error) {
	i, found := slices.BinarySearch(k.splits, at)
	if !found {
		return nil, fmt.Errorf("%w: no boundary at %.80q", ErrInvalidRange, at)
	}
	return newKeyRange(slices.Concat(k.splits[:i], k.splits[i+1:]), k.replaced(i+1, i+2)), nil
}

// Assign gives a range to other members, the leader first, whatever that does
// to balance and zones. Owners beyond Replicas are extra followers, which
// rebalancing keeps.
func (k *KeyRange) Assign(index int, owners ...string) (*KeyRange, error) {
	if err := k.checkExists(index); err != nil {
		return nil, err
	}
	resolved, err := k.resolve(owners)
	if err != nil {
		return nil, err
	}
	return newKeyRange(k.splits, k.replaced(index, index+1, resolved)), nil
}

// Promote makes a follower the leader of a range. No data moves.
func (k *KeyRange) Promote(index int, id string) (*KeyRange, error) {
	owners, err := k.promoted(index, id)
	if err != nil {
		return nil, err
	}
	return k.Assign(index, owners...)
}

// WithNodes changes the membership and moves nothing: new nodes own no range,
// and only a node that owns none may be left out.
func (k *KeyRange) WithNodes(nodes []Node) (*KeyRange, error) {
	p, err := k.rehomed(nodes, newKeyRangeMembers)
	if err != nil {
		return nil, err
	}
	return newKeyRange(k.splits, p), nil
}

// replaced puts the given lists of owners in place of the ranges start to end-1.
func (k *KeyRange) replaced(start, end int, with ...[]uint16) partitions {
	p := k.blank()
	for i := range start {
		p.table.Append(k.table.Owners(i)...)
	}
	for _, owners := range with {
		p.table.Append(owners...)
	}
	for i := end; i < k.Len(); i++ {
		p.table.Append(k.table.Owners(i)...)
	}
	return p
}

// SplitPoints returns splits for [NewKeyRange] that cut a sample of keys into
// equal parts. It returns fewer than ranges-1 if the sample is too small, or
// if one key is repeated enough to fill a part.
func SplitPoints(sample []string, ranges int) []string {
	sorted := slices.Sorted(slices.Values(sample))
	ranges = min(ranges, len(sorted))
	var splits []string
	for i := 1; i < ranges; i++ {
		if key := sorted[int64(i)*int64(len(sorted))/int64(ranges)]; key > sorted[0] {
			splits = append(splits, key)
		}
	}
	return slices.Compact(splits)
}
