package migrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// A MemoryTx is a transaction on a [Memory]. Transactions on one slot take
// turns, and their writes take effect only if the function returns nil.
type MemoryTx struct {
	store    *Memory
	scope    Scope
	readOnly bool
	writes   map[string]memoryWrite
}

type memoryWrite struct {
	value   string
	present bool
}

// Do implements [Guard].
func (m *Memory) Do(ctx context.Context, call Call, fn func(*MemoryTx) error) error {
	slots, err := m.slots(ctx, call.Keyspace)
	if err != nil {
		return err
	}
	s := slots[call.Slot]
	turn := s.turn
	if err := turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.Release(1)
	if _, err := m.slots(ctx, call.Keyspace); err != nil { // a cut may have had the turn
		return err
	}
	if fence := s.currentFence(); !fence.State.Admits() {
		return refusal(call.Slot, fence)
	}
	tx := &MemoryTx{store: m, scope: Scope{Keyspace: call.Keyspace, Slots: []int{call.Slot}}}
	if err := fn(tx); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for key, w := range tx.writes {
		if w.present {
			s.put(key, w.value)
		} else {
			delete(s.rows, key)
		}
		if s.fence.State == Tracking {
			s.marks[key] = m.version.Add(1)
		}
	}
	return nil
}

// View implements [Guard]. The rows are read one at a time, not in a snapshot.
func (m *Memory) View(ctx context.Context, scope Scope, fn func(*MemoryTx) error) error {
	slots, err := m.slots(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	before := make([]Fence, len(scope.Slots))
	for n, i := range scope.Slots {
		if before[n] = slots[i].currentFence(); !before[n].State.Admits() {
			return refusal(i, before[n])
		}
	}
	err = fn(&MemoryTx{store: m, scope: scope, readOnly: true})
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	if _, cut := m.slots(context.WithoutCancel(ctx), scope.Keyspace); cut != nil {
		return cut
	}
	for n, i := range scope.Slots {
		if after := slots[i].currentFence(); after != before[n] {
			return refusal(i, after)
		}
	}
	return err
}

func (tx *MemoryTx) slot(key string) (*memorySlot, error) {
	i := tx.scope.Keyspace.Slot(key)
	if _, ok := slices.BinarySearch(tx.scope.Slots, i); !ok {
		return nil, fmt.Errorf("%w: %q is in slot %d", ErrWrongSlot, key, i)
	}
	return tx.store.table.Load().slots[i], nil
}

// Get returns the value of key, and whether it has one.
func (tx *MemoryTx) Get(key string) (value string, ok bool, err error) {
	s, err := tx.slot(key)
	if err != nil {
		return "", false, err
	}
	if w, ok := tx.writes[key]; ok {
		return w.value, w.present, nil
	}
	value, ok = s.get(key)
	return value, ok, nil
}

// Put sets the value of key.
func (tx *MemoryTx) Put(key, value string) error { return tx.write(key, memoryWrite{value, true}) }

// Delete removes key, if it is there.
func (tx *MemoryTx) Delete(key string) error { return tx.write(key, memoryWrite{}) }

func (tx *MemoryTx) write(key string, w memoryWrite) error {
	if tx.readOnly {
		return fmt.Errorf("migrate: writing %q in a view: %w", key, errors.ErrUnsupported)
	}
	if _, err := tx.slot(key); err != nil {
		return err
	}
	if tx.writes == nil {
		tx.writes = map[string]memoryWrite{}
	}
	tx.writes[key] = w
	return nil
}

// All yields the keys and values of the guarded slots, in no particular order.
func (tx *MemoryTx) All() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for key, value := range tx.store.rows(tx.scope) {
			if _, changed := tx.writes[key]; !changed && !yield(key, value) {
				return
			}
		}
		for key, w := range tx.writes {
			if w.present && !yield(key, w.value) {
				return
			}
		}
	}
}
