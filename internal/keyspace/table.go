// Package keyspace sees a layout as stores do: numbered slots, each on one node.
//
// A layout's partitions are its base's slots or ranges, in order, and then its
// pins, by key. Splitting a range or adding a pin shifts those positions, so
// each partition also has a slot number, which lasts.
package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding"
)

// MaxLen bounds slot numbers. They are never reused, so it is above the most
// partitions that a layout has.
const MaxLen = 1 << 21

// CheckLen refuses a numbering's length that is out of bounds.
func CheckLen(n int) error {
	if n < 1 || n > MaxLen {
		return fmt.Errorf("the numbering has %d slots, outside 1 to %d", n, MaxLen)
	}
	return nil
}

// A Numbering gives each partition its slot. The zero Numbering suits a layout
// of slots with no pins, whose positions are their numbers.
type Numbering struct {
	Scheme string
	Len    int
	Slots  []int // by partition
}

// A Table is a layout with its numbering. It never changes.
type Table struct {
	layout sharding.Rebalancer
	hashed *sharding.Slots    // the base is this,
	ranged *sharding.KeyRange // or this
	pinned *sharding.Pinned   // nil if the layout is its own base

	members map[string]sharding.Node
	bases   int // how many of the partitions are the base's
	pins    []string
	leaders []string // by partition
	copies  error    // why there is not exactly one copy of each

	numbering Numbering
	owners    []string // by slot
}

// New fails unless layout is a table of slots or ranges that numbering fits.
func New(layout sharding.Rebalancer, numbering Numbering) (*Table, error) {
	t, err := Unnumbered(layout)
	if err != nil {
		return nil, err
	}
	if numbering.Scheme == "" && (t.ranged != nil || len(t.pins) > 0) {
		return nil, fmt.Errorf("a %T needs a cluster that InitLayout began, or that a mover changed to it", layout)
	}
	return t.numbered(numbering)
}

// Unnumbered returns a table whose slots are its partitions' positions.
func Unnumbered(layout sharding.Rebalancer) (*Table, error) {
	t := &Table{layout: layout}
	base := layout
	if t.pinned, _ = layout.(*sharding.Pinned); t.pinned != nil {
		base = t.pinned.Base()
	}
	t.hashed, _ = base.(*sharding.Slots)
	t.ranged, _ = base.(*sharding.KeyRange)
	replicas := 0
	switch {
	case t.hashed != nil:
		replicas = t.hashed.Replicas()
	case t.ranged != nil:
		replicas = t.ranged.Replicas()
	default:
		return nil, fmt.Errorf("need a *sharding.Slots or *sharding.KeyRange, with or without pins; have %T", base)
	}
	if replicas != 1 {
		return nil, fmt.Errorf("need one owner per slot, have %d", replicas)
	}
	t.members = map[string]sharding.Node{}
	for _, node := range layout.Nodes() {
		t.members[node.ID] = node
	}
	t.readPartitions()
	t.owners = t.leaders
	return t, nil
}

func (t *Table) readPartitions() {
	add := func(count int, owners []string) {
		if len(owners) > 1 && t.copies == nil {
			t.copies = fmt.Errorf("need one owner per slot, and slot %d has %d", len(t.leaders), len(owners))
		}
		for range count {
			t.leaders = append(t.leaders, owners[0])
		}
	}
	if t.hashed != nil {
		t.leaders = make([]string, 0, t.hashed.Len())
		for r := range t.hashed.Ranges() {
			add(r.Last-r.First+1, r.Owners)
		}
	} else {
		for index := range t.ranged.Len() {
			add(1, t.ranged.Owners(index))
		}
	}
	t.bases = len(t.leaders)
	if t.pinned != nil {
		for key, id := range t.pinned.Pins() {
			t.pins, t.leaders = append(t.pins, key), append(t.leaders, id)
		}
	}
}

func (t *Table) numbered(n Numbering) (*Table, error) {
	next := *t
	next.numbering, next.owners = n, t.leaders
	switch {
	case n.Scheme == "" && (n.Len != 0 || len(n.Slots) != 0):
		return nil, errors.New("the numbering has no scheme")
	case n.Scheme == "":
		return &next, nil
	case len(n.Slots) != len(t.leaders):
		return nil, fmt.Errorf("the numbering is for %d slots, ranges and pins, but the layout has %d", len(n.Slots), len(t.leaders))
	}
	if err := CheckLen(n.Len); err != nil {
		return nil, err
	}
	next.owners = make([]string, n.Len)
	for partition, slot := range n.Slots {
		if slot < 0 || slot >= n.Len || next.owners[slot] != "" {
			return nil, fmt.Errorf("slot %d is numbered twice, or is not below %d", slot, n.Len)
		}
		next.owners[slot] = t.leaders[partition]
	}
	return &next, nil
}

// Layout returns the layout that t was made from.
func (t *Table) Layout() sharding.Rebalancer { return t.layout }

