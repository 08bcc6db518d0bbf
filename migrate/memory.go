package migrate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Memory is a [Store] and a [Guard] that keeps strings in memory, one row per
// key. It suits tests and examples: nothing in it survives a restart.
type Memory struct {
	table   atomic.Pointer[memoryTable] // nil until the first Advance
	version atomic.Uint64               // of the latest mark
	cutting sync.RWMutex                // held while a cut moves rows between slots
}

var (
	_ Versioned = (*Memory)(nil)
	_ Stamper   = (*Memory)(nil)
	_ Cutter    = (*Memory)(nil)
	_ Measurer  = (*Memory)(nil)
)

type memoryTable struct {
	scheme string
	slots  []*memorySlot
}

type memorySlot struct {
	turn *semaphore.Weighted // held through a transaction, and taken before mu

	mu    sync.Mutex
	fence Fence
	seq   uint64 // of the last batch imported under fence
	rows  map[string]string
	marks map[string]uint64
}

// NewMemory returns an empty, unfenced store.
func NewMemory() *Memory { return &Memory{} }

// slots fails with ErrFenced if the store has never been fenced.
func (m *Memory) slots(ctx context.Context, keyspace Keyspace) ([]*memorySlot, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	table := m.table.Load()
	if table == nil {
		return nil, fmt.Errorf("%w: the store has no fences", ErrFenced)
	}
	switch scheme := keyspace.Scheme(); {
	case scheme == table.scheme:
		return table.slots, nil
	case RelatedSchemes(scheme, table.scheme):
		return nil, fmt.Errorf("%w: the store has scheme %q, not %q", ErrFenced, table.scheme, scheme)
	default:
		return nil, fmt.Errorf("%w: it has %q, not %q", ErrScheme, table.scheme, scheme)
	}
}

// locked runs fn with every slot in scope locked, if allow accepts their fences.
func (m *Memory) locked(ctx context.Context, scope Scope, allow func(Fence) bool, fn func([]*memorySlot) error) error {
	m.cutting.RLock()
	defer m.cutting.RUnlock()
	slots, err := m.slots(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	for _, i := range scope.Slots {
		slots[i].mu.Lock()
		defer slots[i].mu.Unlock()
		if !allow(slots[i].fence) {
			return refusal(i, slots[i].fence)
		}
	}
	return fn(slots)
}

func refusal(slot int, fence Fence) error {
	return fmt.Errorf("%w: slot %d is %v", ErrFenced, slot, fence)
}

// at accepts the given states of one epoch.
func at(epoch uint64, states ...State) func(Fence) bool {
	return func(f Fence) bool { return f.Epoch == epoch && slices.Contains(states, f.State) }
}

func (s *memorySlot) currentFence() Fence {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fence
}

// put needs s.mu.
func (s *memorySlot) put(key, value string) {
	if s.rows == nil {
		s.rows = map[string]string{}
	}
	s.rows[key] = value
}

// Fences implements [Store].
func (m *Memory) Fences(ctx context.Context, keyspace Keyspace) ([]Fence, error) {
	fences := make([]Fence, keyspace.Len())
	if m.table.Load() == nil {
		return fences, nil
	}
	slots, err := m.slots(ctx, keyspace)
	if err != nil {
		return nil, err
	}
	for i := range slots {
		fences[i] = slots[i].currentFence()
	}
	return fences, nil
}

// Advance implements [Store].
func (m *Memory) Advance(ctx context.Context, scope Scope, to Fence) error {
	expected := func(f Fence) bool { return len(scope.Expect.Fences) == 0 || slices.Contains(scope.Expect.Fences, f) }
	if expected(Fence{}) {
		m.adopt(scope.Keyspace)
	}
	slots, err := m.slots(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	if to.State == Tracking || to.State == Frozen {
		for _, i := range scope.Slots {
			turn := slots[i].turn
			if err := turn.Acquire(ctx, 1); err != nil {
				return err
			}
			defer turn.Release(1)
		}
	}
	allow := func(f Fence) bool { return f == to || f.Before(to) && expected(f) }
	return m.locked(ctx, scope, allow, func(slots []*memorySlot) error {
		if first := slots[scope.Slots[0]]; first.fence.State == Importing {
			if err := first.requireBatch(scope.Expect.Batch); err != nil {
				return err
			}
		}
		for _, i := range scope.Slots {
			slots[i].advance(to)
		}
		return nil
	})
}

// adopt records the scheme, unless the store has one.
func (m *Memory) adopt(keyspace Keyspace) {
	if m.table.Load() != nil {
		return
	}
	m.table.CompareAndSwap(nil, newMemoryTable(keyspace, nil))
}

func newMemoryTable(keyspace Keyspace, kept []*memorySlot) *memoryTable {
	table := &memoryTable{scheme: keyspace.Scheme(), slots: slices.Clone(kept)}
	for len(table.slots) < keyspace.Len() {
		table.slots = append(table.slots, &memorySlot{turn: semaphore.NewWeighted(1)})
	}
	return table
}

// requireBatch needs s.mu.
func (s *memorySlot) requireBatch(seq uint64) error {
	if s.seq < seq {
		return fmt.Errorf("%w: the last batch is %d, not %d", ErrFenced, s.seq, seq)
	}
	return nil
}

// advance needs s.mu.
func (s *memorySlot) advance(to Fence) {
	if s.fence == to {
		return
	}
	s.fence, s.seq = to, 0
	if to.State == Tracking {
		s.marks = map[string]uint64{}
	} else if to.State != Frozen {
		s.marks = nil
	}
}

// Marks implements [Store].
func (m *Memory) Marks(ctx context.Context, scope Scope, epoch uint64, limit int) ([]Mark, error) {
	var marks []Mark
	err := m.locked(ctx, scope, at(epoch, Tracking, Frozen), func(slots []*memorySlot) error {
		for _, key := range scope.Keys {
			if version, ok := slots[scope.Keyspace.Slot(key)].marks[key]; ok && len(marks) < limit {
				marks = append(marks, Mark{Key: key, Version: version})
			}
		}
		if len(scope.Keys) > 0 {
			return nil
		}
		for _, i := range scope.Slots {
			for key, version := range slots[i].marks {
				if len(marks) == limit {
					return nil
				}
				marks = append(marks, Mark{Key: key, Version: version})
			}
		}
		return nil
	})
	return marks, err
}

// Unmark implements [Store].
func (m *Memory) Unmark(ctx context.Context, scope Scope, epoch uint64, marks []Mark) error {
	return m.locked(ctx, scope, at(epoch, Tracking, Frozen), func(slots []*memorySlot) error {
		for _, mark := range marks {
			if s := slots[scope.Keyspace.Slot(mark.Key)]; s.marks[mark.Key] == mark.Version {
				delete(s.marks, mark.Key)
			}
		}
		return nil
	})
}

// Purge implements [Store].
func (m *Memory) Purge(ctx context.Context, scope Scope, epoch uint64) error {
	var deleted int
	err := m.locked(ctx, scope, at(epoch, Gone), func(slots []*memorySlot) error {
		for _, i := range scope.Slots {
			deleted += len(slots[i].rows)
			slots[i].rows = nil
		}
		return nil
	})
	if err != nil || scope.Pace == nil {
		return err
	}
	return scope.Pace(ctx, deleted)
}
