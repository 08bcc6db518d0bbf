package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/panics"
)

// ErrLeftover means that a write succeeded but could not remove its old
// entries. Queries ignore them, and [Index.Repair] removes them.
var ErrLeftover = errors.New("query: row written, old entries left")

// Put stores value under key.
func (x *Index[V]) Put(ctx context.Context, key string, value V) error {
	return x.Update(ctx, key, func(V, bool) (V, error) { return value, nil })
}

// Update replaces key's value with what edit makes of it. When another writer
// gets in first it starts again, so edit may run several times. If the store's
// Swap fails, the row may have been written all the same.
func (x *Index[V]) Update(ctx context.Context, key string, edit func(old V, found bool) (V, error)) error {
	return x.write(ctx, key, func(old Row[V]) (next Row[V], err error) {
		if !old.Deleted {
			next.Value = old.Value
		}
		next.Value, err = edit(next.Value, !old.Deleted)
		return next, err
	})
}

// Delete replaces key's row, if it has one, with a tombstone.
func (x *Index[V]) Delete(ctx context.Context, key string) error {
	return x.write(ctx, key, func(Row[V]) (Row[V], error) { return Row[V]{Deleted: true}, nil })
}

// Backfill adds the entries of a row that was written before the index existed,
// or before Terms changed. It is safe while other writes go on.
func (x *Index[V]) Backfill(ctx context.Context, key string) error {
	return panics.Catch(func() error {
		row, err := x.getRow(ctx, key)
		if err != nil {
			return err
		}
		return x.eachEntry(ctx, row.Row, row.terms, x.cfg.Entries.Add)
	})
}

// write keeps this invariant: while a row has a term, the term has an entry
// whose version is above every version of the row that lacked it. Entries are
// only ever removed up to a version that lacked their term, so a removal can
// arrive however late and do no harm.
func (x *Index[V]) write(ctx context.Context, key string, edit func(old Row[V]) (Row[V], error)) error {
	return panics.Catch(func() error {
		var added []string // by every attempt, the beaten ones too
		for {
			old, err := x.getRow(ctx, key)
			if err != nil {
				return err
			}
			row, err := edit(old.Row)
			if err != nil || row.Deleted && old.Deleted {
				return err
			}
			row.Key, row.Version = key, old.Version+1
			next := x.withTerms(row)

			gained := slices.DeleteFunc(slices.Clone(next.terms), old.has)
			if err := x.eachEntry(ctx, row, gained, x.cfg.Entries.Add); err != nil {
				return err
			}
			added = append(added, gained...)

			swapped, err := x.swap(ctx, old.Version, row)
			if err != nil {
				return err
			}
			if swapped {
				return x.removeLost(ctx, next, append(added, old.terms...))
			}
		}
	})
}

// removeLost removes the entries of those terms that row does not have.
func (x *Index[V]) removeLost(ctx context.Context, row indexedRow[V], terms []string) error {
	lost := slices.DeleteFunc(distinct(terms), row.has)
	if err := x.eachEntry(ctx, row.Row, lost, x.cfg.Entries.Remove); err != nil {
		return fmt.Errorf("%w: %w", ErrLeftover, err)
	}
	return nil
}

func (x *Index[V]) getRow(ctx context.Context, key string) (indexedRow[V], error) {
	if err := ctx.Err(); err != nil {
		return indexedRow[V]{}, err
	}
	node := x.rowLayout.Locate(key)
	rows, err := x.getRows(ctx, node, []string{key})
	if err != nil {
		return indexedRow[V]{}, nodeError(node, err)
	}
	return rows[key], nil
}

func (x *Index[V]) swap(ctx context.Context, old uint64, next Row[V]) (bool, error) {
	node := x.rowLayout.Locate(next.Key)
	swapped, err := x.cfg.Rows.Swap(ctx, node, old, next)
	if err != nil {
		return false, nodeError(node, err)
	}
	return swapped, nil
}

// eachEntry adds or removes row's entries for terms.
func (x *Index[V]) eachEntry(ctx context.Context, row Row[V], terms []string,
	apply func(ctx context.Context, node string, e Entry) error,
) error {
	entries, nodes := make([]Entry, len(terms)), make([]string, len(terms))
	for i, term := range terms {
		entries[i] = Entry{Term: term, Key: row.Key, Version: row.Version}
		nodes[i] = x.entryNode(entries[i])
	}
	return x.strictFanOut().run(ctx, nodes, func(ctx context.Context, i int) error {
		return apply(ctx, nodes[i], entries[i])
	})
}

func (x *Index[V]) strictFanOut() *fanOut {
	return newFanOut(Config{Concurrency: x.cfg.Query.Concurrency})
}

// Repair removes the entries that failed or beaten writes left behind, and
// returns how many it found. It reads the whole index, a batch at a time, and
// is safe while other writes and repairs go on.
func (x *Index[V]) Repair(ctx context.Context) (leftovers int, err error) {
	err = panics.Catch(func() error {
		for _, node := range x.entryNodes("", "") {
			for match, err := range x.join(ctx, x.strictFanOut(), []string{node}, x.scanRange("", "")) {
				if err != nil {
					return err
				}
				if match.row.has(match.entry.Term) {
					continue
				}
				removed, err := x.removeLeftover(ctx, node, match.entry)
				if err != nil {
					return err
				}
				if removed {
					leftovers++
				}
			}
		}
		return nil
	})
	return leftovers, err
}

// removeLeftover removes e unless its row has the term by now.
func (x *Index[V]) removeLeftover(ctx context.Context, node string, e Entry) (removed bool, err error) {
	for {
		row, err := x.getRow(ctx, e.Key)
		if err != nil || row.has(e.Term) {
			return false, err
		}
		if row.Version >= e.Version {
			break
		}
		// The entry's writer has crashed, or is about to swap the row; no timer
		// can tell which. Taking its version makes a live one start again.
		next := row.Row
		next.Version = e.Version
		swapped, err := x.swap(ctx, row.Version, next)
		if err != nil {
			return false, err
		}
		if swapped {
			break
		}
	}
	if err := x.cfg.Entries.Remove(ctx, node, e); err != nil {
		return false, nodeError(node, err)
	}
	return true, nil
}
