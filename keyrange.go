package sharding

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/boundary"
	"github.com/sharding/sharding/internal/table"
)

// KeyRange cuts the keys, in bytewise order, into half-open ranges and keeps a
// table of each range's owners. Neighbouring keys stay together, so a scan
// touches few nodes. A changed table must be saved: it differs from a new one
// of the same nodes.
type KeyRange struct {
	search boundary.Index
	splits []string
	partitions
}

// A Range is the keys from Start up to, but not including, End. The first
// range starts at "", and the last has the End "", which means no bound.
type Range struct {
	Index      int
	Start, End string
	Owner      string // the leader's ID
}

// NewKeyRange starts a new range at each of splits, which must ascend and may
// be none. With equal weights range i is led by nodes[i % len(nodes)], and
// otherwise the nodes take turns in proportion. It accepts [WithReplicas].
func NewKeyRange(nodes []Node, splits []string, opts ...Option) (*KeyRange, error) {
	p, err := newUnassignedRanges(nodes, splits, opts)
	if err != nil {
		return nil, err
	}
	p.table = *table.Interleaved(p.tableNodes(), len(splits)+1, p.replicas)
	return newKeyRange(slices.Clone(splits), p), nil
}

// NewKeyRangeFrom returns a table assigned by hand, with one owner for each
// range. The ranges, in any order, must cover every key once; their Index is
// ignored. It accepts the options of [NewKeyRange].
func NewKeyRangeFrom(nodes []Node, ranges []Range, opts ...Option) (*KeyRange, error) {
	if err := checkCount(len(ranges), "ranges", maxPartitions); err != nil {
		return nil, err
	}
	ranges = slices.Clone(ranges)
	slices.SortFunc(ranges, func(a, b Range) int { return strings.Compare(a.Start, b.Start) })
	if last := ranges[len(ranges)-1]; last.End != "" {
		return nil, fmt.Errorf("%w: gap: no range holds the keys from %.80q", ErrInvalidRange, last.End)
	}
	for i, r := range ranges[1:] {
		if ranges[i].End != r.Start {
			return nil, fmt.Errorf("%w: the range from %.80q ends at %.80q, but the next starts at %.80q",
				ErrInvalidRange, ranges[i].Start, ranges[i].End, r.Start)
		}
	}
	return newAssignedRanges(nodes, len(ranges), opts,
		func(i int) string { return ranges[i].Start },
		func(i int) []string { return []string{ranges[i].Owner} })
}

// newAssignedRanges takes the start and the owners of each of count ranges, in order.
func newAssignedRanges(nodes []Node, count int, opts []Option, start func(int) string, owners func(int) []string) (*KeyRange, error) {
	if first := start(0); first != "" {
		return nil, fmt.Errorf("%w: gap: no range holds the keys before %.80q", ErrInvalidRange, first)
	}
	splits := make([]string, count-1)
	for i := range splits {
		splits[i] = start(i + 1)
	}
	p, err := newUnassignedRanges(nodes, splits, opts)
	if err != nil {
		return nil, err
	}
	p.table.Grow(count, count*p.replicas)
	for i := range count {
		resolved, err := p.resolve(owners(i))
		if err != nil {
			return nil, fmt.Errorf("%w (the range from %.80q)", err, start(i))
		}
		p.table.Append(resolved...)
	}
	return newKeyRange(splits, p), nil
}

func newUnassignedRanges(nodes []Node, splits []string, opts []Option) (partitions, error) {
	s, err := newSettings(keyRangeStrategy, opts, replicasOption)
	if err != nil {
		return partitions{}, err
	}
	if err := checkCount(len(splits)+1, "ranges", maxPartitions); err != nil {
		return partitions{}, err
	}
	previous := ""
	for _, split := range splits {
		if split <= previous {
			return partitions{}, fmt.Errorf("%w: split %.80q does not come after %.80q", ErrInvalidRange, split, previous)
		}
		previous = split
	}
	return newPartitions(nodes, s.replicas, newMembers)
}

func newKeyRange(splits []string, p partitions) *KeyRange {
	return &KeyRange{search: boundary.New(splits), splits: splits, partitions: p}
}

// Index returns the number of the key's range, from 0 to Len()-1.
func (k *KeyRange) Index(key string) int { return k.search.Rank(key) }

// Nodes returns the members in a slice that the caller may change.
func (k *KeyRange) Nodes() []Node { return nodesOf(k) }

// Locate returns the ID of the leader of the key's range.
func (k *KeyRange) Locate(key string) string { return k.ids[k.table.Leader(k.search.Rank(key))] }

func (k *KeyRange) owner(key string) int { return int(k.table.Leader(k.search.Rank(key))) }

func (*KeyRange) keyHasher() *hasher { return nil }

// AppendReplicas appends up to n of the stored owners of the key's range.
func (k *KeyRange) AppendReplicas(dst []string, key string, n int) []string {
	return k.appendOwners(dst, k.Index(key), n)
}

// Owners returns the IDs that hold a range, the leader first, or nil if there is no such range.
func (k *KeyRange) Owners(index int) []string { return k.ownerIDs(index) }

// Len returns the number of ranges.
func (k *KeyRange) Len() int { return k.table.Len() }

// Replicas returns the number of copies of a range without extra followers.
func (k *KeyRange) Replicas() int { return k.replicas }

// Scan yields, in order and whole, the ranges that hold a key from start up
// to, but not including, end. An end of "" means no bound.
func (k *KeyRange) Scan(start, end string) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		if end != "" && start >= end {
			return
		}
		for i := k.Index(start); i < k.Len(); i++ {
			if r := k.rangeAt(i); end != "" && r.Start >= end || !yield(r) {
				return
			}
		}
	}
}

func (k *KeyRange) rangeAt(index int) Range {
	r := Range{Index: index, Owner: k.ids[k.table.Leader(index)]}
	if index > 0 {
		r.Start = k.splits[index-1]
	}
	if index < len(k.splits) {
		r.End = k.splits[index]
	}
	return r
}

// Rebalance plans the change to nodes, the whole new membership. It keeps the
// boundaries and gives each node its weighted share of the ranges, with the fewest transfers.
func (k *KeyRange) Rebalance(nodes []Node) (*Plan, error) { return k.rebalance(nodes, k.replicas) }

// Replicate plans a change in the number of copies, the leader included.
func (k *KeyRange) Replicate(replicas int) (*Plan, error) { return k.rebalance(k.nodes, replicas) }

func (k *KeyRange) rebalance(nodes []Node, replicas int) (*Plan, error) {
	p, err := k.rebalanced(nodes, replicas, newMembers)
	if err != nil {
		return nil, err
	}
	return Diff(k, newKeyRange(k.splits, p))
}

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
	p, err := k.rehomed(nodes, newMembers)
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

// MarshalJSON saves the layout for [Unmarshal].
func (k KeyRange) MarshalJSON() ([]byte, error) { return k.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into k, which must not be in use yet.
func (k *KeyRange) UnmarshalJSON(data []byte) error { return unmarshalInto(k, data) }

// Fingerprint implements [Rebalancer].
func (k *KeyRange) Fingerprint() string { return k.saved().fingerprint() }
