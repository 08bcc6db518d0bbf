package cluster

import (
	"slices"

	"github.com/sharding/sharding/migrate/protocol"
)

// A Fences is a store's fences without the zero ones. A node has few of a
// large cluster's slots, so a survey grows with the slots, and not with their
// number times that of the nodes.
type Fences struct {
	Slots []int // ascending
	List  []protocol.Fence
}

// ListFences takes what a store's Fences returns.
func ListFences(bySlot []protocol.Fence) (l Fences) {
	for slot, f := range bySlot {
		if f != (protocol.Fence{}) {
			l.Slots, l.List = append(l.Slots, slot), append(l.List, f)
		}
	}
	return l
}

// At returns a slot's fence.
func (l Fences) At(slot int) protocol.Fence {
	if i, found := slices.BinarySearch(l.Slots, slot); found {
		return l.List[i]
	}
	return protocol.Fence{}
}

// Distinct returns the fences that the slots have.
func (l Fences) Distinct(slots []int) (found []protocol.Fence) {
	for _, slot := range slots {
		if f := l.At(slot); !slices.Contains(found, f) {
			found = append(found, f)
		}
	}
	return found
}

// Latest returns the highest epoch, or 0 if there are no fences.
func (l Fences) Latest() (epoch uint64) {
	for _, f := range l.List {
		epoch = max(epoch, f.Epoch)
	}
	return epoch
}

// Equal reports whether every slot has the same fence in both.
func (l Fences) Equal(other Fences) bool {
	return slices.Equal(l.Slots, other.Slots) && slices.Equal(l.List, other.List)
}