// Numbering returns t's own, which must not be changed.
func (t *Table) Numbering() Numbering { return t.numbering }

// SingleCopy fails if any partition has followers.
func (t *Table) SingleCopy() error { return t.copies }

// Scheme names the function from keys to slots.
func (t *Table) Scheme() string {
	switch {
	case t.numbering.Scheme != "":
		return t.numbering.Scheme
	case t.ranged != nil:
		return "ranges/" + t.layout.Fingerprint()
	case len(t.pins) > 0:
		return t.hashed.Scheme() + "/pins/" + t.layout.Fingerprint()
	}
	return t.hashed.Scheme()
}

// Kind names what no cut can change: the hash, or that keys go by their order.
func (t *Table) Kind() string {
	if t.ranged != nil {
		return "ranges"
	}
	scheme := t.hashed.Scheme()
	return scheme[:strings.LastIndexByte(scheme, '/')]
}

// Plain returns the layout's slots if they alone are the keyspace, or else nil.
func (t *Table) Plain() *sharding.Slots {
	if t.numbering.Scheme != "" || len(t.pins) > 0 {
		return nil
	}
	return t.hashed
}

// Len is above every slot.
func (t *Table) Len() int { return len(t.owners) }

// Slot returns the key's slot.
func (t *Table) Slot(key string) int { return t.slotAt(t.partitionOf(key)) }

func (t *Table) partitionOf(key string) int {
	if len(t.pins) > 0 {
		if pin, ok := t.pinned.PinOf(key); ok {
			i, _ := slices.BinarySearch(t.pins, pin)
			return t.bases + i
		}
	}
	if t.hashed != nil {
		return t.hashed.Slot(key)
	}
	return t.ranged.Index(key)
}

func (t *Table) slotAt(partition int) int {
	if t.numbering.Slots == nil {
		return partition
	}
	return t.numbering.Slots[partition]
}

// CheckKey refuses a key that the hash cannot take.
func (t *Table) CheckKey(key string) error {
	if t.hashed == nil {
		return nil
	}
	return t.hashed.CheckKey(key)
}

// Owner returns the ID of the slot's node, or "" if the slot is not in use.
func (t *Table) Owner(slot int) string {
	if slot < 0 || slot >= len(t.owners) {
		return ""
	}
	return t.owners[slot]
}

// Slots returns the slot of each partition.
func (t *Table) Slots() []int {
	slots := make([]int, len(t.leaders))
	for partition := range slots {
		slots[partition] = t.slotAt(partition)
	}
	return slots
}

// Bases returns how many of the partitions are not pins.
func (t *Table) Bases() int { return t.bases }

// Owned returns the slots of each node that has any, in ascending order.
func (t *Table) Owned() map[string][]int {
	owned := map[string][]int{}
	for slot, owner := range t.owners {
		if owner != "" {
			owned[owner] = append(owned[owner], slot)
		}
	}
	return owned
}

// OwnedBy is Owned for one node.
func (t *Table) OwnedBy(id string) (slots []int) {
	for slot, owner := range t.owners {
		if owner == id {
			slots = append(slots, slot)
		}
	}
	return slots
}

// Scan returns, in ascending order, the slots that may hold a key from start up
// to end, where "" is no bound. Under a hash, that is all of them.
func (t *Table) Scan(start, end string) []int {
	if t.ranged == nil {
		return slices.Sorted(slices.Values(t.Slots()))
	}
	var slots []int
	for r := range t.ranged.Scan(start, end) {
		slots = append(slots, t.slotAt(r.Index))
	}
	for i, pin := range t.pins {
		if pin >= start && (end == "" || pin < end) {
			slots = append(slots, t.slotAt(t.bases+i))
		}
	}
	slices.Sort(slots)
	return slots
}

// Node returns the member with that ID.
func (t *Table) Node(id string) (sharding.Node, bool) {
	node, ok := t.members[id]
	return node, ok
}

// Members returns the nodes by ID, in a map that must not be changed.
func (t *Table) Members() map[string]sharding.Node { return t.members }

// starts returns the first key of each range, or nil under a hash.
func (t *Table) starts() (starts []string) {
	if t.ranged != nil {
		for r := range t.ranged.Scan("", "") {
			starts = append(starts, r.Start)
		}
	}
	return starts
}

// SameKeys reports whether the two put every key in the same partition.
func (t *Table) SameKeys(other *Table) bool {
	return t.Kind() == other.Kind() && t.bases == other.bases && slices.Equal(t.pins, other.pins) && slices.Equal(t.starts(), other.starts())
}

// SameOwners reports whether they also put each partition on the same node.
func (t *Table) SameOwners(other *Table) bool {
	return t.SameKeys(other) && slices.Equal(t.leaders, other.leaders)
}

// Leader returns the ID of a partition's node.
func (t *Table) Leader(partition int) string { return t.leaders[partition] }
