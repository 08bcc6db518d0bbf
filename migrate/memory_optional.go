package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/keyspace"
)

// Features implements [Versioned].
func (*Memory) Features(ctx context.Context) (Features, error) {
	return Features{}, ctx.Err()
}

// Upgrade implements [Versioned]. There is nothing saved to upgrade.
func (*Memory) Upgrade(ctx context.Context) error { return ctx.Err() }

// Stamp implements [Stamper]. A Memory has one life.
func (m *Memory) Stamp(ctx context.Context, _ bool) (Stamp, error) {
	return Stamp{Life: fmt.Sprintf("%p", m)}, ctx.Err()
}

// Recut implements [Cutter], in one step.
func (m *Memory) Recut(ctx context.Context, cut Cut) error {
	if len(cut.Old) == 0 {
		m.adopt(cut.From)
	}
	table := m.table.Load()
	if err := table.admitsCut(cut); err != nil || table.scheme == cut.To.Scheme() {
		return err
	}
	// Calls on other slots are the same under either keyspace, and need no waiting for.
	split := slices.DeleteFunc(slices.Clone(cut.Split), func(slot int) bool { return slot >= len(table.slots) })
	for _, slot := range split {
		turn := table.slots[slot].turn
		if err := turn.Acquire(ctx, 1); err != nil {
			return err
		}
		defer turn.Release(1)
	}
	m.cutting.Lock()
	defer m.cutting.Unlock()
	table = m.table.Load()
	if err := table.admitsCut(cut); err != nil || table.scheme == cut.To.Scheme() {
		return err
	}

	next := newMemoryTable(cut.To, table.slots)
	for _, slot := range cut.New {
		if _, kept := slices.BinarySearch(cut.Old, slot); !kept {
			next.slots[slot].change(func(s *memorySlot) { s.advance(Serving.At(cut.Epoch)) })
		}
	}
	for _, slot := range split {
		var rows map[string]string
		next.slots[slot].change(func(s *memorySlot) { rows, s.rows = s.rows, nil })
		for key, value := range rows {
			next.slots[cut.To.Slot(key)].change(func(s *memorySlot) { s.put(key, value) })
		}
	}
	m.table.Store(next)
	return nil
}

func (s *memorySlot) change(fn func(*memorySlot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn(s)
}

func (t *memoryTable) admitsCut(cut Cut) error {
	switch {
	case t == nil:
		return fmt.Errorf("%w: the store has no fences", ErrFenced)
	case !RelatedSchemes(t.scheme, cut.To.Scheme()):
		return fmt.Errorf("%w: it has %q, not %q", ErrScheme, t.scheme, cut.From.Scheme())
	case t.scheme == cut.To.Scheme(), len(cut.Old) == 0 && keyspace.CutEpoch(t.scheme) < keyspace.CutEpoch(cut.To.Scheme()):
		return nil
	case t.scheme != cut.From.Scheme():
		return fmt.Errorf("%w: the store has scheme %q, not %q", ErrFenced, t.scheme, cut.From.Scheme())
	}
	for _, slot := range cut.Old {
		if fence := t.slots[slot].currentFence(); fence.State != Serving {
			return refusal(slot, fence)
		}
	}
	return nil
}

// Measure implements [Measurer] exactly. A key's load is not known.
func (m *Memory) Measure(ctx context.Context, scope Scope, top int) (usage Usage, err error) {
	if _, err := m.slots(ctx, scope.Keyspace); err != nil {
		return usage, err
	}
	for _, slot := range scope.Slots {
		used := SlotUsage{Slot: slot}
		for key, value := range m.rows(Scope{Keyspace: scope.Keyspace, Slots: []int{slot}}) {
			size := int64(len(key) + len(value))
			used.Rows, used.Bytes = used.Rows+1, used.Bytes+size
			at, _ := slices.BinarySearchFunc(usage.Largest, size, func(k KeyUsage, size int64) int { return cmp.Compare(size, k.Bytes) })
			if at < top {
				usage.Largest = slices.Insert(usage.Largest[:min(len(usage.Largest), top-1)], at, KeyUsage{Key: key, Rows: 1, Bytes: size})
			}
		}
		usage.Slots = append(usage.Slots, used)
	}
	return usage, nil
}
