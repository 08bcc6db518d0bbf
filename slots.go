package sharding

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/internal/table"
)

// Slots hashes a key to one of a fixed number of slots, and keeps a table of
// each slot's owners. By default its slots are those of Redis Cluster. Balance
// is exact and changes move the fewest slots, but a changed table must be
// saved: it differs from a new one of the same nodes. The order of the nodes
// is ignored.
type Slots struct {
	hasher
	count  uint64
	scheme string // kept, as guarded calls send it with each request
	partitions
}

// NewSlots gives each node the floor or ceiling of its weighted share of the
// slots. It accepts [WithHash], [WithHashTags], [WithSlotCount] and
// [WithReplicas]. The default hash is [CRC16] with hash tags for 16,384 slots,
// and otherwise [XXHash].
func NewSlots(nodes []Node, opts ...Option) (*Slots, error) {
	s, err := newUnassignedSlots(nodes, opts)
	if err != nil {
		return nil, err
	}
	deal := table.Contiguous
	if s.decimal { // small IDs fill only the first slots
		deal = table.Interleaved
	}
	s.table = *deal(s.tableNodes(), s.Len(), s.replicas)
	return s, nil
}

func newUnassignedSlots(nodes []Node, opts []Option) (*Slots, error) {
	s, err := newSettings(slotsStrategy, opts, hashOption, hashTagsOption, slotCountOption, replicasOption)
	if err != nil {
		return nil, err
	}
	h := s.hasher()
	if s.hash == nil && s.slotCount == redisSlotCount {
		h = newHasher(CRC16, true)
	}
	if err := checkSlotCount(s.slotCount, &h); err != nil {
		return nil, err
	}
	p, err := newPartitions(nodes, s.replicas, newSortedMembers)
	if err != nil {
		return nil, err
	}
	return newSlots(h, s.slotCount, p), nil
}

func newSlots(h hasher, count int, p partitions) *Slots {
	return &Slots{hasher: h, count: uint64(count), scheme: fmt.Sprintf("%s/%d", h.label(), count), partitions: p}
}

// with returns the layout that has the hash of s and another table.
func (s *Slots) with(p partitions) *Slots { return newSlots(s.hasher, p.table.Len(), p) }

func checkSlotCount(count int, h *hasher) error {
	if err := checkCount(count, "slots", maxPartitions); err != nil {
		return err
	}
	if h.hash.name == CRC16.name && count&(count-1) != 0 {
		return fmt.Errorf("%w: %s would fill %d slots unevenly: it needs a power of two", ErrInvalidOption, CRC16, count)
	}
	return h.checkReaches(count, "slots")
}

// Slot returns the key's slot, from 0 to Len()-1.
func (s *Slots) Slot(key string) int { return s.reduce(s.sum(key)) }

// CheckKey fails with [ErrInvalidKey] if the hash is [Decimal] and the key, or
// its hash tag where tags are on, is not a number. Other hashes take every key.
func (s *Slots) CheckKey(key string) error {
	if !s.decimal {
		return nil
	}
	return s.checkNumber(key)
}

func (s *Slots) reduce(hash uint64) int {
	if s.count&(s.count-1) == 0 {
		return int(hash & (s.count - 1))
	}
	return int(hash % s.count)
}

// Nodes returns the members in a slice that the caller may change.
func (s *Slots) Nodes() []Node { return nodesOf(s) }

// Locate returns the ID of the leader of the key's slot.
func (s *Slots) Locate(key string) string {
	return s.ids[s.table.Leader(s.reduce(s.sum(key)))]
}

func (s *Slots) owner(key string) int { return int(s.table.Leader(s.reduce(s.sum(key)))) }

// AppendReplicas appends up to n of the stored owners of the key's slot.
func (s *Slots) AppendReplicas(dst []string, key string, n int) []string {
	return s.appendOwners(dst, s.Slot(key), n)
}

// Owners returns the IDs that hold a slot, the leader first, or nil if there is no such slot.
func (s *Slots) Owners(slot int) []string { return s.ownerIDs(slot) }

// Len returns the number of slots.
func (s *Slots) Len() int { return int(s.count) }

// Replicas returns the number of copies of a slot without extra followers.
func (s *Slots) Replicas() int { return s.replicas }

// Scheme names the function from keys to slots, such as "crc16+tags/16384".
// Tables with the same scheme agree on every key's slot.
func (s *Slots) Scheme() string { return s.scheme }

// Rebalance plans the change to nodes, the whole new membership. It gives each
// the floor or ceiling of its weighted quota of copies and of leaderships, with
// the fewest transfers.
func (s *Slots) Rebalance(nodes []Node) (*Plan, error) { return s.rebalance(nodes, s.replicas) }

// Replicate plans a change in the number of copies, the leader included.
func (s *Slots) Replicate(replicas int) (*Plan, error) { return s.rebalance(s.nodes, replicas) }

func (s *Slots) rebalance(nodes []Node, replicas int) (*Plan, error) {
	from, restore := s.partitions, func(p partitions) partitions { return p }
	if s.decimal {
		from, restore = s.scattered()
	}
	p, err := from.rebalanced(nodes, replicas, newSortedMembers)
	if err != nil {
		return nil, err
	}
	return Diff(s, s.with(restore(p)))
}

// scattered returns the table with each leader's slots together, in an order of
// which any run is spread evenly over them, and the way back. The planner hands
// over runs, and under Decimal a run of slots is a run of IDs: all the rows of a
// young table, or none.
func (s *Slots) scattered() (p partitions, restore func(partitions) partitions) {
	const golden = 0x9e3779b9 // 2^32 over the golden ratio
	order, places := slices.Collect(steps(0, s.Len(), 1)), make([]int, s.Len())
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(s.table.Leader(a), s.table.Leader(b)), cmp.Compare(uint32(a)*golden, uint32(b)*golden))
	})
	for place, slot := range order {
		places[slot] = place
	}
	return s.reordered(order), func(p partitions) partitions { return p.reordered(places) }
}

// WithNodes changes the membership and moves nothing: new nodes own no slot,
// and only a node that owns none may be left out.
func (s *Slots) WithNodes(nodes []Node) (*Slots, error) {
	p, err := s.rehomed(nodes, newSortedMembers)
	if err != nil {
		return nil, err
	}
	return s.with(p), nil
}

// Multiply returns a table with factor times the slots, and the same hash, in
// which no key changes owner.
func (s *Slots) Multiply(factor int) (*Slots, error) {
	if err := checkCount(factor, "times the slots", maxPartitions/s.Len()); err != nil {
		return nil, err
	}
	if err := checkSlotCount(factor*s.Len(), &s.hasher); err != nil {
		return nil, err
	}
	p := s.blank()
	for slot := range factor * s.Len() {
		p.table.Append(s.table.Owners(slot % s.Len())...)
	}
	return s.with(p), nil
}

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

// MarshalJSON saves the layout for [Unmarshal].
func (s Slots) MarshalJSON() ([]byte, error) { return s.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into s, which must not be in use yet.
func (s *Slots) UnmarshalJSON(data []byte) error { return unmarshalInto(s, data) }

// Fingerprint implements [Rebalancer].
func (s *Slots) Fingerprint() string { return s.saved().fingerprint() }
