package query

import (
	"context"
	"fmt"
	"iter"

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
		for err == nil && len(m.heads) > 0 {
			if !yield(m.heads[0].stream.rows[0], nil) {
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
	q     *fanOut
	heads []head[T, K]
}

// A head repeats the position of a stream's first row, so that the heap is compared without leaving it.
type head[T, K any] struct {
	position[K]
	stream *shardStream[T, K]
}

func (m *merger[T, K]) start(ctx context.Context, nodes []string, after *position[K]) error {
	if err := m.validate(); err != nil {
		return err
	}
	streams := make([]shardStream[T, K], len(nodes))
	for i, node := range nodes {
		streams[i] = shardStream[T, K]{node: node, after: after}
	}
	err := m.q.run(ctx, nodes, func(ctx context.Context, i int) error { return m.refill(ctx, &streams[i]) })
	if err != nil {
		return err
	}
	for i := range streams {
		if s := &streams[i]; len(s.rows) > 0 {
			m.heads = append(m.heads, head[T, K]{s.rows[0].position, s})
		}
	}
	for i := len(m.heads)/2 - 1; i >= 0; i-- {
		m.siftDown(i)
	}
	return nil
}

// advance drops the first row.
func (m *merger[T, K]) advance(ctx context.Context) error {
	// A partial query keeps what it fetched before its deadline.
	if !m.q.cfg.Partial && ctx.Err() != nil {
		return ctx.Err()
	}
	first, dropped := m.heads[0].stream, m.heads[0].position
	first.rows = first.rows[1:]
	if len(first.rows) == 0 && !first.ended {
		err := m.q.run(ctx, []string{first.node}, func(ctx context.Context, _ int) error { return m.refill(ctx, first) })
		if err != nil {
			return err
		}
	}
	if last := len(m.heads) - 1; len(first.rows) > 0 {
		m.heads[0].position = first.rows[0].position
	} else if m.heads[0], m.heads = m.heads[last], m.heads[:last]; last == 0 {
		return nil
	}
	m.siftDown(0)
	if m.Unique && m.Compare(dropped.key, m.heads[0].key) == 0 {
		return fmt.Errorf("%w: nodes %q and %q both have the key %v", ErrUnsorted, dropped.node, m.heads[0].node, dropped.key)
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

// siftDown restores the heap below i. A stream that has just given a row mostly
// belongs near the bottom, so it goes there first and then climbs, which halves the comparisons.
func (m *merger[T, K]) siftDown(i int) {
	heads, top, moved := m.heads, i, m.heads[i]
	for child := 2*i + 1; child < len(heads); i, child = child, 2*child+1 {
		if child+1 < len(heads) && m.before(&heads[child+1].position, &heads[child].position) {
			child++
		}
		heads[i] = heads[child]
	}
	for heads[i] = moved; i > top && m.before(&heads[i].position, &heads[(i-1)/2].position); i = (i - 1) / 2 {
		heads[i], heads[(i-1)/2] = heads[(i-1)/2], heads[i]
	}
}
