// Package migratetest checks that an adapter keeps the contracts of
// [migrate.Store] and [migrate.Guard].
//
// It cannot check that a store is durable. Test that by killing the server.
package migratetest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// An Adapter serves both the mover and the application.
type Adapter[Tx any] interface {
	migrate.Store
	migrate.Guard[Tx]
}

// Config tells the suite how to use an adapter as a map of printable strings.
// Every function is required. Each is the only operation of its guarded
// call.
type Config[S, Tx any] struct {
	// Open returns a new store, empty and unfenced, that allows at least four
	// calls at once. Up to four are open together.
	Open   func(t *testing.T) S
	Put    func(ctx context.Context, tx Tx, key, value string) error
	Get    func(ctx context.Context, tx Tx, key string) (value string, ok bool, err error)
	Delete func(ctx context.Context, tx Tx, key string) error
	// List returns the keys of the slots. It runs in a View.
	List func(ctx context.Context, tx Tx, slots []int) (keys []string, err error)
	// Expect lists the optional interfaces that the store must have, so that the
	// loss of one fails the suite. Those that it has are tested, listed or not.
	Expect []Ability
}

// An Ability is one of the optional interfaces of package migrate.
type Ability string

// The abilities, each named for its interface.
const (
	Versioned  Ability = "Versioned"
	Stamper    Ability = "Stamper"
	Replicated Ability = "Replicated"
	Evictor    Ability = "Evictor"
	Patcher    Ability = "Patcher"
	Cutter     Ability = "Cutter"
	Inspector  Ability = "Inspector"
	Measurer   Ability = "Measurer"
)

func is[I any](store any) bool {
	_, ok := store.(I)
	return ok
}

func abilitiesOf(store any) map[Ability]bool {
	return map[Ability]bool{
		Versioned: is[migrate.Versioned](store), Stamper: is[migrate.Stamper](store),
		Replicated: is[migrate.Replicated](store), Evictor: is[migrate.Evictor](store),
		Patcher: is[migrate.Patcher](store), Cutter: is[migrate.Cutter](store),
		Inspector: is[migrate.Inspector](store), Measurer: is[migrate.Measurer](store),
	}
}

// Run runs the suite as subtests of t. It uses the default slot scheme of
// [sharding.NewSlots].
func Run[Tx any, S Adapter[Tx]](t *testing.T, cfg Config[S, Tx]) {
	layout, err := sharding.NewSlots(sharding.Nodes("a"))
	require.NoError(t, err)
	s := suite[Tx, S]{cfg, layout}

	t.Run("a missing fence refuses", s.missingFence)
	t.Run("only serving and tracking admit", s.admission)
	t.Run("fences only advance", s.fenceOrder)
	t.Run("an advance is all or nothing", s.atomicAdvance)
	t.Run("another scheme is refused", s.scheme)
	t.Run("the caller's error is returned", s.callersError)
	t.Run("a freeze leaves no write behind", s.freezeWaits)
	t.Run("tracking leaves no write unmarked", s.trackingWaits)
	t.Run("a view notices a move", s.view)
	t.Run("writes and deletes are marked", s.marking)
	t.Run("a mark is cleared only at its version", s.markVersions)
	t.Run("marks belong to one epoch", s.markEpochs)
	t.Run("a copy is exact", s.exactCopy)
	t.Run("sums tell rows apart", s.sums)
	t.Run("batches are bounded", s.boundedBatches)
	t.Run("a repeated batch is ignored", s.sequence)
	t.Run("a tombstone deletes", s.tombstones)
	t.Run("an import is fenced", s.fencedImport)
	t.Run("a purge is fenced", s.fencedPurge)

	has := abilitiesOf(cfg.Open(t))
	t.Run("it has what is expected", func(t *testing.T) {
		for _, ability := range cfg.Expect {
			assert.True(t, has[ability], "the store is not a migrate.%s", ability)
		}
	})
	optional := func(ability Ability, name string, test func(*testing.T)) {
		if has[ability] {
			t.Run(name, test)
		}
	}
	optional(Versioned, "an advance is only over what is expected", s.expectedFences)
	optional(Versioned, "a forgotten batch is noticed", s.expectedBatch)
	optional(Versioned, "a purge is paced", s.pacedPurge)
	optional(Stamper, "a stamp holds through a move", s.stamp)
	optional(Patcher, "patches catch up", s.patches)
	optional(Cutter, "a cut switches keyspaces", s.cut)
	optional(Cutter, "a cut needs what it starts from", s.fencedCut)
}

type suite[Tx any, S Adapter[Tx]] struct {
	cfg    Config[S, Tx]
	layout *sharding.Slots
}
