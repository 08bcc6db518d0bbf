package hotkeys

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/topology"
)

const (
	readersNote = "hotkeyreaders"
	// maxReaders bounds the entries left by instances that exit without Close.
	maxReaders = 1000
	// earlierReaders is the ID of the entry that stands for those beyond maxReaders.
	earlierReaders = "(earlier instances)"
)

// readers is the note in which each instance says which table it has loaded.
type readers struct {
	versioned
	Readers []reader `json:"readers"` // the last to write comes last
}

type reader struct {
	ID     string        `json:"id"`
	Loaded uint64        `json:"loaded"` // the version of a document
	Settle time.Duration `json:"settle"` // CurrentSalts uses no table for longer
	// Unchecked means that it has called Fleet.Salts, and so may use its table for ever.
	Unchecked bool `json:"unchecked,omitempty"`
}

// remove reports whether it removed any.
func (note *readers) remove(match func(reader) bool) bool {
	before := len(note.Readers)
	note.Readers = slices.DeleteFunc(note.Readers, match)
	return len(note.Readers) < before
}

// anyUnchecked says whether to wait for every reader. The instances run one program,
// so one that was cut off before its first call of Fleet.Salts may yet make it.
func (note *readers) anyUnchecked() bool {
	return slices.ContainsFunc(note.Readers, func(r reader) bool { return r.Unchecked })
}

func (note *readers) put(r reader) {
	note.remove(func(old reader) bool { return old.ID == r.ID })
	note.Readers = append(note.Readers, r)
	if len(note.Readers) > maxReaders {
		a, b := note.Readers[0], note.Readers[1]
		note.Readers = note.Readers[1:]
		note.Readers[0] = reader{earlierReaders, min(a.Loaded, b.Loaded), max(a.Settle, b.Settle), a.Unchecked || b.Unchecked}
	}
}

// Forget lets splits go ahead without the instances that have not loaded the latest
// table. The leader waits for those if the fleet uses [Fleet.Salts], and names them to
// its OnError. Call Forget only when you know that they have exited.
func Forget(ctx context.Context, store topology.Store) error {
	notes, err := notesOf(store)
	if err != nil {
		return err
	}
	doc, err := store.Load(ctx)
	if err != nil || !hasKeys(doc) {
		return err
	}
	_, err = editNote(ctx, notes, readersNote, func(note *readers) bool {
		return note.remove(func(r reader) bool { return r.Loaded < doc.Version })
	})
	return err
}

func notesOf(store topology.Store) (topology.Notes, error) {
	notes, ok := store.(topology.Notes)
	if !ok {
		return nil, fmt.Errorf("%w: a %T keeps no notes, in which to share reports", ErrInvalid, store)
	}
	return notes, nil
}

// hasKeys reports whether the leader may be waiting for instances to load doc.
func hasKeys(doc topology.Document) bool {
	for range doc.Salts.Keys() {
		return true
	}
	return false
}
