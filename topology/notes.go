package topology

import (
	"context"
	"fmt"
	"strings"
)

// Notes is a [Store] that also keeps small named values beside the document,
// such as a mover's heartbeat. Changing one wakes no follower. No safety rests
// on them. A name is up to 32 letters from a to z, and a value up to a document's size.
type Notes interface {
	// Note returns a value and its version, which is 0 if it was never set.
	Note(ctx context.Context, name string) (data []byte, version uint64, err error)
	// SwapNote stores data as version+1 if version is the stored one, and
	// otherwise returns ErrConflict. It works before there is a document.
	SwapNote(ctx context.Context, name string, version uint64, data []byte) error
}

type note struct {
	Version uint64 `json:"version"`
	Data    []byte `json:"data"`
}

func checkNoteName(name string) error {
	if name == "" || len(name) > 32 || strings.ContainsFunc(name, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return fmt.Errorf("%w note name %.40q: it must be 1 to 32 letters from a to z", ErrInvalid, name)
	}
	return nil
}
