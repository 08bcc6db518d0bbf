package migrate

import (
	"maps"

	"golang.org/x/sync/semaphore"
)

// ForceFence sets a fence against the rules, so that tests can break a store.
// It returns the fence that was there.
func (m *Memory) ForceFence(keyspace Keyspace, slot int, to Fence) Fence {
	m.adopt(keyspace)
	s := m.table.Load().slots[slot]
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.fence
	s.fence = to
	if to.State == Tracking && s.marks == nil {
		s.marks = map[string]uint64{}
	}
	return old
}

// Scheme returns the store's, or "" if it has none.
func (m *Memory) Scheme() string {
	if table := m.table.Load(); table != nil {
		return table.scheme
	}
	return ""
}

// Clone returns another store with all that m holds now, as a backup would.
func (m *Memory) Clone() *Memory {
	clone, table := NewMemory(), m.table.Load()
	if table == nil {
		return clone
	}
	copied := &memoryTable{scheme: table.scheme}
	for _, s := range table.slots {
		s.change(func(s *memorySlot) {
			copied.slots = append(copied.slots, &memorySlot{
				turn: semaphore.NewWeighted(1), fence: s.fence, seq: s.seq, rows: maps.Clone(s.rows), marks: maps.Clone(s.marks),
			})
		})
	}
	clone.table.Store(copied)
	clone.version.Store(m.version.Load())
	return clone
}

// ForgetOpenCalls keeps anything from waiting for the transactions now open.
func (m *Memory) ForgetOpenCalls() {
	if table := m.table.Load(); table != nil {
		for _, s := range table.slots {
			s.turn = semaphore.NewWeighted(1)
		}
	}
}

// Held returns every row, whatever its slot.
func (m *Memory) Held() map[string]string {
	held := map[string]string{}
	if table := m.table.Load(); table != nil {
		for _, s := range table.slots {
			s.change(func(s *memorySlot) { maps.Copy(held, s.rows) })
		}
	}
	return held
}

// Empty makes the store come back with nothing, behind its open connections.
func (m *Memory) Empty() { m.table.Store(nil) }
