package ownership

import "context"

// A Store holds the records of one group of instances. It must be linearizable,
// so that a read sees every swap that ended before it began, and it must not
// forget a swap that it has acknowledged. It must be safe for concurrent use, and
// share no bytes with its callers. Package ownershiptest checks an implementation.
type Store interface {
	// Get returns a record, whose Version is 0 if there is none. If the version
	// is known, it leaves out the Data.
	Get(ctx context.Context, name string, known uint64) (Record, error)
	// List returns the records whose names begin with prefix, in any order.
	List(ctx context.Context, prefix string) ([]Record, error)
	// Swap stores data if the record has that version, where 0 stands for no
	// record, and returns the new version. Otherwise it returns ErrConflict.
	// After any other error the swap may have happened, or may yet happen, once.
	Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error)
	// Delete is like Swap, but removes a record that exists.
	Delete(ctx context.Context, name string, version uint64) error
}

// A Record is a named value. A name is up to 64 ASCII letters, digits and
// slashes, and the data up to a megabyte of UTF-8.
type Record struct {
	Name string
	// Version is one that no earlier value of this name had. It need not rise.
	Version uint64
	Data    []byte
}

// A Notifier is a [Store] that tells of changes, and so is read less often.
type Notifier interface {
	// Notify calls changed soon after each swap of a record, until ctx ends or
	// it fails. A missed or needless call costs only time.
	Notify(ctx context.Context, name string, changed func())
}
