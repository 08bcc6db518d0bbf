package query

import (
	"context"
	"fmt"
)

// checkResumable makes sure that a page which starts after last will skip
// nothing. Each node's rows may be in order by Compare and yet fall on the
// other side of another node's key by the node's own collation, and only
// asking the node shows that.
func (m *merger[T, K]) checkResumable(ctx context.Context, last position[K]) error {
	if ctx.Err() != nil && m.q.shortfall() != nil {
		return nil // a partial page keeps what it fetched before its deadline, and promises no more
	}
	var nodes []string
	var others []*shardStream[T, K]
	for _, h := range m.heads {
		if h.node != last.node {
			nodes, others = append(nodes, h.node), append(others, h.stream)
		}
	}
	probe := &merger[T, K]{Sorted: m.Sorted}
	probe.BatchSize = 1
	return m.q.run(ctx, nodes, func(ctx context.Context, i int) error { return probe.checkLeadsTo(ctx, last, others[i]) })
}

// checkLeadsTo fails if fetching from last passes over the first of a stream's
// rows that still exists.
func (m *merger[T, K]) checkLeadsTo(ctx context.Context, last position[K], s *shardStream[T, K]) error {
	for _, row := range s.rows {
		if found, err := m.reaches(ctx, last, row.position); found || err != nil {
			return err
		}
		values, err := m.Fetch(ctx, s.node, &row.key, 1)
		if err != nil {
			return err
		}
		if len(values) == 0 || m.Compare(m.Key(values[0]), row.key) != 0 {
			continue // deleted meanwhile
		}
		// It may also have been deleted and written again.
		if found, err := m.reaches(ctx, last, row.position); found || err != nil {
			return err
		}
		return fmt.Errorf("%w: the node puts key %v before %v, and Compare puts it after", ErrUnsorted, row.key, last.key)
	}
	return nil
}

// reaches reports whether the rows of wanted's node that follow last include it.
func (m *merger[T, K]) reaches(ctx context.Context, last, wanted position[K]) (bool, error) {
	for s := (shardStream[T, K]{node: wanted.node, after: &last}); !s.ended; {
		if err := m.refill(ctx, &s); err != nil {
			return false, err
		}
		for _, row := range s.rows {
			if order := m.Compare(row.key, wanted.key); order >= 0 {
				return order == 0, nil
			}
		}
	}
	return false, nil
}
