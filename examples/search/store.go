package main

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/sharding/sharding/query"
)

// A cluster stands in for a database on each node, and notes which are used.
// Each method's comment gives its SQL.
type cluster struct {
	mu      sync.Mutex
	shards  map[string]*shard
	touched map[string]bool
}

type shard struct {
	rows    map[string]query.Row[car]
	entries []query.Entry // by term, then key
}

func newCluster(nodes []string) *cluster {
	c := &cluster{shards: map[string]*shard{}, touched: map[string]bool{}}
	for _, node := range nodes {
		c.shards[node] = &shard{rows: map[string]query.Row[car]{}}
	}
	return c
}

func (c *cluster) connect(node string) (s *shard, release func()) {
	c.mu.Lock()
	c.touched[node] = true
	return c.shards[node], c.mu.Unlock
}

// countTouched returns how many shards were used since it was last called.
func (c *cluster) countTouched() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.touched)
	return len(c.touched)
}

// Get is SELECT ... FROM cars WHERE key = ANY($keys).
func (c *cluster) Get(_ context.Context, node string, keys []string) (map[string]query.Row[car], error) {
	s, release := c.connect(node)
	defer release()
	rows := map[string]query.Row[car]{}
	for _, key := range keys {
		if row, ok := s.rows[key]; ok {
			rows[key] = row
		}
	}
	return rows, nil
}

// Swap is UPDATE cars ... WHERE key = $key AND version = $old or, if old is 0,
// INSERT ... ON CONFLICT DO NOTHING. It reports whether a row was affected.
func (c *cluster) Swap(_ context.Context, node string, old uint64, next query.Row[car]) (bool, error) {
	s, release := c.connect(node)
	defer release()
	if s.rows[next.Key].Version != old {
		return false, nil
	}
	s.rows[next.Key] = next
	return true, nil
}

// Add is INSERT INTO entries ... ON CONFLICT (term, key) DO UPDATE SET version =
// greatest(entries.version, $version).
func (c *cluster) Add(_ context.Context, node string, e query.Entry) error {
	s, release := c.connect(node)
	defer release()
	if i, found := s.search(e); found {
		s.entries[i].Version = max(s.entries[i].Version, e.Version)
	} else {
		s.entries = slices.Insert(s.entries, i, e)
	}
	return nil
}

// Remove is DELETE FROM entries WHERE term = $term AND key = $key AND version <=
// $version.
func (c *cluster) Remove(_ context.Context, node string, e query.Entry) error {
	s, release := c.connect(node)
	defer release()
	if i, found := s.search(e); found && s.entries[i].Version <= e.Version {
		s.entries = slices.Delete(s.entries, i, i+1)
	}
	return nil
}

// Lookup is SELECT ... FROM entries WHERE term = $term AND key >= $key ORDER BY
// key LIMIT $limit.
func (c *cluster) Lookup(ctx context.Context, node string, from query.Entry, limit int) ([]query.Entry, error) {
	entries, err := c.Scan(ctx, node, from, limit)
	return slices.DeleteFunc(entries, func(e query.Entry) bool { return e.Term != from.Term }), err
}

// Scan is SELECT ... FROM entries WHERE (term, key) >= ($term, $key) ORDER BY
// term, key LIMIT $limit.
func (c *cluster) Scan(_ context.Context, node string, from query.Entry, limit int) ([]query.Entry, error) {
	s, release := c.connect(node)
	defer release()
	i, _ := s.search(from)
	return slices.Clone(s.entries[i:min(i+limit, len(s.entries))]), nil
}

func (s *shard) search(e query.Entry) (index int, found bool) {
	return slices.BinarySearchFunc(s.entries, e, func(a, b query.Entry) int {
		return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Key, b.Key))
	})
}
