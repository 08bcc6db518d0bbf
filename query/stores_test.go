package query_test

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sharding/sharding/query"
)

type place struct{ node, term, key string }

// A database holds every node's rows and entries.
type database struct {
	mu      sync.Mutex
	rows    map[place]query.Row[string]
	entries map[place]query.Entry
}

func newDatabase() *database {
	return &database{rows: map[place]query.Row[string]{}, entries: map[place]query.Entry{}}
}

// A network decides whether and when a request to a node is applied.
type network func(op, node string, apply func()) error

func reliable(_, _ string, apply func()) error {
	apply()
	return nil
}

// A connection is a RowStore and an EntryStore.
type connection struct {
	db  *database
	net network
}

func (c connection) send(op, node string, apply func()) error {
	return c.net(op, node, func() {
		c.db.mu.Lock()
		defer c.db.mu.Unlock()
		apply()
	})
}

func (c connection) Get(_ context.Context, node string, keys []string) (map[string]query.Row[string], error) {
	rows := map[string]query.Row[string]{}
	return rows, c.send("get", node, func() {
		for _, key := range keys {
			if row, ok := c.db.rows[place{node: node, key: key}]; ok {
				rows[key] = row
			}
		}
	})
}

func (c connection) Swap(_ context.Context, node string, old uint64, next query.Row[string]) (swapped bool, err error) {
	err = c.send("swap", node, func() {
		at := place{node: node, key: next.Key}
		if swapped = c.db.rows[at].Version == old; swapped {
			c.db.rows[at] = next
		}
	})
	return swapped, err
}

func (c connection) Add(_ context.Context, node string, e query.Entry) error {
	return c.send("add", node, func() {
		if at := (place{node, e.Term, e.Key}); c.db.entries[at].Version <= e.Version {
			c.db.entries[at] = e
		}
	})
}

func (c connection) Remove(_ context.Context, node string, e query.Entry) error {
	return c.send("remove", node, func() {
		if at := (place{node, e.Term, e.Key}); c.db.entries[at].Version <= e.Version {
			delete(c.db.entries, at)
		}
	})
}

func (c connection) Lookup(ctx context.Context, node string, from query.Entry, limit int) ([]query.Entry, error) {
	entries, err := c.Scan(ctx, node, from, limit)
	return slices.DeleteFunc(entries, func(e query.Entry) bool { return e.Term != from.Term }), err
}

func (c connection) Scan(_ context.Context, node string, from query.Entry, limit int) (entries []query.Entry, err error) {
	compare := func(a, b query.Entry) int { return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Key, b.Key)) }
	err = c.send("scan", node, func() {
		for at, e := range c.db.entries {
			if at.node == node && compare(e, from) >= 0 {
				entries = append(entries, e)
			}
		}
	})
	slices.SortFunc(entries, compare)
	return entries[:min(limit, len(entries))], err
}
