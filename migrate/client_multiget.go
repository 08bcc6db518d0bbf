package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/route"
	"github.com/sharding/sharding/query"
)

// MultiGet is [query.MultiGet] for keys that may be moving. It calls fetch once
// on each store that owns any of them, and again if they move under the call.
// fetch leaves missing keys out of its map. Results are in the order of keys.
//
// It is partial whatever cfg.Partial says: a failed node's error is in the
// results of its keys, and in a [*query.PartialError].
func MultiGet[Tx, V any](ctx context.Context, c *Client[Tx], cfg query.Config, keys []string,
	fetch func(ctx context.Context, tx Tx, keys []string) (map[string]V, error),
) ([]query.Result[V], error) {
	cfg.Partial = true
	found := make(map[string]query.Result[V], len(keys))
	read := spreadRead[Tx, string, map[string]V]{client: c, cfg: cfg, slot: (*keyspace.Table).Slot}
	read.visit = func(ctx context.Context, r *route.Routes[Guard[Tx]], id string, keys []string) (map[string]V, error) {
		return viewKeys(ctx, r, id, keys, fetch)
	}
	read.keep = func(_ []string, values map[string]V) {
		for key, value := range values {
			found[key] = query.Result[V]{Value: value, Found: true}
		}
	}
	read.lose = func(keys []string, err error) {
		for _, key := range keys {
			found[key] = query.Result[V]{Err: err}
		}
	}

	unread := sortedSet(keys)
	r := c.router.Current()
	for i := 0; r.Err == nil && i < len(unread); i++ {
		if err := r.Table.CheckKey(unread[i]); err != nil {
			return nil, err
		}
	}
	for len(unread) > 0 {
		var err error
		if unread, err = read.round(ctx, c.router.Current(), unread); err != nil {
			return nil, err
		}
	}
	results := make([]query.Result[V], len(keys))
	for i, key := range keys {
		results[i] = found[key]
	}
	return results, read.partialError()
}

func viewKeys[Tx, V any](ctx context.Context, r *route.Routes[Guard[Tx]], id string, keys []string,
	fetch func(context.Context, Tx, []string) (map[string]V, error),
) (values map[string]V, err error) {
	scope := Scope{Keys: sortedSet(keys)}
	for _, key := range keys {
		scope.Slots = append(scope.Slots, r.Table.Slot(key))
	}
	scope.Slots = cluster.Union(scope.Slots)
	err = view(ctx, r, id, scope, func(tx Tx, _ []int) (err error) {
		values, err = fetch(ctx, tx, slices.Clone(scope.Keys))
		return err
	})
	if err != nil {
		return nil, err
	}
	for key := range values {
		// Most likely it is another spelling of a key that would now seem to be missing.
		if _, asked := slices.BinarySearch(scope.Keys, key); !asked {
			return nil, fmt.Errorf("%w result: it has the key %.80q, which was not asked for", ErrInvalid, key)
		}
	}
	return values, nil
}

func sortedSet(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }
