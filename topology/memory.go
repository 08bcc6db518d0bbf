package topology

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
)

// Memory is a [Store] for one process. Nothing in it survives a restart.
type Memory struct {
	mu       sync.Mutex
	doc      Document      // replaced, never edited
	replaced chan struct{} // closed when doc is replaced
	notes    map[string]note
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{replaced: make(chan struct{}), notes: map[string]note{}}
}

// Load implements [Store].
func (m *Memory) Load(ctx context.Context) (Document, error) {
	if err := ctx.Err(); err != nil {
		return Document{}, err
	}
	doc, _ := m.current()
	if doc.Version == 0 {
		return Document{}, ErrNotFound
	}
	return doc.Clone(), nil
}

// CompareAndSwap implements [Store].
func (m *Memory) CompareAndSwap(ctx context.Context, next Document) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := next.validate(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := checkSuccessor(m.doc.Version, next.Version); err != nil {
		return err
	}
	close(m.replaced)
	m.doc, m.replaced = next.Clone(), make(chan struct{})
	return nil
}

// Watch implements [Store].
func (m *Memory) Watch(ctx context.Context) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		for ctx.Err() == nil {
			doc, replaced := m.current()
			if doc.Version > 0 && !yield(doc.Clone(), nil) {
				return
			}
			select {
			case <-replaced:
			case <-ctx.Done():
			}
		}
	}
}

// Note implements [Notes].
func (m *Memory) Note(ctx context.Context, name string) ([]byte, uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.notes[name].Data), m.notes[name].Version, cmp.Or(ctx.Err(), checkNoteName(name))
}

// SwapNote implements [Notes].
func (m *Memory) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := cmp.Or(ctx.Err(), checkNoteName(name), checkSuccessor(m.notes[name].Version, version+1)); err != nil {
		return err
	}
	m.notes[name] = note{version + 1, slices.Clone(data)}
	return nil
}

func (m *Memory) current() (doc Document, replaced <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.doc, m.replaced
}
