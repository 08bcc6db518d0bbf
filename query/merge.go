package query

import (
	"container/heap"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/internal/panics"
)

// A position is a row's place in the merged order.
type position[K any] struct {
	key  K
	node string
}

type placedRow[T, K any] struct {
	value T
	position[K]
}

// A shardStream is the part of one node's rows that has not been merged yet.
type shardStream[T, K any] struct {
	node  string
	rows  []placedRow[T, K]
	after *position[K] // where the next batch starts; nil for the beginning
	ended bool
}

// merge yields the rows that follow after, and stops at an error.
func (m *merger[T, K]) merge(ctx context.Context, nodes []string, after *position[K]) iter.Seq2[placedRow[T, K], error] {
	return func(yield func(placedRow[T, K], error) bool) {
		// Catch covers the steps alone: a panic in the caller's loop is not ours.
		err := panics.Catch(func() error { return m.start(ctx, distinct(nodes), after) })
		for err == nil && len(m.streams) > 0 {
			if !yield(m.streams[0].rows[0], nil) {
				return
			}
			err = panics.Catch(func() error { return m.advance(ctx) })
		}
		if err != nil {
			yield(placedRow[T, K]{}, err)
		}
	}
}

// A merger is a heap of the streams that have rows, by their first row.
type merger[T, K any] struct {
	Sorted[T, K]
	q       *fanOut
	streams []*shardStream[T, K]
}

func (m *merger[T, K]) start(ctx context.Context, nodes []string, after *position[K]) error {
	if err := m.validate(); err != nil {
		return err
	}
	for _, node := range nodes {
		m.streams = append(m.streams, &shardStream[T, K]{node: node, after: after})
	}
	err := m.q.run(ctx, nodes, func(ctx context.Context, i int) error { return m.refill(ctx, m.streams[i]) })
	if err != nil {
		return err
	}
	m.streams = slices.DeleteFunc(m.streams, func(s *shardStream[T, K]) bool { return len(s.rows) == 0 })
	heap.Init(m)
	return nil
}

// advance drops the first row.
func (m *merger[T, K]) advance(ctx context.Context) error {
	// A partial query keeps what it fetched before its deadline.
	if !m.q.cfg.Partial && ctx.Err() != nil {
		return ctx.Err()
	}
	first := m.streams[0]
	dropped := first.rows[0].position
	first.rows = first.rows[1:]
	if len(first.rows) == 0 && !first.ended {
		err := m.q.run(ctx, []string{first.node}, func(ctx context.Context, _ int) error { return m.refill(ctx, first) })
		if err != nil {
			return err
		}
	}
	if len(first.rows) == 0 {
		heap.Pop(m)
	} else {
		heap.Fix(m, 0)
	}
	if m.Unique && len(m.streams) > 0 && m.Compare(dropped.key, m.streams[0].rows[0].key) == 0 {
		return fmt.Errorf("%w: nodes %q and %q both have the key %v", ErrUnsorted, dropped.node, m.streams[0].node, dropped.key)
	}
	return nil
}

// refill fetches a stream's next batch. Each batch overlaps the last by a row,
// so a repeated key is noticed even where it straddles the two.
func (m *merger[T, K]) refill(ctx context.Context, s *shardStream[T, K]) error {
	var from *K
	limit := m.batchSize()
	if s.after != nil {
		key := s.after.key
		from, limit = &key, limit+1
	}
	values, err := m.Fetch(ctx, s.node, from, limit)
	if err != nil {
		return err
	}
	rows := make([]placedRow[T, K], len(values))
	for i, value := range values {
		rows[i] = placedRow[T, K]{value, position[K]{m.Key(value), s.node}}
		if i > 0 && m.Compare(rows[i-1].key, rows[i].key) >= 0 {
			return fmt.Errorf("%w: key %v follows %v", ErrUnsorted, rows[i].key, rows[i-1].key)
		}
	}
	if s.after != nil && len(rows) > 0 {
		if m.Compare(rows[0].key, s.after.key) < 0 {
			return fmt.Errorf("%w: asked for keys from %v and got %v", ErrUnsorted, s.after.key, rows[0].key)
		}
		if !m.before(s.after, &rows[0].position) {
			rows = rows[1:]
		}
	}
	s.rows, s.ended = rows, len(values) < limit
	if len(rows) > 0 {
		s.after = &rows[len(rows)-1].position
	}
	return nil
}

func (m *merger[T, K]) before(a, b *position[K]) bool {
	order := m.Compare(a.key, b.key)
	return order < 0 || order == 0 && !m.Unique && a.node < b.node
}

func (m *merger[T, K]) Less(i, j int) bool {
	return m.before(&m.streams[i].rows[0].position, &m.streams[j].rows[0].position)
}
func (m *merger[T, K]) Len() int      { return len(m.streams) }
func (m *merger[T, K]) Swap(i, j int) { m.streams[i], m.streams[j] = m.streams[j], m.streams[i] }
func (m *merger[T, K]) Push(s any)    { m.streams = append(m.streams, s.(*shardStream[T, K])) }

func (m *merger[T, K]) Pop() any {
	last := m.streams[len(m.streams)-1]
	m.streams = m.streams[:len(m.streams)-1]
	return last
}
