package query

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sharding/sharding"
)

// A FetchFunc reads keys from one node. It leaves missing keys out of the map.
type FetchFunc[V any] func(ctx context.Context, node string, keys []string) (map[string]V, error)

// A Result is a value, a miss or a failure. Check Err first: a key whose node
// failed may well exist.
type Result[V any] struct {
	Value V
	Found bool
	Err   error
}

// MultiGet reads keys with one call to each node that owns any, and returns
// their results in the same order.
//
// Keys fail one by one, so MultiGet is partial whatever cfg.Partial says: a
// failed node's error is in the results of its keys, and in a [*PartialError].
func MultiGet[V any](ctx context.Context, cfg Config, layout sharding.Partitioner, keys []string,
	fetch FetchFunc[V],
) ([]Result[V], error) {
	cfg.Partial = true
	q := newFanOut(cfg)
	results, err := multiGet(ctx, q, layout, keys, fetch)
	if err != nil {
		return nil, err
	}
	return results, q.shortfall()
}

// ReadSalted reads every stored key that may hold a part of key, with one call
// to each node, and returns the parts that exist. It locates each stored key,
// so writers must too. With cfg.Partial, parts that come with an error are not
// the whole.
func ReadSalted[V any](ctx context.Context, cfg Config, layout sharding.Partitioner,
	salts sharding.HotKeySplitter, key string, fetch FetchFunc[V],
) ([]V, error) {
	if table, ok := salts.(*sharding.Salts); salts == nil || ok && table == nil {
		return nil, fmt.Errorf("%w: the salts are nil", ErrInvalid)
	}
	keys := distinct(salts.AppendReadKeys(nil, key))
	q := newFanOut(cfg)
	results, err := multiGet(ctx, q, layout, keys, fetch)
	if err != nil {
		return nil, err
	}
	var parts []V
	for _, result := range results {
		if result.Found {
			parts = append(parts, result.Value)
		}
	}
	return parts, q.shortfall()
}

func multiGet[V any](ctx context.Context, q *fanOut, layout sharding.Partitioner, keys []string,
	fetch FetchFunc[V],
) ([]Result[V], error) {
	if isBlank(layout) {
		return nil, fmt.Errorf("%w: the layout is nil or a zero value", ErrInvalid)
	}
	g := groupers.Get().(*grouper)
	groups, ids := g.group(layout, keys)
	defer groupers.Put(g)
	nodes := slices.Sorted(maps.Keys(groups))
	replies, err := scatter(ctx, q, nodes, func(ctx context.Context, node string) (map[string]V, error) {
		return fetch(ctx, node, groups[node])
	})
	if err != nil {
		return nil, err
	}
	values := make(map[string]map[string]V, len(replies))
	for _, reply := range replies {
		values[reply.Node] = reply.Value
	}
	results := make([]Result[V], len(keys))
	for i, key := range keys {
		// Only the owner's answer counts: another node may hold an old copy.
		node := ids[g.owners[i]]
		if err := q.failed[node]; err != nil {
			results[i].Err = nodeError(node, err)
		} else {
			results[i].Value, results[i].Found = values[node][key]
		}
	}
	return results, nil
}

// isBlank reports whether a layout is nil or a zero value. It lists the nodes,
// which may be thousands, only of one that looks so.
func isBlank(layout sharding.Partitioner) bool {
	v := reflect.Indirect(reflect.ValueOf(layout))
	return layout == nil || (!v.IsValid() || v.IsZero()) && len(layout.Nodes()) == 0
}
