// Package query reads across shards: many keys at once, every node at once,
// sorted and aggregated results, salted keys and secondary indexes.
//
// It does no I/O of its own, but calls functions that take a node's ID. They
// may run concurrently and must return once their context ends, because nothing
// here returns while one is running. A result must outlive that context, which
// ends with the query. A panic in a call becomes an error.
package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
)

// ErrInvalid means that an argument or a configuration was refused.
var ErrInvalid = errors.New("query: invalid argument")

const defaultConcurrency = 32

// Config says how a query calls its nodes. The zero value works.
type Config struct {
	// Concurrency is the most calls that one query has running; 0 means 32.
	Concurrency int
	// Partial lets a query go on without the nodes that fail, and return what
	// the others gave along with a [*PartialError]. Otherwise the first failure
	// cancels the other calls and ends the query.
	Partial bool
}

func (c Config) validate() error {
	if c.Concurrency < 0 {
		return fmt.Errorf("%w: Concurrency is %d", ErrInvalid, c.Concurrency)
	}
	return nil
}

// A PartialError comes with a result that lacks the share of some nodes.
type PartialError struct {
	Failed map[string]error // by node ID
}

func (e *PartialError) Error() string {
	var causes []string
	for _, node := range slices.Sorted(maps.Keys(e.Failed)) {
		causes = append(causes, fmt.Sprintf("node %q: %v", node, e.Failed[node]))
	}
	return "query: partial result: " + strings.Join(causes, "; ")
}

// Unwrap returns the nodes' errors.
func (e *PartialError) Unwrap() []error {
	return slices.Collect(maps.Values(e.Failed))
}

// AllNodes returns the IDs of a layout's nodes.
func AllNodes(layout sharding.Partitioner) []string {
	nodes := layout.Nodes()
	ids := make([]string, len(nodes))
	for i, node := range nodes {
		ids[i] = node.ID
	}
	return ids
}

// NodesInRange returns the IDs of the nodes that own a key in [start, end),
// each once, in key order. An empty end is unbounded.
func NodesInRange(layout *sharding.KeyRange, start, end string) []string {
	var owners []string
	for r := range layout.Scan(start, end) {
		owners = append(owners, r.Owner)
	}
	return distinct(owners)
}

// A Reply is one node's answer.
type Reply[T any] struct {
	Node  string
	Value T
}

// Scatter calls each of the nodes once, and returns the replies in the nodes'
// order. With cfg.Partial a node that fails has no reply, so go by Reply.Node
// and not by position.
func Scatter[T any](ctx context.Context, cfg Config, nodes []string,
	call func(ctx context.Context, node string) (T, error),
) ([]Reply[T], error) {
	q := newFanOut(cfg)
	replies, err := scatter(ctx, q, nodes, call)
	if err != nil {
		return nil, err
	}
	return replies, q.shortfall()
}

// Aggregate asks each of the nodes for its aggregates by group, and combines
// those of the same group. It combines in the nodes' order, so floating-point
// sums are repeatable. To get a mean, aggregate a sum and a count.
func Aggregate[G comparable, A any](ctx context.Context, cfg Config, nodes []string,
	call func(ctx context.Context, node string) (map[G]A, error), combine func(a, b A) A,
) (map[G]A, error) {
	q := newFanOut(cfg)
	replies, err := scatter(ctx, q, nodes, call)
	if err != nil {
		return nil, err
	}
	totals := map[G]A{}
	err = panics.Catch(func() error {
		for _, reply := range replies {
			for group, value := range reply.Value {
				if total, ok := totals[group]; ok {
					value = combine(total, value)
				}
				totals[group] = value
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("query: combine: %w", err)
	}
	return totals, q.shortfall()
}

func scatter[T any](ctx context.Context, q *fanOut, nodes []string,
	call func(ctx context.Context, node string) (T, error),
) ([]Reply[T], error) {
	nodes = distinct(nodes)
	replies := make([]Reply[T], len(nodes))
	for i, node := range nodes {
		replies[i].Node = node
	}
	err := q.run(ctx, nodes, func(ctx context.Context, i int) (err error) {
		replies[i].Value, err = call(ctx, nodes[i])
		return err
	})
	return slices.DeleteFunc(replies, func(r Reply[T]) bool { return q.failed[r.Node] != nil }), err
}

// A fanOut makes the calls of one query, which may take several rounds, and
// remembers the nodes that a partial query has given up on.
type fanOut struct {
	cfg    Config
	failed map[string]error
}

func newFanOut(cfg Config) *fanOut {
	return &fanOut{cfg: cfg, failed: map[string]error{}}
}

// run calls call(ctx, i) for each nodes[i] that has not failed before. An error
// ends the query.
func (q *fanOut) run(ctx context.Context, nodes []string, call func(ctx context.Context, i int) error) error {
	if err := q.cfg.validate(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var first sync.Once
	var fatal error
	errs := make([]error, len(nodes))
	attempt := func(i int) {
		defer func() {
			if errs[i] != nil && !q.cfg.Partial {
				first.Do(func() { fatal = nodeError(nodes[i], errs[i]) })
				cancel(fatal)
			}
		}()
		if errs[i] = ctx.Err(); errs[i] == nil {
			errs[i] = panics.ErrGoexit
			errs[i] = panics.Catch(func() error { return call(ctx, i) })
		}
	}
	// The group only bounds the calls: one that ends its goroutine could return it no error.
	var running errgroup.Group
	running.SetLimit(cmp.Or(q.cfg.Concurrency, defaultConcurrency))
	for i, node := range nodes {
		if q.failed[node] == nil {
			running.Go(func() error { attempt(i); return nil })
		}
	}
	_ = running.Wait()
	if fatal != nil {
		return fatal
	}
	for i, err := range errs {
		if err != nil {
			q.failed[nodes[i]] = err
		}
	}
	return nil
}

// shortfall returns the error that goes with the query's result.
func (q *fanOut) shortfall() error {
	if len(q.failed) == 0 {
		return nil
	}
	return &PartialError{Failed: q.failed}
}

func nodeError(node string, err error) error {
	return fmt.Errorf("query: node %q: %w", node, err)
}

// distinct returns a copy of values with only the first of each.
func distinct(values []string) []string {
	seen := make(map[string]bool, len(values))
	return slices.DeleteFunc(slices.Clone(values), func(v string) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}
