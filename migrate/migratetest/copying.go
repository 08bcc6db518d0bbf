package migratetest

import (
	"encoding/hex"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (s suite[Tx, S]) exactCopy(t *testing.T) {
	rows := map[string]string{
		keyA:                  "plain",
		keyB:                  "",
		`{a}'; DROP "t" -- \`: "tab\tnewline\n\\N\\.\r",
		"{b} *?[é]\n%_,世界":    `'"$1`,
	}
	from, to := s.source(t, keyOther), s.target(t)
	for key, value := range rows {
		from.put(key, value)
	}
	from.advance(2, migrate.Tracking)
	keys := slices.Sorted(maps.Keys(rows))
	require.Equal(t, keys, from.keys())

	to.load(2, 0, from.export(from.moving))
	require.Equal(t, keys, to.keys())
	require.Equal(t, from.total(from.moving), to.total(to.moving))
	require.Equal(t, from.total(from.moving), to.total(to.only(keys...)))
	require.Zero(t, to.total(s.slotsOf(keyOther)), "a row of another slot was copied")

	to.advance(2, migrate.Serving)
	for key, value := range rows {
		require.Equal(t, value, to.get(key))
	}
}

func (s suite[Tx, S]) sums(t *testing.T) {
	p := s.source(t, keyA, keyA2)
	a, a2 := p.total(p.only(keyA)), p.total(p.only(keyA2))
	require.Positive(t, a.Rows)
	require.NotEqual(t, a.Sum, a2.Sum, "the key is not in the sum")
	require.Equal(t, migrate.Batch{Rows: a.Rows + a2.Rows, Sum: a.Sum + a2.Sum}, p.total(p.moving))
	require.Zero(t, p.total(p.only(keyB)))

	p.put(keyA, "new")
	require.NotEqual(t, a.Sum, p.total(p.only(keyA)).Sum, "the value is not in the sum")
}

func (s suite[Tx, S]) boundedBatches(t *testing.T) {
	from, to := s.source(t), s.target(t)
	noise := make([]byte, 16<<10) // does not compress
	random := rand.NewChaCha8([32]byte{})
	var keys []string
	for i := range 200 {
		_, _ = random.Read(noise) // never fails
		keys = append(keys, fmt.Sprint("{a}", i))
		from.put(keys[i], hex.EncodeToString(noise))
	}

	for _, scope := range []migrate.Scope{from.only(keys...), from.moving} {
		for _, err := range from.store.Export(t.Context(), scope) {
			require.NoError(t, err)
			break // stopping early must leave the store usable
		}
		for _, batch := range from.export(scope) {
			require.LessOrEqual(t, len(batch.Data), 2<<20)
		}
	}
	to.load(2, 0, from.export(from.moving))
	require.Len(t, to.keys(), len(keys))
	require.Equal(t, from.total(from.moving), to.total(to.moving))
}

func (s suite[Tx, S]) sequence(t *testing.T) {
	from, to := s.source(t, keyA), s.target(t)
	old := from.export(from.moving)
	last := to.load(2, 0, old)
	to.load(2, 0, old) // the reply was lost
	require.Equal(t, from.total(from.moving), to.total(to.moving))

	from.put(keyA, "new")
	to.load(2, last, from.replacement(keyA))
	to.advance(2, migrate.Importing) // must not forget the sequence
	to.load(2, 0, old)               // the request came late
	require.Equal(t, from.total(from.moving), to.total(to.moving))

	to.advance(2, migrate.Gone)
	require.NoError(t, to.store.Purge(t.Context(), to.moving, 2))
	to.advance(3, migrate.Importing)
	to.load(3, 0, from.export(from.moving))
	require.Equal(t, from.total(from.moving), to.total(to.moving), "a new epoch numbers its batches from 1")
}

func (s suite[Tx, S]) tombstones(t *testing.T) {
	from, to := s.source(t, keyA, keyA2), s.target(t)
	last := to.load(2, 0, from.export(from.moving))
	require.NoError(t, from.tryDelete(keyA))
	last = to.load(2, last, from.replacement(keyA))
	to.load(2, last, from.replacement(keyB)) // which neither store ever had
	require.Equal(t, []string{keyA2}, to.keys())
}

func (s suite[Tx, S]) fencedImport(t *testing.T) {
	batch, to := s.source(t, keyA).replacement(keyA)[0], s.open(t)
	require.ErrorIs(t, to.store.Import(t.Context(), to.moving, 2, 1, batch), migrate.ErrFenced, "unfenced")
	for _, f := range []migrate.Fence{fence(1, migrate.Importing), fence(2, migrate.Serving), fence(3, migrate.Importing)} {
		to.advance(f.Epoch, f.State)
		require.ErrorIs(t, to.store.Import(t.Context(), to.moving, 2, 1, batch), migrate.ErrFenced, "%v", f)
	}
	require.Empty(t, to.keys())
}

func (s suite[Tx, S]) fencedPurge(t *testing.T) {
	p := s.source(t, keyA, keyB, keyOther)
	for _, f := range []migrate.Fence{fence(2, migrate.Frozen), fence(2, migrate.Serving), fence(3, migrate.Gone)} {
		p.advance(f.Epoch, f.State)
		require.ErrorIs(t, p.store.Purge(t.Context(), p.moving, 2), migrate.ErrFenced, "%v", f)
	}
	require.Equal(t, []string{keyA, keyB}, p.keys())

	for range 2 {
		require.NoError(t, p.store.Purge(t.Context(), p.moving, 3))
	}
	require.Empty(t, p.keys())
	require.Equal(t, "old", p.get(keyOther))
	require.Equal(t, fence(3, migrate.Gone), p.fenceOf(keyA), "the fence must outlive the rows")
}
