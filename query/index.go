package query

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
)

// A Row is a value as a [RowStore] keeps it.
type Row[V any] struct {
	Key     string
	Value   V
	Version uint64 // starts at 1 and only grows
	Deleted bool   // a tombstone, kept so that no version is used twice
}

// A RowStore keeps the rows of every node.
type RowStore[V any] interface {
	// Get returns the latest rows of those keys that have one, tombstones
	// included.
	Get(ctx context.Context, node string, keys []string) (map[string]Row[V], error)
	// Swap atomically stores next if its key's row has version old, where 0
	// stands for no row, and reports whether it did.
	Swap(ctx context.Context, node string, old uint64, next Row[V]) (bool, error)
}

// An Entry says that a row may have a term. A store has at most one for each
// Term and Key.
type Entry struct {
	Term, Key string
	Version   uint64 // of the row that it was added for
}

// An EntryStore keeps the index entries of every node, ordered bytewise by term
// and then by key. Add and Remove must each be atomic.
type EntryStore interface {
	// Add stores e, unless its term and key have an entry of a higher version.
	Add(ctx context.Context, node string, e Entry) error
	// Remove deletes the entry of e's term and key, unless it has a higher
	// version than e.
	Remove(ctx context.Context, node string, e Entry) error
	// Lookup returns the first limit entries that have from's term, and its key
	// or a later one.
	Lookup(ctx context.Context, node string, from Entry, limit int) ([]Entry, error)
	// Scan is like Lookup, but goes on into later terms.
	Scan(ctx context.Context, node string, from Entry, limit int) ([]Entry, error)
}

// IndexConfig describes an [Index]. Rows, Entries and Terms are required.
type IndexConfig[V any] struct {
	Rows    RowStore[V]
	Entries EntryStore
	// Terms returns what a value is found by, the same each time. To index
	// several fields, give each a prefix: "color:red", "make:Volvo".
	Terms func(V) []string
	// Query says how nodes are called. Writes and Repair are never partial.
	Query Config
}

// An Index finds rows by terms other than their key. All writes to the rows
// must go through it. It has no state of its own, so any number of goroutines
// and processes may share the stores.
//
// It needs no transaction. An entry is added before its row is written and
// removed afterwards, so there may be too many entries but never too few, and a
// query checks each against its row.
type Index[V any] struct {
	cfg        IndexConfig[V]
	rowLayout  sharding.Partitioner
	termLayout sharding.Partitioner // nil if the index is local
}

// NewLocalIndex returns an index whose entries live with their rows. A write
// touches one node, and a query asks them all.
func NewLocalIndex[V any](rows sharding.Partitioner, cfg IndexConfig[V]) (*Index[V], error) {
	if isBlank(rows) {
		return nil, fmt.Errorf("%w: no layout for the rows", ErrInvalid)
	}
	if cfg.Rows == nil || cfg.Entries == nil || cfg.Terms == nil {
		return nil, fmt.Errorf("%w: IndexConfig needs Rows, Entries and Terms", ErrInvalid)
	}
	if err := cfg.Query.validate(); err != nil {
		return nil, err
	}
	return &Index[V]{cfg: cfg, rowLayout: rows}, nil
}

// NewGlobalIndex returns an index whose entries live on the node that owns
// their term. A query asks that node and then only the nodes of the rows, and a
// write also touches the node of each term that it changes.
func NewGlobalIndex[V any](rows, terms sharding.Partitioner, cfg IndexConfig[V]) (*Index[V], error) {
	if isBlank(terms) {
		return nil, fmt.Errorf("%w: no layout for the terms", ErrInvalid)
	}
	x, err := NewLocalIndex(rows, cfg)
	if err != nil {
		return nil, err
	}
	x.termLayout = terms
	return x, nil
}

func (x *Index[V]) entryNode(e Entry) string {
	if x.termLayout == nil {
		return x.rowLayout.Locate(e.Key)
	}
	return x.termLayout.Locate(e.Term)
}

// entryNodes returns the nodes that may have entries with terms in [start, end).
func (x *Index[V]) entryNodes(start, end string) []string {
	switch layout := x.termLayout.(type) {
	case nil:
		return AllNodes(x.rowLayout)
	case *sharding.KeyRange:
		return NodesInRange(layout, start, end)
	default:
		return AllNodes(layout)
	}
}

// An indexedRow is a row with its terms. Its Version is 0 if it is not stored.
type indexedRow[V any] struct {
	Row[V]
	terms []string // sorted and distinct
}

func (r indexedRow[V]) has(term string) bool {
	_, found := slices.BinarySearch(r.terms, term)
	return found
}

func (x *Index[V]) withTerms(row Row[V]) indexedRow[V] {
	if row.Deleted {
		return indexedRow[V]{Row: row}
	}
	terms := slices.Clone(x.cfg.Terms(row.Value))
	slices.Sort(terms)
	return indexedRow[V]{row, slices.Compact(terms)}
}

// getRows is a FetchFunc that gives a key without a row a tombstone of version 0.
func (x *Index[V]) getRows(ctx context.Context, node string, keys []string) (map[string]indexedRow[V], error) {
	stored, err := x.cfg.Rows.Get(ctx, node, slices.Clone(keys))
	if err != nil {
		return nil, err
	}
	rows := make(map[string]indexedRow[V], len(keys))
	for _, key := range keys {
		row, found := stored[key]
		if found && row.Version == 0 {
			return nil, fmt.Errorf("%w: row %q has version 0; versions start at 1", ErrInvalid, key)
		}
		row.Key, row.Deleted = key, row.Deleted || !found
		rows[key] = x.withTerms(row)
	}
	return rows, nil
}
