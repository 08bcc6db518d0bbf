package cache

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	maxBatch    = 512 // keys in one request
	maxParallel = 32  // requests of one GetMany
)

// GetMany returns the values of the keys that it finds. It asks the nodes at
// the same time, each for many keys in one request.
func (c *Cache) GetMany(ctx context.Context, keys []string) (map[string][]byte, error) {
	v, err := c.readable(ctx)
	if err != nil {
		return nil, err
	}
	var values [][]byte
	switch {
	case v == nil:
	case c.sharing(v):
		origins := make([]origin, len(keys))
		for i, key := range keys {
			origins[i] = c.origin(key)
		}
		values = fetch(ctx, origins, keys)
	default:
		values = c.getMany(ctx, v, keys)
	}
	if err := ended(ctx); err != nil {
		return nil, err
	}
	found := make(map[string][]byte, len(keys))
	for i, value := range values {
		if value != nil {
			found[keys[i]] = value
		}
	}
	return found, nil
}

func (c *Cache) getMany(ctx context.Context, v *view, keys []string) [][]byte {
	homes := make([]*node, len(keys))
	for i, key := range keys {
		homes[i] = v.owner(v.newest(), key)
	}
	values := fetch(ctx, homes, prefixed(c.prefix, keys))
	var rest []int // each may take further requests
	for i, key := range keys {
		if e, l, heirs := v.check(homes[i], key, values[i]); l != nil && heirs <= maxHeirs {
			values[i] = e.value
		} else if values[i] != nil || len(v.open) > 1 || c.moving(v) {
			rest = append(rest, i)
		}
	}
	inParallel(rest, func(i int) { values[i] = c.resolve(ctx, v, homes[i], keys[i], values[i]) })
	return values
}

// prefixed returns prefix+key for each key, as parts of one string.
func prefixed(prefix string, keys []string) []string {
	names, all := make([]string, len(keys)), prefix+strings.Join(keys, prefix)
	for i, key := range keys {
		names[i], all = all[:len(prefix)+len(key)], all[len(prefix)+len(key):]
	}
	return names
}

// fetch returns what each source has under the key of the same index.
func fetch[S source](ctx context.Context, sources []S, keys []string) [][]byte {
	type batch struct {
		from    S
		indexes []int
	}
	var batches []*batch
	filling := map[S]*batch{}
	for i, from := range sources {
		b := filling[from]
		if b == nil || len(b.indexes) == maxBatch {
			b = &batch{from, make([]int, 0, min(len(keys), 32))}
			filling[from], batches = b, append(batches, b)
		}
		b.indexes = append(b.indexes, i)
	}
	stored := make([][]byte, len(keys))
	inParallel(batches, func(b *batch) {
		c := b.from.reader()
		if c == nil {
			return
		}
		names := make([]string, len(b.indexes))
		for j, i := range b.indexes {
			names[j] = keys[i]
		}
		if values, err := c.GetMany(ctx, names); b.from.note(ctx, c, err) {
			for j, i := range b.indexes {
				stored[i] = values[j]
			}
		}
	})
	return stored
}

// inParallel calls do for each item, on this goroutine and a few more.
func inParallel[T any](items []T, do func(T)) {
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
			do(items[i])
		}
	}
	var wg sync.WaitGroup
	for range min(len(items), maxParallel) - 1 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			work()
		}()
	}
	work()
	wg.Wait()
}
