package migrate_test

import (
	"context"
	"errors"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/migrate/migratetest"
)

func TestMemoryConforms(t *testing.T) {
	conform(t, migrate.NewMemory)
}

func conform[S adapter](t *testing.T, open func() S) {
	migratetest.Run(t, migratetest.Config[S, *migrate.MemoryTx]{
		Open: func(*testing.T) S { return open() },
		Put: func(_ context.Context, tx *migrate.MemoryTx, key, value string) error {
			return tx.Put(key, value)
		},
		Get: func(_ context.Context, tx *migrate.MemoryTx, key string) (string, bool, error) {
			return tx.Get(key)
		},
		Delete: func(_ context.Context, tx *migrate.MemoryTx, key string) error {
			return tx.Delete(key)
		},
		List: listKeys,
	})
}

func listKeys(_ context.Context, tx *migrate.MemoryTx, _ []int) (keys []string, _ error) {
	for key := range tx.All() {
		keys = append(keys, key)
	}
	return keys, nil
}

func TestMemoryTransaction(t *testing.T) {
	c := newCluster(t, 0, "a")
	c.put("{u}kept", "1")
	c.put("{u}deleted", "2")
	failure := errors.New("changed my mind")

	err := c.client.Do(t.Context(), "{u}", func(tx *migrate.MemoryTx) error {
		require.NoError(t, tx.Put("{u}added", "3"))
		require.NoError(t, tx.Delete("{u}deleted"))
		require.ErrorIs(t, tx.Put("{v}", "4"), migrate.ErrWrongSlot)
		require.Equal(t, map[string]string{"{u}kept": "1", "{u}added": "3"}, maps.Collect(tx.All()))
		_, ok, err := tx.Get("{u}deleted")
		require.NoError(t, err)
		require.False(t, ok)
		return failure
	})
	require.ErrorIs(t, err, failure)
	c.requireIntact()

	_, err = migrate.Scatter(t.Context(), c.client, func(_ context.Context, tx *migrate.MemoryTx, _ []int) (int, error) {
		return 0, tx.Put("k", "v")
	})
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
