package sharding

import (
	"fmt"
	"iter"

	"github.com/cespare/xxhash/v2"
)

// HashMod places a key on nodes[hash % n]. It is perfectly even, but nearly
// every key moves when n changes, and the order of the nodes matters.
type HashMod struct {
	hasher
	members
}

// NewHashMod accepts [WithHash] and [WithHashTags], and no weights.
func NewHashMod(nodes []Node, opts ...Option) (*HashMod, error) {
	s, err := hashingSettings(hashModStrategy, opts)
	if err != nil {
		return nil, err
	}
	return newHashMod(nodes, s.hasher())
}

func newHashMod(nodes []Node, h hasher) (*HashMod, error) {
	m, err := newEqualMembers(nodes, hashModStrategy)
	if err != nil {
		return nil, err
	}
	if err := h.checkReaches(len(nodes), "nodes"); err != nil {
		return nil, err
	}
	return &HashMod{hasher: h, members: m}, nil
}

// Nodes returns the members in a slice that the caller may change.
func (h *HashMod) Nodes() []Node { return nodesOf(h) }

// Locate returns the ID of the key's owner.
func (h *HashMod) Locate(key string) string {
	if h.plainXXHash {
		return h.ids[xxhash.Sum64String(key)%uint64(len(h.ids))]
	}
	return h.ids[h.owner(key)]
}

func (h *HashMod) owner(key string) int { return int(h.sum(key) % uint64(len(h.ids))) }

// Rebalance plans the change to nodes, the whole new membership in its order.
func (h *HashMod) Rebalance(nodes []Node) (*Plan, error) {
	to, err := newHashMod(nodes, h.hasher)
	if err != nil {
		return nil, err
	}
	return Diff(h, to)
}

// ToSlots returns a table that places every key as h does, and from then on
// rebalances cheaply. Its slot count must be a multiple of the number of nodes.
func (h *HashMod) ToSlots(slotCount int) (*Slots, error) {
	n := len(h.nodes)
	if err := checkSlotCount(slotCount, &h.hasher); err != nil {
		return nil, err
	}
	if slotCount%n != 0 {
		return nil, fmt.Errorf("%w: %d slots are not a multiple of %d nodes", ErrInvalidOption, slotCount, n)
	}
	p, err := newPartitions(h.nodes, 1, newSortedMembers)
	if err != nil {
		return nil, err
	}
	for slot := range slotCount {
		p.table.Append(uint16(p.indexOf[h.ids[slot%n]]))
	}
	return newSlots(h.hasher, slotCount, p), nil
}

// MarshalJSON saves the layout for [Unmarshal].
func (h HashMod) MarshalJSON() ([]byte, error) { return h.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into h, which must not be in use yet.
func (h *HashMod) UnmarshalJSON(data []byte) error { return unmarshalInto(h, data) }

// Fingerprint implements [Rebalancer].
func (h *HashMod) Fingerprint() string { return h.saved().fingerprint() }

func (h *HashMod) saved() savedLayout { return newSavedLayout(hashModStrategy, &h.members, &h.hasher) }

// By the Chinese remainder theorem, a hash can be i modulo n and j modulo m
// just when i and j agree modulo the greatest common divisor.
func diffHashMods(from, to *HashMod) change {
	divisor, m := gcd(len(from.ids), len(to.ids)), len(to.ids)
	return change{
		moves: pairMoves(from, to, func(i int) iter.Seq[int] { return steps(i%divisor, m, divisor) }),
		summary: evenSummary(&from.members, &to.members, func(i, j int) int {
			if i%divisor != j%divisor {
				return 0
			}
			return divisor
		}),
	}
}
