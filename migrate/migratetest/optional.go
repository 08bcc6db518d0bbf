package migratetest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (p probe[Tx, S]) expecting(batch uint64, fences ...migrate.Fence) migrate.Scope {
	scope := p.moving
	scope.Expect = migrate.Expectation{Fences: fences, Batch: batch}
	return scope
}

func (s suite[Tx, S]) expectedFences(t *testing.T) {
	tracking := fence(5, migrate.Tracking)
	empty := s.open(t)
	require.ErrorIs(t, empty.store.Advance(t.Context(), empty.expecting(0, fence(1, migrate.Serving)), tracking), migrate.ErrFenced)
	require.Zero(t, empty.fenceOf(keyA))
	require.NoError(t, empty.store.Advance(t.Context(), empty.expecting(0, migrate.Fence{}), fence(5, migrate.Importing)))

	p := s.source(t, keyA)
	require.NoError(t, p.store.Advance(t.Context(), s.slotsOf(keyB), fence(3, migrate.Serving)))
	require.ErrorIs(t, p.store.Advance(t.Context(), p.expecting(0, fence(3, migrate.Serving)), tracking), migrate.ErrFenced)
	require.Equal(t, fence(3, migrate.Serving), p.fenceOf(keyB), "all slots or none")
	for range 2 {
		require.NoError(t, p.store.Advance(t.Context(), p.expecting(0, fence(1, migrate.Serving), fence(3, migrate.Serving)), tracking))
	}
	require.ErrorIs(t, p.store.Advance(t.Context(), p.expecting(0, tracking), fence(4, migrate.Serving)), migrate.ErrFenced, "no going back")
}

func (s suite[Tx, S]) expectedBatch(t *testing.T) {
	source, p := s.source(t, keyA, keyB), s.target(t)
	last := p.load(2, 0, source.replacement(keyA))
	batch := source.replacement(keyB)[0]
	require.ErrorIs(t, p.store.Import(t.Context(), p.expecting(last+1), 2, last+2, batch), migrate.ErrFenced)
	require.Equal(t, []string{keyA}, p.keys())
	require.NoError(t, p.store.Import(t.Context(), p.expecting(last), 2, last+2, batch))

	importing, sealed := fence(2, migrate.Importing), fence(2, migrate.Frozen)
	require.ErrorIs(t, p.store.Advance(t.Context(), p.expecting(last+3, importing), sealed), migrate.ErrFenced)
	for range 2 {
		require.NoError(t, p.store.Advance(t.Context(), p.expecting(last+2, importing), sealed))
	}
	p.advance(2, migrate.Serving)
	require.Equal(t, "old", p.get(keyB))
}

func (s suite[Tx, S]) pacedPurge(t *testing.T) {
	p := s.source(t, keyA, keyB, keyOther)
	p.advance(2, migrate.Gone)
	errEnough := errors.New("enough")
	var deleted int
	scope := p.moving
	scope.Pace = func(_ context.Context, rows int) error {
		deleted += rows
		return errEnough
	}
	require.ErrorIs(t, p.store.Purge(t.Context(), scope, 2), errEnough)
	scope.Pace = func(_ context.Context, rows int) error {
		deleted += rows
		return nil
	}
	require.NoError(t, p.store.Purge(t.Context(), scope, 2))
	require.Equal(t, 2, deleted)
	require.Empty(t, p.keys())
}

func (s suite[Tx, S]) stamp(t *testing.T) {
	source, target := s.source(t, keyA), s.open(t)
	stamps := func() (stamps []migrate.Stamp) {
		for _, p := range []probe[Tx, S]{source, target} {
			stamp, err := migrate.Store(p.store).(migrate.Stamper).Stamp(t.Context(), true)
			require.NoError(t, err)
			stamps = append(stamps, stamp)
		}
		return stamps
	}
	before := stamps()
	target.advance(2, migrate.Importing)
	source.advance(2, migrate.Tracking)
	source.put(keyB, "new")
	target.load(2, 0, source.export(source.moving))
	source.advance(2, migrate.Frozen)
	target.advance(2, migrate.Frozen)
	target.advance(2, migrate.Serving)
	require.Equal(t, before, stamps())
}

