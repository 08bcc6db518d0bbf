package redis

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/migrate"
)

// A saved fence is 16 hex digits of epoch and the letter of its state.
const (
	epochWidth   = 16
	fenceWidth   = epochWidth + 1
	stateLetters = "UITFSG" // indexed by migrate.State
)

// A step is what lua/scope.lua needs to know: some slots, and the fence that
// they must have or are to get.
type step struct {
	scope  migrate.Scope
	epoch  uint64
	states []migrate.State
}

func at(scope migrate.Scope, epoch uint64, states ...migrate.State) step {
	return step{scope, epoch, states}
}

func (s *Store) run(ctx context.Context, script *goredis.Script, st step, keys []string, args ...any) *goredis.Cmd {
	letters := make([]byte, len(st.states))
	for i, state := range st.states {
		letters[i] = stateLetters[state]
	}
	header := []any{st.scope.Keyspace.Scheme(), runs.Of(st.scope.Slots).String(), fmt.Sprintf("%0*x", epochWidth, st.epoch), letters}
	return script.Run(ctx, s.client, keys, append(header, args...)...)
}

// Fences implements [migrate.Store].
func (s *Store) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	slots := make([]int, keyspace.Len())
	for slot := range slots {
		slots[slot] = slot
	}
	return s.fences(ctx, migrate.Scope{Keyspace: keyspace, Slots: slots})
}

// fences returns the fence of each of scope.Slots.
func (s *Store) fences(ctx context.Context, scope migrate.Scope) ([]migrate.Fence, error) {
	text, err := s.run(ctx, fencesScript, at(scope, 0), nil).Text()
	if err != nil {
		return nil, failure(err)
	}
	fences := make([]migrate.Fence, len(scope.Slots))
	if text == "" {
		return fences, nil
	}
	if len(text) != len(fences)*fenceWidth {
		return nil, fmt.Errorf("%w: %d bytes for %d slots", ErrFormat, len(text), len(fences))
	}
	for i := range fences {
		saved := text[i*fenceWidth:][:fenceWidth]
		epoch, err := strconv.ParseUint(saved[:epochWidth], 16, 64)
		state := strings.IndexByte(stateLetters, saved[epochWidth])
		if err != nil || state < 0 {
			return nil, fmt.Errorf("%w: slot %d has %q", ErrFormat, scope.Slots[i], saved)
		}
		fences[i] = migrate.Fence{Epoch: epoch, State: migrate.State(state)}
	}
	return fences, nil
}

// Advance implements [migrate.Store]. It has no calls to wait for, because
// Redis runs one script at a time.
func (s *Store) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if int(to.State) >= len(stateLetters) {
		return fmt.Errorf("%w: cannot save %v", ErrFormat, to)
	}
	return failure(s.run(ctx, advanceScript, at(scope, to.Epoch, to.State), nil, scope.Keyspace.Len()).Err())
}

// Marks implements [migrate.Store].
func (s *Store) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) ([]migrate.Mark, error) {
	args := []any{min(limit, math.MaxInt32)} // so that Lua writes it as an integer
	for _, key := range scope.Keys {
		args = append(args, scope.Keyspace.Slot(key))
	}
	reply, err := s.run(ctx, marksScript, at(scope, epoch, migrate.Tracking, migrate.Frozen), scope.Keys, args...).StringSlice()
	if err != nil {
		return nil, failure(err)
	}
	marks := make([]migrate.Mark, len(reply)/2)
	for i := range marks {
		marks[i].Key = reply[2*i]
		if marks[i].Version, err = strconv.ParseUint(reply[2*i+1], 10, 64); err != nil {
			return nil, fmt.Errorf("%w: the mark of %q: %w", ErrFormat, marks[i].Key, err)
		}
	}
	return marks, nil
}

// Unmark implements [migrate.Store].
func (s *Store) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	keys, args := make([]string, len(marks)), make([]any, 0, 2*len(marks))
	for i, mark := range marks {
		keys[i], args = mark.Key, append(args, scope.Keyspace.Slot(mark.Key), mark.Version)
	}
	return failure(s.run(ctx, unmarkScript, at(scope, epoch, migrate.Tracking, migrate.Frozen), keys, args...).Err())
}
