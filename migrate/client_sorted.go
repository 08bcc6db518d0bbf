package migrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/sharding/sharding/query"
)

// Sorted is [query.Sorted] for rows that may be moving. It lists once each row
// that is there throughout, even if slots move or are cut between two pages.
type Sorted[Tx, T, K any] struct {
	// Fetch returns, in order, the first limit rows of the slots whose sort key is
	// *from or later. A nil from is the beginning. Fewer than limit mean the end.
	Fetch func(ctx context.Context, tx Tx, slots []int, from *K, limit int) ([]T, error)
	// Key returns a row's sort key. It must be unique in the whole cluster, so
	// end it with the key that rows are sharded by, and the primary key.
	Key func(T) K
	// Compare orders keys as the stores do, in the manner of [cmp.Compare].
	Compare func(a, b K) int
	// BatchSize is the most new rows to fetch in one call; 0 means 256.
	BatchSize int
}

// Page is [query.Sorted.Page].
func (s Sorted[Tx, T, K]) Page(ctx context.Context, c *Client[Tx], cfg query.Config, cursor string, limit int,
) (rows []T, next string, err error) {
	for {
		l, err := s.list(c, nil)
		if err != nil {
			return nil, "", err
		}
		if rows, next, err = l.Page(ctx, cfg, l.nodes, cursor, limit); !l.cut.Load() {
			return rows, next, err
		}
	}
}

// All is [query.Sorted.All]. It holds no transaction while it yields.
func (s Sorted[Tx, T, K]) All(ctx context.Context, c *Client[Tx], cfg query.Config) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for last, cut := (*K)(nil), true; cut; {
			last, cut = s.untilCut(ctx, c, cfg, last, yield)
		}
	}
}

// untilCut yields the rows that follow after, and returns the key of the last.
func (s Sorted[Tx, T, K]) untilCut(ctx context.Context, c *Client[Tx], cfg query.Config, after *K, yield func(T, error) bool,
) (last *K, cut bool) {
	l, err := s.list(c, after)
	if err != nil {
		yield(*new(T), err)
		return nil, false
	}
	last = after
	for row, err := range l.All(ctx, cfg, l.nodes) {
		if l.cut.Load() {
			break
		}
		if err == nil {
			key := s.Key(row)
			if last = &key; after != nil && s.Compare(key, *after) == 0 {
				continue
			}
		}
		if !yield(row, err) {
			return nil, false
		}
	}
	return last, l.cut.Load()
}

// A listing merges fixed sets of slots, each named for the node that had it at
// first. Wherever a set's slots go meanwhile, it has the same rows, until a cut.
type listing[T, K any] struct {
	query.Sorted[T, K]
	nodes []string
	cut   atomic.Bool
}

// list returns a listing of the rows from first on.
func (s Sorted[Tx, T, K]) list(c *Client[Tx], first *K) (*listing[T, K], error) {
	if s.Fetch == nil {
		return nil, fmt.Errorf("%w: Sorted needs Fetch, Key and Compare", query.ErrInvalid)
	}
	r := c.router.Current()
	if r.Err != nil {
		return nil, r.Err
	}
	sets := c.owned(r)
	l := &listing[T, K]{nodes: slices.Sorted(maps.Keys(sets))}
	l.Key, l.Compare, l.BatchSize, l.Unique = s.Key, s.Compare, s.BatchSize, true
	l.Fetch = func(ctx context.Context, node string, from *K, limit int) ([]T, error) {
		if from == nil {
			from = first
		}
		// One at a time, because the merge has its own bound on calls.
		parts, err := gatherSlots(ctx, c, query.Config{Concurrency: 1}, r, map[string][]int{node: sets[node]},
			func(ctx context.Context, tx Tx, slots []int) ([]T, error) {
				return s.Fetch(ctx, tx, slots, from, limit)
			})
		if errors.Is(err, errCut) {
			l.cut.Store(true)
		}
		if err != nil {
			return nil, err
		}
		return s.merge(parts, limit)
	}
	return l, nil
}

// merge returns the first rows of a set that a move has spread over several nodes.
func (s Sorted[Tx, T, K]) merge(parts [][]T, limit int) ([]T, error) {
	if len(parts) == 1 {
		return parts[0], nil
	}
	order := func(a, b T) int { return s.Compare(s.Key(a), s.Key(b)) }
	for _, part := range parts {
		if !slices.IsSortedFunc(part, order) {
			return nil, query.ErrUnsorted
		}
	}
	rows := slices.Concat(parts...)
	slices.SortFunc(rows, order)
	return rows[:min(len(rows), limit)], nil
}
