package migratetest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (s suite[Tx, S]) marking(t *testing.T) {
	p := s.source(t, keyA, keyB)
	p.advance(2, migrate.Tracking)
	require.Empty(t, p.marks(2))

	p.put(keyA, "new")
	p.put(keyA, "newer")
	p.put(keyA2, "new")
	p.put(keyOther, "new")
	require.NoError(t, p.tryDelete(keyB))
	for _, state := range []migrate.State{migrate.Tracking, migrate.Frozen, migrate.Frozen} {
		p.advance(2, state)
		require.ElementsMatch(t, []string{keyA, keyA2, keyB}, keysOf(p.marks(2)), "after an advance to %v", state)
	}

	marks, err := p.store.Marks(t.Context(), p.moving, 2, 2)
	require.NoError(t, err)
	require.Len(t, marks, 2, "limit")
	marks, err = p.store.Marks(t.Context(), p.only(keyB, "{a}unmarked"), 2, 100)
	require.NoError(t, err)
	require.Equal(t, []string{keyB}, keysOf(marks), "narrowed to keys")

	require.NoError(t, p.store.Unmark(t.Context(), p.moving, 2, marks))
	require.ElementsMatch(t, []string{keyA, keyA2}, keysOf(p.marks(2)))
}

func (s suite[Tx, S]) markVersions(t *testing.T) {
	p := s.source(t)
	p.advance(2, migrate.Tracking)
	p.put(keyA, "first")
	first := p.marks(2)
	p.put(keyA, "second")
	require.NoError(t, p.store.Unmark(t.Context(), p.moving, 2, first))
	second := p.marks(2)
	require.Len(t, second, 1, "a newer mark was cleared")
	require.NoError(t, p.store.Unmark(t.Context(), p.moving, 2, second))
	require.Empty(t, p.marks(2))

	p.put(keyA, "third")
	require.NoError(t, p.store.Unmark(t.Context(), p.moving, 2, first))
	require.NoError(t, p.store.Unmark(t.Context(), p.moving, 2, second))
	require.Len(t, p.marks(2), 1, "a version was reused")
}

func (s suite[Tx, S]) markEpochs(t *testing.T) {
	p := s.source(t)
	p.advance(2, migrate.Tracking)
	p.put(keyA, "new")
	old := p.marks(2)

	for _, f := range []migrate.Fence{fence(2, migrate.Serving), fence(3, migrate.Tracking)} {
		p.advance(f.Epoch, f.State)
		_, err := p.store.Marks(t.Context(), p.moving, 2, 100)
		require.ErrorIs(t, err, migrate.ErrFenced)
		require.ErrorIs(t, p.store.Unmark(t.Context(), p.moving, 2, old), migrate.ErrFenced)
	}
	require.Empty(t, p.marks(3))
}
