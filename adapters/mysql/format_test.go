package mysql_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

func TestFormat2Opens(t *testing.T) {
	onBoth(t, func(h host) {
		old := h.create(string(must(os.ReadFile("testdata/format2.sql"))))
		target := h.create(`CREATE TABLE notes (org bigint, id int, body varchar(100) COLLATE utf8mb4_bin, PRIMARY KEY (org, id))`).setup(notesByOrg)
		layout, ctx := layoutOf("a"), h.Context()
		scope := migrate.Scope{Keyspace: layout}
		for slot, fence := range must(old.store.Fences(ctx, layout)) {
			require.Equal(h, migrate.Fence{Epoch: 2, State: migrate.Tracking}, fence)
			scope.Slots = append(scope.Slots, slot)
		}
		assert.Empty(h, details(must(old.store.Inspect(ctx, migrate.Inspection{Keyspace: layout, Owned: scope.Slots, Thorough: true})).Problems))
		require.NoError(h, old.store.Do(ctx, migrate.Call{Keyspace: layout, Slot: layout.Slot("3"), Key: "3"}, func(tx *mysql.Tx) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO notes VALUES (3, 1, 'new')`)
			return err
		}))

		// The saved mark and the new one each bring a row.
		require.NoError(h, old.store.Advance(ctx, scope, migrate.Fence{Epoch: 2, State: migrate.Frozen}))
		require.NoError(h, target.store.Advance(ctx, scope, migrate.Fence{Epoch: 2, State: migrate.Importing}))
		for patch, err := range old.store.Patches(ctx, scope, 2) {
			require.NoError(h, err)
			require.NoError(h, target.store.Import(ctx, scope, 2, 1, patch.Batch))
		}
		assert.Equal(h, []string{"2 1 é", "3 1 new"}, target.rows(`SELECT * FROM notes`))
	})
}
