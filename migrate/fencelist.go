package migrate

import "slices"

// A fenceList is a store's fences without the zero ones. A node has few of a
// large cluster's slots, so a survey grows with the slots, and not with their
// number times that of the nodes.
type fenceList struct {
	slots  []int // ascending
	fences []Fence
}

func listFences(bySlot []Fence) (l fenceList) {
	for slot, f := range bySlot {
		if f != (Fence{}) {
			l.slots, l.fences = append(l.slots, slot), append(l.fences, f)
		}
	}
	return l
}

func (l fenceList) at(slot int) Fence {
	if i, found := slices.BinarySearch(l.slots, slot); found {
		return l.fences[i]
	}
	return Fence{}
}

// distinct returns the fences that the slots have.
func (l fenceList) distinct(slots []int) (found []Fence) {
	for _, slot := range slots {
		if f := l.at(slot); !slices.Contains(found, f) {
			found = append(found, f)
		}
	}
	return found
}

func (l fenceList) latest() (epoch uint64) {
	for _, f := range l.fences {
		epoch = max(epoch, f.Epoch)
	}
	return epoch
}

func (l fenceList) equal(other fenceList) bool {
	return slices.Equal(l.slots, other.slots) && slices.Equal(l.fences, other.fences)
}
