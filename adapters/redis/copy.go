package redis

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// Redis serves nobody else during a script, so each step is kept small.
const (
	stepKeys  = 1000
	stepBytes = 1 << 20
)

// covers reports whether key is the application's and lies in scope.Slots.
func covers(scope migrate.Scope, key string) bool {
	_, found := slices.BinarySearch(scope.Slots, scope.Keyspace.Slot(key))
	return found && !strings.HasPrefix(key, ownPrefix)
}

// SlotsPerMove tells the mover to take all the slots that go to one server
// together, because every move scans both its servers whole.
func (*Store) SlotsPerMove() int { return math.MaxInt }

// Keys implements [migrate.Store]. Redis has no index by slot, so it scans the
// whole database, as do Purge and an Export that is not given keys.
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var page []string
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			keys, next, err := s.client.Scan(ctx, cursor, "", stepKeys).Result()
			if err != nil {
				yield(nil, failure(err))
				return
			}
			cursor = next
			page = append(page, slices.DeleteFunc(keys, func(key string) bool { return !covers(scope, key) })...)
			for ; len(page) >= stepKeys; page = page[stepKeys:] {
				if !yield(slices.Clip(page[:stepKeys]), nil) {
					return
				}
			}
		}
		if len(page) > 0 {
			yield(page, nil)
		}
	}
}

// Export implements [migrate.Store]. A key is one row.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		if len(scope.Keys) > 0 {
			s.export(ctx, scope.Keys, yield)
			return
		}
		for keys, err := range s.Keys(ctx, scope) {
			if err != nil {
				yield(migrate.Batch{}, err)
				return
			}
			if !s.export(ctx, keys, yield) {
				return
			}
		}
	}
}

// export yields the rows of keys, and reports whether to go on.
func (s *Store) export(ctx context.Context, keys []string, yield func(migrate.Batch, error) bool) bool {
	for len(keys) > 0 {
		batch, read, err := s.readBatch(ctx, keys[:min(len(keys), stepKeys)])
		if err != nil {
			yield(migrate.Batch{}, failure(err))
			return false
		}
		if batch.Rows > 0 && !yield(batch, nil) {
			return false
		}
		keys = keys[read:]
	}
	return true
}

// Import implements [migrate.Store].
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	rows, err := decodeRows(batch.Data)
	if err != nil {
		return err
	}
	var plain, others []any
	for _, r := range rows {
		if r.kind == kindString && r.expiry == 0 {
			plain = append(plain, r.key, r.value)
		} else {
			others = append(others, r.key, r.kind, r.expiry, r.value)
		}
	}
	args := slices.Concat([]any{seq, len(plain) / 2}, plain, others)
	return failure(s.run(ctx, importScript, at(scope, epoch, migrate.Importing), batch.Delete, args...).Err())
}

// Purge implements [migrate.Store].
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	purge := func(keys []string) error {
		return failure(s.run(ctx, purgeScript, at(scope, epoch, migrate.Gone), keys).Err())
	}
	if err := purge(nil); err != nil { // refuses before the scan, and when there are no keys
		return err
	}
	for keys, err := range s.Keys(ctx, scope) {
		if err != nil {
			return err
		}
		if err := purge(keys); err != nil {
			return err
		}
	}
	return nil
}
