package protocol

import "fmt"

// A State is what a store may do with a slot. Stores save the numbers and the
// names, so neither will change.
type State uint8

// The states of a slot in one store.
const (
	Unfenced  State = iota // the store has never been told of the slot
	Importing              // the target of a move, receiving the copy
	Tracking               // the source of a move, serving and marking the keys it changes
	Frozen                 // the source of a move, waiting for the commit
	Serving                // the owner
	Gone                   // no longer the owner, or the target of an aborted move
)

// Admits reports whether the application may read and write in this state.
func (s State) Admits() bool { return s == Serving || s == Tracking }

// Rank orders the states of one epoch: 0 for Unfenced, 1 for Importing and
// Tracking, 2 for Frozen, 3 for Serving and Gone.
func (s State) Rank() int {
	switch s {
	case Importing, Tracking:
		return 1
	case Frozen:
		return 2
	case Serving, Gone:
		return 3
	default:
		return 0
	}
}

// At returns the fence of this state at an epoch.
func (s State) At(epoch uint64) Fence { return Fence{epoch, s} }

// String returns the state's name in lower case.
func (s State) String() string {
	names := [...]string{"unfenced", "importing", "tracking", "frozen", "serving", "gone"}
	if int(s) >= len(names) {
		return fmt.Sprintf("State(%d)", s)
	}
	return names[s]
}

// A Fence is a store's durable record of what it may do with one slot. The
// zero Fence is that of a slot the store has never been told of.
type Fence struct {
	Epoch uint64 // of the move that set it; 1 for the first layout
	State State
}

// Before reports whether f may advance to next: next has a higher epoch, or
// the same epoch and a higher rank.
func (f Fence) Before(next Fence) bool {
	if f.Epoch != next.Epoch {
		return f.Epoch < next.Epoch
	}
	return f.State.Rank() < next.State.Rank()
}

// String returns the fence as in "frozen@7".
func (f Fence) String() string { return fmt.Sprintf("%s@%d", f.State, f.Epoch) }

// Whole reports whether the store had all of the slot's rows when it took the fence.
func (f Fence) Whole() bool { return f.State.Admits() || f.State == Frozen }

// Vacant reports whether the store has no part in the slot.
func (f Fence) Vacant() bool { return f.State == Unfenced || f.State == Gone }
