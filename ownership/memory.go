package ownership

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
)

// Memory is a [Store] for members in one process, as in tests.
type Memory struct {
	mu        sync.Mutex
	records   map[string]Record
	version   uint64
	listeners map[chan struct{}]string // to the name that each listens for
}

var (
	_ Store    = (*Memory)(nil)
	_ Notifier = (*Memory)(nil)
)

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{records: map[string]Record{}, listeners: map[chan struct{}]string{}}
}

// Get implements [Store].
func (m *Memory) Get(ctx context.Context, name string, known uint64) (Record, error) {
	if err := ctx.Err(); err != nil {
		return Record{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := m.records[name]
	if stored.Version == known {
		stored.Data = nil
	}
	return Record{Name: name, Version: stored.Version, Data: bytes.Clone(stored.Data)}, nil
}

// List implements [Store].
func (m *Memory) List(ctx context.Context, prefix string) ([]Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var records []Record
	for name, record := range m.records {
		if strings.HasPrefix(name, prefix) {
			record.Data = bytes.Clone(record.Data)
			records = append(records, record)
		}
	}
	return records, nil
}

// Swap implements [Store].
func (m *Memory) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[name].Version != version {
		return 0, fmt.Errorf("%w: record %q", ErrConflict, name)
	}
	m.version++
	m.records[name] = Record{Name: name, Version: m.version, Data: bytes.Clone(data)}
	for listener, wanted := range m.listeners {
		if wanted == name {
			wake(listener)
		}
	}
	return m.version, nil
}

// Delete implements [Store].
func (m *Memory) Delete(ctx context.Context, name string, version uint64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if stored, ok := m.records[name]; !ok || stored.Version != version {
		return fmt.Errorf("%w: record %q", ErrConflict, name)
	}
	delete(m.records, name)
	return nil
}

// Notify implements [Notifier].
func (m *Memory) Notify(ctx context.Context, name string, changed func()) {
	listener := make(chan struct{}, 1)
	m.mu.Lock()
	m.listeners[listener] = name
	m.mu.Unlock()
	for {
		select {
		case <-listener:
			changed()
		case <-ctx.Done():
			m.mu.Lock()
			delete(m.listeners, listener)
			m.mu.Unlock()
			return
		}
	}
}