func (s suite[Tx, S]) patches(t *testing.T) {
	source, target := s.source(t, keyA, keyA2), s.open(t)
	require.Implements(t, (*migrate.Versioned)(nil), source.store, "no move would use its patches")
	features, err := migrate.Store(source.store).(migrate.Versioned).Features(t.Context())
	require.NoError(t, err)
	require.True(t, features.Patches, "the store is a Patcher, but its Features deny it")
	target.advance(2, migrate.Importing)
	source.advance(2, migrate.Tracking)
	last := target.load(2, 0, source.export(source.moving))
	patcher := migrate.Store(source.store).(migrate.Patcher)
	round := func() (receipts [][]byte, found bool) {
		for patch, err := range patcher.Patches(t.Context(), source.moving, 2) {
			require.NoError(t, err)
			if last, found = target.load(2, last, []migrate.Batch{patch.Batch}), true; len(patch.Receipt) > 0 {
				receipts = append(receipts, patch.Receipt)
			}
		}
		return receipts, found
	}

	require.NoError(t, source.tryDelete(keyA2))
	source.put(keyA, "first")
	round() // and abandoned
	source.put(keyB, "added")
	for i, found := 0, true; found; i++ {
		require.Less(t, i, 10, "the rounds do not end")
		var receipts [][]byte
		if receipts, found = round(); i == 0 {
			source.put(keyA, "after the round")
		}
		for _, receipt := range receipts {
			require.NoError(t, patcher.Acknowledge(t.Context(), source.moving, 2, receipt))
		}
	}
	require.Equal(t, source.total(source.moving), target.total(target.moving))
	require.Equal(t, []string{keyA, keyB}, target.keys())

	source.advance(2, migrate.Serving)
	var refusal error
	for _, refusal = range patcher.Patches(t.Context(), source.moving, 2) {
		break
	}
	require.ErrorIs(t, refusal, migrate.ErrFenced)
}

// pinned is a keyspace in which the keys of one tag have a slot of their own.
type pinned struct {
	migrate.Keyspace
	epoch uint64
}

func (k pinned) Scheme() string { return fmt.Sprint(k.Keyspace.Scheme(), "#", k.epoch) }
func (k pinned) Len() int       { return k.Keyspace.Len() + 1 }

func (k pinned) Slot(key string) int {
	if key == keyA || key == keyA2 {
		return k.Keyspace.Len()
	}
	return k.Keyspace.Slot(key)
}

func (s suite[Tx, S]) pin() migrate.Cut {
	old := s.slotsOf(keyA, keyB, keyOther).Slots
	return migrate.Cut{
		Epoch: 4, From: s.layout, To: pinned{s.layout, 4},
		Old: old, New: append(old[:3:3], s.layout.Len()), Split: s.slotsOf(keyA).Slots,
		Pace: func(context.Context, int) error { return nil },
	}
}

func (s suite[Tx, S]) cut(t *testing.T) {
	p, cut := s.source(t, keyA, keyB), s.pin()
	for range 2 {
		require.NoError(t, migrate.Store(p.store).(migrate.Cutter).Recut(t.Context(), cut))
	}
	require.ErrorIs(t, p.tryPut(keyB, "stale"), migrate.ErrFenced)
	_, err := p.tryList()
	require.ErrorIs(t, err, migrate.ErrFenced)
	_, err = p.store.Fences(t.Context(), cut.From)
	require.ErrorIs(t, err, migrate.ErrFenced)
	require.ErrorIs(t, p.store.Advance(t.Context(), p.moving, fence(3, migrate.Tracking)), migrate.ErrFenced)

	own := cut.To.Slot(keyA)
	fences, err := p.store.Fences(t.Context(), cut.To)
	require.NoError(t, err)
	require.Equal(t, fence(4, migrate.Serving), fences[own])
	require.Equal(t, fence(1, migrate.Serving), fences[cut.Split[0]])
	require.NoError(t, p.store.Do(t.Context(), migrate.Call{Keyspace: cut.To, Slot: own, Key: keyA2}, func(tx Tx) error {
		return s.cfg.Put(t.Context(), tx, keyA2, "new")
	}))
	p.moving = migrate.Scope{Keyspace: cut.To, Slots: []int{own}}
	require.Equal(t, []string{keyA, keyA2}, p.keys())
	p.moving.Slots = cut.Old
	require.Equal(t, []string{keyB}, p.keys())
}

func (s suite[Tx, S]) fencedCut(t *testing.T) {
	cut := s.pin()
	recut := func(p probe[Tx, S], cut migrate.Cut) error {
		return migrate.Store(p.store).(migrate.Cutter).Recut(t.Context(), cut)
	}
	require.ErrorIs(t, recut(s.open(t), cut), migrate.ErrFenced, "an emptied store")

	p := s.source(t)
	p.advance(2, migrate.Gone)
	require.ErrorIs(t, recut(p, cut), migrate.ErrFenced, "a store that does not serve its slots")

	later := pinned{s.layout, 9}
	require.NoError(t, recut(p, migrate.Cut{Epoch: 9, From: later, To: later, Pace: cut.Pace}), "a node that owns nothing")
	cut.Old, cut.New, cut.Split = nil, nil, nil
	require.ErrorIs(t, recut(p, cut), migrate.ErrFenced, "a late cut")
	_, err := p.store.Fences(t.Context(), later)
	require.NoError(t, err)
}
