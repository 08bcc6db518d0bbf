package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
)

// ErrUnsorted means that a node's rows were out of order or repeated a sort
// key, so that paging through them could skip some.
var ErrUnsorted = errors.New("query: rows out of order")

const defaultBatchSize = 256

// Sorted describes rows of type T that each node can list by a sort key of type
// K, and merges those lists. It holds one batch per node, however many rows
// there are. Rows of different nodes with equal keys come in order of node ID.
type Sorted[T, K any] struct {
	// Fetch returns, in order, the node's first limit rows whose key is *from or
	// later. A nil from is the beginning. Fewer than limit rows mean the end.
	Fetch func(ctx context.Context, node string, from *K, limit int) ([]T, error)
	// Key returns a row's sort key, which must be unique on its node: end it
	// with the primary key.
	Key func(T) K
	// Compare orders keys as the nodes do, in the manner of [cmp.Compare].
	Compare func(a, b K) int
	// BatchSize is the most new rows to fetch in one call; 0 means 256.
	BatchSize int
	// Unique says that no two nodes have the same key. A row that moves to
	// another node between two pages is then not listed twice.
	Unique bool
}

// All yields the rows of all the nodes in order, fetching as it goes. An error
// is the last thing that it yields.
func (s Sorted[T, K]) All(ctx context.Context, cfg Config, nodes []string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		m := &merger[T, K]{Sorted: s, q: newFanOut(cfg)}
		var none T
		for row, err := range m.merge(ctx, nodes, nil) {
			if !yield(row.value, err) || err != nil {
				return
			}
		}
		if err := m.q.shortfall(); err != nil {
			yield(none, err)
		}
	}
}

// Page returns up to limit rows that follow cursor, and the cursor of the next
// page. The first page's cursor is empty, and so is next on the last page.
//
// A cursor is URL-safe text that holds a sort key, as JSON, and a node's ID. It
// is neither secret nor signed. It stays valid when rows or nodes change. The
// cursor of a partial page leads past the rows that the page lacks.
//
// Before it issues a cursor, Page fetches two rows from each other node that
// has more, to see that the node's own order resumes where Compare's does.
func (s Sorted[T, K]) Page(ctx context.Context, cfg Config, nodes []string, cursor string, limit int,
) (rows []T, next string, err error) {
	if limit < 1 {
		return nil, "", fmt.Errorf("%w: limit is %d", ErrInvalid, limit)
	}
	after, err := parseCursor[K](cursor)
	if err != nil {
		return nil, "", err
	}
	if limit < s.batchSize() {
		s.BatchSize = limit + 1 // the extra row shows whether there is a next page
	}
	m := &merger[T, K]{Sorted: s, q: newFanOut(cfg)}
	var last position[K]
	for row, err := range m.merge(ctx, nodes, after) {
		if err != nil {
			return nil, "", err
		}
		if len(rows) == limit {
			if next, err = last.cursor(s.Compare); err != nil {
				return nil, "", err
			}
			if err := m.checkResumable(ctx, last); err != nil {
				return nil, "", err
			}
			break
		}
		rows, last = append(rows, row.value), row.position
	}
	return rows, next, m.q.shortfall()
}

func (s Sorted[T, K]) batchSize() int {
	return cmp.Or(s.BatchSize, defaultBatchSize)
}

func (s Sorted[T, K]) validate() error {
	if s.Fetch == nil || s.Key == nil || s.Compare == nil {
		return fmt.Errorf("%w: Sorted needs Fetch, Key and Compare", ErrInvalid)
	}
	if s.BatchSize < 0 || s.BatchSize == math.MaxInt {
		return fmt.Errorf("%w: BatchSize is %d", ErrInvalid, s.BatchSize)
	}
	return nil
}
