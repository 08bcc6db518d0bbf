package migrate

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
