package redis

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
)

// A stepSize is the size of one step. Redis serves nobody else during a script, so it is small.
type stepSize struct{ keys, bytes, marks int }

var (
	fullStep = stepSize{keys: 1000, bytes: 1 << 20, marks: 1000}
	gentle   = stepSize{keys: 100, bytes: 24 << 10, marks: 30} // each about a third of a millisecond
)

func stepSizeOf(scope migrate.Scope) stepSize {
	if scope.Gentle {
		return gentle
	}
	return fullStep
}

// covers reports whether key is the application's and lies in scope.Slots.
func covers(scope migrate.Scope, key string) bool {
	return has(scope.Slots, scope.Keyspace.Slot(key)) && !isOwn(key)
}

func isOwn(key string) bool { return strings.HasPrefix(key, ownPrefix) }

// SlotsPerMove tells the mover to take all the slots that go to one server
// together, because every move scans both its servers whole.
func (*Store) SlotsPerMove() int { return math.MaxInt }

// within drops the keys that scope does not cover.
func within(scope migrate.Scope, keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !covers(scope, key) })
}

// scan takes one step through the application's keys.
func (s *Store) scan(ctx context.Context, size stepSize, cursor uint64) (keys []string, next uint64, err error) {
	if _, err := s.commands(ctx); err != nil {
		return nil, 0, err
	}
	type page struct {
		keys []string
		next uint64
	}
	p, err := await(ctx, func() (p page, err error) {
		p.keys, p.next, err = s.client.Scan(ctx, cursor, "", int64(size.keys)).Result()
		return p, err
	})
	return slices.DeleteFunc(p.keys, isOwn), p.next, err
}

// Keys implements [migrate.Store]. Redis has no index by slot, so it scans the
// whole database, as do Purge and an Export that is not given keys.
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var page []string
		size := stepSizeOf(scope).keys
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			keys, next, err := s.scan(ctx, stepSizeOf(scope), cursor)
			if err != nil {
				yield(nil, err)
				return
			}
			for cursor, page = next, append(page, within(scope, keys)...); len(page) >= size; page = page[size:] {
				if !yield(slices.Clip(page[:size]), nil) {
					return
				}
			}
		}
		if len(page) > 0 {
			yield(page, nil)
		}
	}
}

// Import implements [migrate.Store].
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	commands, err := importArgs(batch.Data)
	if err != nil {
		return err
	}
	args := append([]any{seq, scope.Expect.Batch}, commands...)
	return s.run(ctx, importScript, at(scope, epoch, migrate.Importing), batch.Delete, args...).Err()
}

// purgeStepTimeout holds even where the options turn go-redis's own timeouts off.
// A whole purge may take any time, so its caller can set none.
const purgeStepTimeout = 10 * time.Second

// Purge implements [migrate.Store]. The server frees a large key in the background.
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		rows, next, err := s.purgeStep(ctx, scope, epoch, cursor)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return fmt.Errorf("%w: no answer within %v", migrate.ErrUnreachable, purgeStepTimeout)
		}
		if err == nil && scope.Pace != nil {
			err = scope.Pace(ctx, rows)
		}
		if err != nil {
			return err
		}
		cursor = next
	}
	return nil
}

func (s *Store) purgeStep(ctx context.Context, scope migrate.Scope, epoch, cursor uint64) (rows int, next uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, purgeStepTimeout)
	defer cancel()
	keys, next, err := s.scan(ctx, stepSizeOf(scope), cursor)
	if keys = within(scope, keys); err == nil && (len(keys) > 0 || cursor == 0) { // the first step is fenced even if it finds nothing
		err = s.run(ctx, purgeScript, at(scope, epoch, migrate.Gone), keys).Err()
	}
	return len(keys), next, err
}
