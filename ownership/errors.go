package ownership

import (
	"errors"
	"fmt"

	"github.com/sharding/sharding"
)

var (
	// ErrNotOwner means that a function was not run. The error is a [*NotOwnerError].
	ErrNotOwner = errors.New("ownership: not the owner")
	// ErrLost means that a function was run, but that the grant ran out before it
	// returned. Another instance may have owned the key meanwhile.
	ErrLost = errors.New("ownership: the grant was lost")
	// ErrMoving is the cause with which a stream's or a job's context ends when its
	// slot is about to change hands. See [Member.UntilMove].
	ErrMoving = errors.New("ownership: the key is moving to another instance; reconnect")
	// ErrStaleToken means that storage has seen a later owner of the slot.
	ErrStaleToken = errors.New("ownership: stale token")
	// ErrEvicted means that [Evict] ended a membership.
	ErrEvicted = errors.New("ownership: evicted")
	// ErrLeft means that [Member.Leave] ended a membership.
	ErrLeft = errors.New("ownership: left the group")
	// ErrConflict means that a swap did not name the stored version, and changed nothing.
	ErrConflict = errors.New("ownership: version conflict")
	// ErrInvalid means that a configuration or a stored record was refused.
	ErrInvalid = errors.New("ownership: invalid")

	errNoStore = fmt.Errorf("%w config: the store is nil", ErrInvalid)
)

// A NotOwnerError says where to try instead. It matches [ErrNotOwner].
type NotOwnerError struct {
	Slot int
	// Owner is who owns the slot or is about to, as far as this instance knows.
	// Its ID is empty while nobody is known to serve the slot.
	Owner sharding.Node
	// Err is why this instance could not open the slot, if it was granted it.
	Err error

	run   string // Owner's
	token uint64 // of its grant
}

func (e *NotOwnerError) Error() string {
	switch {
	case e.Err != nil:
		return fmt.Sprintf("%v: slot %d did not open: %v", ErrNotOwner, e.Slot, e.Err)
	case e.Owner.ID == "":
		return fmt.Sprintf("%v: nobody is known to serve slot %d", ErrNotOwner, e.Slot)
	}
	return fmt.Sprintf("%v: slot %d belongs to %q", ErrNotOwner, e.Slot, e.Owner.ID)
}

// Is reports whether target is [ErrNotOwner].
func (e *NotOwnerError) Is(target error) bool { return target == ErrNotOwner }

// Unwrap returns Err.
func (e *NotOwnerError) Unwrap() error { return e.Err }
