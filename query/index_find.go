package query

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
)

// Find yields, in key order, the rows that have term. It misses no row that has
// the term for as long as the query runs, and yields none that lacked it when
// it was read. An error is the last thing that it yields.
func (x *Index[V]) Find(ctx context.Context, term string) iter.Seq2[Row[V], error] {
	nodes := AllNodes(x.rowLayout)
	if x.termLayout != nil {
		nodes = []string{x.termLayout.Locate(term)}
	}
	return x.find(ctx, nodes, func(ctx context.Context, node string, from *Entry, limit int) ([]Entry, error) {
		return x.cfg.Entries.Lookup(ctx, node, *cmp.Or(from, &Entry{Term: term}), limit)
	})
}

// FindRange is like [Index.Find] for each term in [start, end) in turn, and
// yields a row only for the first that it has. An empty end is unbounded. It is
// not a snapshot: it may miss a row that trades one of those terms for another
// meanwhile. When the terms' layout is a KeyRange, it asks only the nodes that
// own some of them.
func (x *Index[V]) FindRange(ctx context.Context, start, end string) iter.Seq2[Row[V], error] {
	return func(yield func(Row[V], error) bool) {
		seen := map[string]bool{}
		for row, err := range x.find(ctx, x.entryNodes(start, end), x.scanRange(start, end)) {
			if (err != nil || !seen[row.Key]) && !yield(row, err) {
				return
			}
			seen[row.Key] = true
		}
	}
}

type fetchEntries = func(ctx context.Context, node string, from *Entry, limit int) ([]Entry, error)

func (x *Index[V]) scanRange(start, end string) fetchEntries {
	return func(ctx context.Context, node string, from *Entry, limit int) ([]Entry, error) {
		entries, err := x.cfg.Entries.Scan(ctx, node, *cmp.Or(from, &Entry{Term: start}), limit)
		if past := slices.IndexFunc(entries, func(e Entry) bool { return end != "" && e.Term >= end }); past >= 0 {
			entries = entries[:past]
		}
		return entries, err
	}
}

func (x *Index[V]) find(ctx context.Context, nodes []string, fetch fetchEntries) iter.Seq2[Row[V], error] {
	return func(yield func(Row[V], error) bool) {
		q := newFanOut(x.cfg.Query)
		for match, err := range x.join(ctx, q, nodes, fetch) {
			if err != nil {
				yield(Row[V]{}, err)
				return
			}
			if match.row.has(match.entry.Term) && !yield(match.row.Row, nil) {
				return
			}
		}
		if err := q.shortfall(); err != nil {
			yield(Row[V]{}, err)
		}
	}
}

// A candidate is an entry with its row, which has no terms if its node failed.
type candidate[V any] struct {
	entry Entry
	row   indexedRow[V]
}

// join yields the nodes' entries in order, each with its row.
func (x *Index[V]) join(ctx context.Context, q *fanOut, nodes []string, fetch fetchEntries,
) iter.Seq2[candidate[V], error] {
	return func(yield func(candidate[V], error) bool) {
		for entries, err := range entryBatches(ctx, q, nodes, fetch) {
			var rows []Result[indexedRow[V]]
			if err == nil {
				rows, err = multiGet(ctx, q, x.rowLayout, keysOf(entries), x.getRows)
			}
			if err != nil {
				yield(candidate[V]{}, err)
				return
			}
			for i, entry := range entries {
				if !yield(candidate[V]{entry, rows[i].Value}, nil) {
					return
				}
			}
		}
	}
}

// entryBatches merges the nodes' entries. One that several nodes have, as
// followers do, comes once.
func entryBatches(ctx context.Context, q *fanOut, nodes []string, fetch fetchEntries) iter.Seq2[[]Entry, error] {
	sorted := Sorted[Entry, Entry]{Fetch: fetch, Key: func(e Entry) Entry { return e }, Compare: compareEntries}
	return func(yield func([]Entry, error) bool) {
		var batch []Entry
		m := &merger[Entry, Entry]{Sorted: sorted, q: q}
		for row, err := range m.merge(ctx, nodes, nil) {
			if err != nil {
				yield(nil, err)
				return
			}
			if len(batch) > 0 && compareEntries(batch[len(batch)-1], row.value) == 0 {
				continue
			}
			if len(batch) == defaultBatchSize {
				if !yield(batch, nil) {
					return
				}
				batch = batch[:0]
			}
			batch = append(batch, row.value)
		}
		yield(batch, nil)
	}
}

func compareEntries(a, b Entry) int {
	return cmp.Or(strings.Compare(a.Term, b.Term), strings.Compare(a.Key, b.Key))
}

func keysOf(entries []Entry) []string {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.Key
	}
	return keys
}
