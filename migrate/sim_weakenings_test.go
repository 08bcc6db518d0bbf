//go:build go1.25

package migrate_test

import (
	"context"
	"errors"
	"iter"
	"math"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

// Each weakening drops one rule of the protocol from an otherwise sound store.
var weakenings = []struct {
	name  string
	harm  error  // that the simulation must show
	check string // of the conformance suite, that must fail
	apply func(*network, *migrate.Memory) adapter
}{
	{"unfreezing on a timer", errTwoOwners, "", func(n *network, m *migrate.Memory) adapter {
		return thawsOnTimer{forcible{m}, n}
	}},
	{"no batch sequence", errWrongData, "a_repeated_batch", func(_ *network, m *migrate.Memory) adapter {
		return &noSequence{forcible: forcible{m}}
	}},
	{"no tombstones", errWrongData, "a_tombstone", func(_ *network, m *migrate.Memory) adapter {
		return noTombstones{forcible{m}}
	}},
	{"clearing marks unconditionally", errWrongData, "a_mark_is_cleared", func(_ *network, m *migrate.Memory) adapter {
		return clearsAnyVersion{forcible{m}}
	}},
	{"unfenced purge", errWrongData, "a_purge", func(_ *network, m *migrate.Memory) adapter {
		return unfencedPurge{forcible{m}}
	}},
	{"a freeze that does not wait", errWrongData, "a_freeze", func(_ *network, m *migrate.Memory) adapter {
		return hastyAdvance{forcible{m}}
	}},
	{"fence ordered by epoch alone", errDebris, "fences_only", func(_ *network, m *migrate.Memory) adapter {
		return ignoresRank{forcible{m}}
	}},
	{"unfenced import", errDebris, "an_import", func(_ *network, m *migrate.Memory) adapter {
		return unfencedImport{forcible{m}}
	}},
	{"deleting the fence", errDebris, "a_purge", func(_ *network, m *migrate.Memory) adapter {
		return deletesFence{forcible{m}}
	}},
}

// The suite runs in a child process, because it must fail.
func TestConformanceSuiteCatchesEachWeakening(t *testing.T) {
	for _, weakening := range weakenings {
		if os.Getenv("WEAKENING") == weakening.name {
			conform(t, func() adapter { return weakening.apply(nil, migrate.NewMemory()) })
			return
		}
	}
	t.Parallel()
	for _, weakening := range weakenings[1:] { // the suite does not wait for timers
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"/"+weakening.check)
		child.Env = append(os.Environ(), "WEAKENING="+weakening.name)
		output, _ := child.CombinedOutput()
		require.Contains(t, string(output), "--- FAIL: "+t.Name()+"/"+weakening.check, weakening.name)
	}
}

// unverified passes every verification, which would otherwise abort some of the
// bad copies before they did harm.
type unverified struct{ adapter }

func (s unverified) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		for batch, err := range s.adapter.Export(ctx, scope) {
			if !yield(migrate.Batch{Data: batch.Data}, err) {
				return
			}
		}
	}
}

// forcible is a store whose fences can be set against the rules.
type forcible struct{ *migrate.Memory }

// as runs op as if the slots had the given fence.
func (s forcible) as(scope migrate.Scope, fence migrate.Fence, op func() error) error {
	for _, slot := range scope.Slots {
		defer s.ForceFence(scope.Keyspace, slot, s.ForceFence(scope.Keyspace, slot, fence))
	}
	return op()
}

// replace forces the fences in scope for which when holds.
func (s forcible) replace(scope migrate.Scope, to migrate.Fence, when func(migrate.Fence) bool) {
	for _, slot := range scope.Slots {
		if old := s.ForceFence(scope.Keyspace, slot, to); !when(old) {
			s.ForceFence(scope.Keyspace, slot, old)
		}
	}
}

type thawsOnTimer struct {
	forcible
	net *network
}

func (s thawsOnTimer) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if to.State == migrate.Frozen {
		s.net.later(100*tick, "thaw", func() {
			s.replace(scope, migrate.Fence{Epoch: to.Epoch, State: migrate.Serving}, func(f migrate.Fence) bool { return f == to })
		})
	}
	return s.Memory.Advance(ctx, scope, to)
}

type noSequence struct {
	forcible
	imports uint64
}

func (s *noSequence) Import(ctx context.Context, scope migrate.Scope, epoch, _ uint64, batch migrate.Batch) error {
	s.imports++
	return s.Memory.Import(ctx, scope, epoch, s.imports, batch)
}

type noTombstones struct{ forcible }

func (s noTombstones) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	batch.Delete = nil
	return s.Memory.Import(ctx, scope, epoch, seq, batch)
}

type clearsAnyVersion struct{ forcible }

func (s clearsAnyVersion) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	for _, mark := range marks {
		scope.Keys = append(scope.Keys, mark.Key)
	}
	current, err := s.Marks(ctx, scope, epoch, math.MaxInt)
	if err != nil {
		return err
	}
	return s.Memory.Unmark(ctx, scope, epoch, current)
}

type unfencedPurge struct{ forcible }

func (s unfencedPurge) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	return s.as(scope, migrate.Fence{Epoch: epoch, State: migrate.Gone}, func() error { return s.Memory.Purge(ctx, scope, epoch) })
}

type hastyAdvance struct{ forcible }

func (s hastyAdvance) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if to.State != migrate.Frozen {
		return s.Memory.Advance(ctx, scope, to)
	}
	s.replace(scope, to, func(f migrate.Fence) bool { return f.Before(to) })
	return nil
}

type ignoresRank struct{ forcible }

func (s ignoresRank) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	err := s.Memory.Advance(ctx, scope, to)
	if errors.Is(err, migrate.ErrFenced) {
		s.replace(scope, to, func(f migrate.Fence) bool { return f.Epoch == to.Epoch })
	}
	return err
}

type unfencedImport struct{ forcible }

func (s unfencedImport) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	return s.as(scope, migrate.Fence{Epoch: epoch, State: migrate.Importing}, func() error {
		return s.Memory.Import(ctx, scope, epoch, seq, batch)
	})
}

type deletesFence struct{ forcible }

func (s deletesFence) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	err := s.Memory.Purge(ctx, scope, epoch)
	if err == nil {
		s.replace(scope, migrate.Fence{}, func(migrate.Fence) bool { return true })
	}
	return err
}
