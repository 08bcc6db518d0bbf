package migrate

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate/protocol"
)

const memoryBatchBytes = 256 << 10

// each yields a slot's rows without holding its lock while the caller runs. A
// map may change during a range, which still visits each unchanged entry once.
func (s *memorySlot) each(yield func(key, value string) bool) bool {
	s.mu.Lock()
	for key, value := range s.rows {
		s.mu.Unlock()
		if !yield(key, value) {
			return false
		}
		s.mu.Lock()
	}
	s.mu.Unlock()
	return true
}

func (s *memorySlot) get(key string) (value string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, ok = s.rows[key]
	return value, ok
}

// rows yields the rows in scope.
func (m *Memory) rows(scope Scope) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		table := m.table.Load()
		if table == nil {
			return
		}
		if len(table.slots) < scope.Keyspace.Len() { // it has yet to follow a cut
			table = newMemoryTable(scope.Keyspace, table.slots)
		}
		for _, key := range scope.Keys {
			if value, ok := table.slots[scope.Keyspace.Slot(key)].get(key); ok && !yield(key, value) {
				return
			}
		}
		if len(scope.Keys) > 0 {
			return
		}
		for _, i := range scope.Slots {
			if !table.slots[i].each(yield) {
				return
			}
		}
	}
}

// Keys implements [Store].
func (m *Memory) Keys(_ context.Context, scope Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var page []string
		for key := range m.rows(scope) {
			if page = append(page, key); len(page) == protocol.MaxKeys {
				if !yield(page, nil) {
					return
				}
				page = nil
			}
		}
		if len(page) > 0 {
			yield(page, nil)
		}
	}
}

// Export implements [Store].
func (m *Memory) Export(_ context.Context, scope Scope) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		var batch Batch
		for key, value := range m.rows(scope) {
			start := len(batch.Data)
			batch.Data = appendField(appendField(batch.Data, key), value)
			batch.Rows++
			batch.Sum += xxhash.Sum64(batch.Data[start:])
			if len(batch.Data) >= memoryBatchBytes {
				if !yield(batch, nil) {
					return
				}
				batch = Batch{}
			}
		}
		if batch.Rows > 0 {
			yield(batch, nil)
		}
	}
}

// Import implements [Store].
func (m *Memory) Import(ctx context.Context, scope Scope, epoch, seq uint64, batch Batch) error {
	fields, ok := splitFields(batch.Data)
	if !ok || len(fields)%2 != 0 {
		return errors.New("migrate: the batch was not exported by a Memory")
	}
	return m.locked(ctx, scope, at(epoch, Importing), func(slots []*memorySlot) error {
		first := slots[scope.Slots[0]]
		if err := first.requireBatch(scope.Expect.Batch); err != nil || seq <= first.seq {
			return err
		}
		first.seq = seq
		for _, key := range batch.Delete {
			delete(slots[scope.Keyspace.Slot(key)].rows, key)
		}
		for i := 0; i < len(fields); i += 2 {
			slots[scope.Keyspace.Slot(fields[i])].put(fields[i], fields[i+1])
		}
		return nil
	})
}

func appendField(data []byte, field string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(field))), field...)
}

func splitFields(data []byte) (fields []string, ok bool) {
	for len(data) > 0 {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return nil, false
		}
		fields = append(fields, string(data[n:][:size]))
		data = data[n:][size:]
	}
	return fields, true
}
