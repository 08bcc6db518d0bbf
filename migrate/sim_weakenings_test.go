//go:build go1.25

package migrate_test

import (
	"context"
	"errors"
	"math"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate"
)

// A weakening drops one rule of the protocol from an otherwise sound store.
type weakening struct {
	name  string
	harm  error  // that the simulation must show
	check string // of the conformance suite, that must fail
	scenario
}

func weakened(s scenario, weaken func(forcible, *network) simStore) scenario {
	s.weaken = weaken
	return s
}

var (
	plain   = scenario{}
	cutting = scenario{cuts: true}
	// Stamps would otherwise stop most of these moves a moment later.
	emptying  = scenario{disaster: emptied, stampless: true}
	restoring = scenario{disaster: restored, stampless: true}
)

var weakenings = []weakening{
	{"unfreezing on a timer", errTwoOwners, "", weakened(plain, func(s forcible, n *network) simStore { return thawsOnTimer{s, n} })},
	{"no batch sequence", errWrongData, "a_repeated_batch", weakened(plain, func(s forcible, _ *network) simStore { return &noSequence{forcible: s} })},
	{"no tombstones", errWrongData, "a_tombstone", weakened(plain, as[noTombstones])},
	{"clearing marks unconditionally", errWrongData, "a_mark_is_cleared", weakened(plain, as[clearsAnyVersion])},
	{"unfenced purge", errWrongData, "a_purge", weakened(plain, as[unfencedPurge])},
	{"a freeze that does not wait", errWrongData, "a_freeze", weakened(plain, as[hastyAdvance])},
	{"fence ordered by epoch alone", errDebris, "fences_only", weakened(plain, as[ignoresRank])},
	{"unfenced import", errDebris, "an_import", weakened(plain, as[unfencedImport])},
	{"deleting the fence", errDebris, "a_purge", weakened(plain, as[deletesFence])},

	{"advancing over any fence", errLastCopy, "an_advance_is_only", weakened(emptying, as[expectsNoFence])},
	{"sealing without every batch", errLastCopy, "a_forgotten_batch", weakened(restoring, as[expectsNoBatch])},
	{"no stamps", errSpoiled, "", weakened(scenario{disaster: restored}, as[oneLife])},
	{"trusting fences read earlier", errMisled, "", weakened(emptying, func(s forcible, n *network) simStore { return remembersFences{s, n} })},
	{"not waiting for standbys", errLastCopy, "", scenario{disaster: failedOver, stampless: true, hastyStandbys: true}},

	{"a cut that does not wait", errWrongData, "", weakened(cutting, as[hastyCut])},
	{"a cut that relabels nothing", errWrongData, "a_cut_switches", weakened(cutting, as[noRelabelling])},
	{"admitting calls under an old scheme", errWrongData, "a_cut_switches", weakened(cutting, as[callsAnyScheme])},
	{"admitting views under an old scheme", errWrongData, "a_cut_switches", weakened(cutting, as[viewsAnyScheme])},
	{"cutting a store that has forgotten", errMisled, "a_cut_needs", weakened(scenario{cuts: true, disaster: emptied}, as[unfencedCut])},
}

func as[S interface {
	~struct{ forcible }
	simStore
}](s forcible, _ *network) simStore {
	return S{s}
}

// The suite runs in a child process, because it must fail.
func TestConformanceSuiteCatchesEachWeakening(t *testing.T) {
	for _, weakening := range weakenings {
		if os.Getenv("WEAKENING") == weakening.name {
			conform(t, func() adapter { return weakening.weaken(forcible{migrate.NewMemory()}, nil) })
			return
		}
	}
	t.Parallel()
	for _, weakening := range weakenings {
		if weakening.check == "" {
			continue
		}
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"/"+weakening.check)
		child.Env = append(os.Environ(), "WEAKENING="+weakening.name)
		output, _ := child.CombinedOutput()
		require.Contains(t, string(output), "--- FAIL: "+t.Name()+"/"+weakening.check, weakening.name)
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
	scope.Expect.Batch = 0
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
	if to.State == migrate.Frozen {
		s.ForgetOpenCalls()
	}
	return s.Memory.Advance(ctx, scope, to)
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
		scope.Expect.Batch = 0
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

type expectsNoFence struct{ forcible }

func (s expectsNoFence) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	scope.Expect.Fences = nil
	return s.Memory.Advance(ctx, scope, to)
}

type expectsNoBatch struct{ forcible }

func (s expectsNoBatch) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	scope.Expect.Batch = 0
	return s.Memory.Advance(ctx, scope, to)
}

func (s expectsNoBatch) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	scope.Expect.Batch = 0
	return s.Memory.Import(ctx, scope, epoch, seq, batch)
}

type oneLife struct{ forcible }

func (oneLife) Stamp(context.Context, bool) (migrate.Stamp, error) { return migrate.Stamp{}, nil }

// remembersFences answers for an emptied store as its predecessor would have.
type remembersFences struct {
	forcible
	net *network
}

func (s remembersFences) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	if s.Scheme() == "" && s.net.ruin != nil {
		return s.net.ruin.Fences(ctx, keyspace)
	}
	return s.Memory.Fences(ctx, keyspace)
}

type hastyCut struct{ forcible }

func (s hastyCut) Recut(ctx context.Context, cut migrate.Cut) error {
	s.ForgetOpenCalls()
	return s.Memory.Recut(ctx, cut)
}

type noRelabelling struct{ forcible }

func (s noRelabelling) Recut(ctx context.Context, cut migrate.Cut) error {
	cut.Split = nil
	return s.Memory.Recut(ctx, cut)
}

// renamed passes for the store's keyspace, if that is no smaller.
type renamed struct {
	migrate.Keyspace
	scheme string
}

func (k renamed) Scheme() string { return k.scheme }

func (s forcible) disguise(k migrate.Keyspace) migrate.Keyspace {
	if keyspace.CutEpoch(k.Scheme()) < keyspace.CutEpoch(s.Scheme()) {
		return renamed{k, s.Scheme()}
	}
	return k
}

type callsAnyScheme struct{ forcible }

func (s callsAnyScheme) Do(ctx context.Context, call migrate.Call, fn func(*migrate.MemoryTx) error) error {
	call.Keyspace = s.disguise(call.Keyspace)
	return s.Memory.Do(ctx, call, fn)
}

type viewsAnyScheme struct{ forcible }

func (s viewsAnyScheme) View(ctx context.Context, scope migrate.Scope, fn func(*migrate.MemoryTx) error) error {
	scope.Keyspace = s.disguise(scope.Keyspace)
	return s.Memory.View(ctx, scope, fn)
}

type unfencedCut struct{ forcible }

func (s unfencedCut) Recut(ctx context.Context, cut migrate.Cut) error {
	if s.Scheme() == "" {
		cut.Old = nil
	}
	return s.Memory.Recut(ctx, cut)
}
