package migrate_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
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

// The suite runs in a child process, because it must fail.
func TestConformanceSuiteNoticesALostAbility(t *testing.T) {
	if os.Getenv("LOST_ABILITY") != "" {
		type bare struct{ adapter }
		migratetest.Run(t, migratetest.Config[bare, *migrate.MemoryTx]{
			Open:   func(*testing.T) bare { return bare{migrate.NewMemory()} },
			Expect: []migratetest.Ability{migratetest.Cutter},
		})
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"/it_has")
	child.Env = append(os.Environ(), "LOST_ABILITY=1")
	output, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "the store is not a migrate.Cutter")
}

// heedless has only the required methods, and ignores what it is told to expect.
type heedless struct{ adapter }

func (s heedless) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return s.adapter.Advance(ctx, migrate.Scope{Keyspace: scope.Keyspace, Slots: scope.Slots}, to)
}

func TestAStoreWithNoOptionalInterfaceKeepsTheLastCopy(t *testing.T) {
	c := newCluster(t, 100, "a")
	emptyTarget := before("swap committed", c.store("b").Empty)
	m, err := migrate.NewMover(hookedTopology{c.topo, emptyTarget}, func(n sharding.Node) (heedless, error) { return heedless{c.store(n.ID)}, nil }, migrate.Config{})
	require.NoError(t, err)
	require.ErrorIs(t, m.Run(t.Context(), c.plan("b")), migrate.ErrUnprepared)
	require.Equal(t, c.want, c.store("a").Held())
}
