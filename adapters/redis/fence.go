package redis

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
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

// blankFence is what Redis pads the fences with when a cut adds slots. It means Unfenced.
var blankFence = strings.Repeat("\x00", fenceWidth)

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

func marking(scope migrate.Scope, epoch uint64) step {
	return at(scope, epoch, migrate.Tracking, migrate.Frozen)
}

func (s *Store) run(ctx context.Context, script *goredis.Script, st step, keys []string, args ...any) *goredis.Cmd {
	letters := make([]byte, len(st.states))
	for i, state := range st.states {
		letters[i] = stateLetters[state]
	}
	header := []any{st.scope.Keyspace.Scheme(), runs.Of(st.scope.Slots).String(), savedEpoch(st.epoch), letters}
	return s.eval(ctx, script, keys, append(header, args...)...)
}

func savedEpoch(epoch uint64) string { return fmt.Sprintf("%0*x", epochWidth, epoch) }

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
	texts, err := s.run(ctx, fencesScript, at(scope, 0), nil).StringSlice()
	if err != nil {
		return nil, err
	}
	fences := make([]migrate.Fence, len(scope.Slots))
	rest := fences
	for i, run := range runs.Of(scope.Slots) {
		if len(texts[i])%fenceWidth != 0 {
			return nil, fmt.Errorf("%w: %d bytes for slots %v", ErrFormat, len(texts[i]), run)
		}
		for j := range len(texts[i]) / fenceWidth {
			saved := texts[i][j*fenceWidth:][:fenceWidth]
			if saved == blankFence {
				continue
			}
			epoch, err := strconv.ParseUint(saved[:epochWidth], 16, 64)
			state := strings.IndexByte(stateLetters, saved[epochWidth])
			if err != nil || state < 0 {
				return nil, fmt.Errorf("%w: slot %d has %q", ErrFormat, run.First+j, saved)
			}
			rest[j] = migrate.Fence{Epoch: epoch, State: migrate.State(state)}
		}
		rest = rest[run.Last-run.First+1:]
	}
	return fences, nil
}

// Advance implements [migrate.Store]. It has no calls to wait for, because
// Redis runs one script at a time. A move's advance to Frozen fails with
// [migrate.ErrMismatch] if a client has written to its slots without the guard.
func (s *Store) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	var saved []string
	for _, fence := range append([]migrate.Fence{to}, scope.Expect.Fences...) {
		if int(fence.State) >= len(stateLetters) {
			return fmt.Errorf("%w: cannot save %v", ErrFormat, fence)
		}
		saved = append(saved, savedEpoch(fence.Epoch)+string(stateLetters[fence.State]))
	}
	if err := s.rememberStandbys(ctx, to); err != nil {
		return err
	}
	expected := strings.Join(saved[1:], " ")
	if err := s.run(ctx, advanceScript, at(scope, to.Epoch, to.State), nil, scope.Keyspace.Len(), expected, scope.Expect.Batch).Err(); err != nil {
		return err
	}
	return s.updateMonitor(ctx, scope, to)
}

// Recut implements [migrate.Cutter]. It takes one step, since no call is under
// way during a script and a key does not carry its slot.
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	added := slices.DeleteFunc(slices.Clone(cut.New), func(slot int) bool { return has(cut.Old, slot) })
	old := migrate.Scope{Keyspace: cut.From, Slots: cut.Old}
	return s.run(ctx, recutScript, at(old, cut.Epoch), nil, cut.To.Scheme(), cut.To.Len(), runs.Of(added).String()).Err()
}

func has[T cmp.Ordered](sorted []T, item T) bool {
	_, found := slices.BinarySearch(sorted, item)
	return found
}

// Marks implements [migrate.Store].
func (s *Store) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) ([]migrate.Mark, error) {
	args := []any{min(limit, math.MaxInt32)} // so that Lua writes it as an integer
	for _, key := range scope.Keys {
		args = append(args, scope.Keyspace.Slot(key))
	}
	reply, err := s.run(ctx, marksScript, marking(scope, epoch), scope.Keys, args...).StringSlice()
	if err != nil {
		return nil, err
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
	if err := s.flushMarks(ctx, epoch); err != nil {
		return err
	}
	keys, args := make([]string, len(marks)), make([]any, 0, 2*len(marks))
	for i, mark := range marks {
		keys[i], args = mark.Key, append(args, scope.Keyspace.Slot(mark.Key), mark.Version)
	}
	return s.run(ctx, unmarkScript, marking(scope, epoch), keys, args...).Err()
}
