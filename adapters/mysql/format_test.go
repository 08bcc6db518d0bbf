package mysql_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

func TestFormat2IsUpgraded(t *testing.T) {
	onBoth(t, func(h host) {
		old := h.create(string(must(os.ReadFile("testdata/format2.sql"))))
		target := h.create(`CREATE TABLE notes (org bigint, id int, body varchar(100) COLLATE utf8mb4_bin, PRIMARY KEY (org, id))`).setup(notesByOrg)
		layout, ctx := layoutOf("a"), h.Context()
		_, err := old.store.Fences(ctx, layout)
		require.ErrorIs(h, err, migrate.ErrNeedsUpgrade)
		require.ErrorIs(h, mysql.Setup(ctx, old.db, notesByOrg), migrate.ErrNeedsUpgrade)
		for range 2 {
			require.NoError(h, old.store.Upgrade(ctx))
		}
		scope := migrate.Scope{Keyspace: layout}
		for slot, fence := range must(old.store.Fences(ctx, layout)) {
			require.Equal(h, migrate.Tracking.At(2), fence)
			scope.Slots = append(scope.Slots, slot)
		}
		require.NoError(h, old.store.Do(ctx, migrate.Call{Keyspace: layout, Slot: layout.Slot("3"), Key: "3"}, func(tx *mysql.Tx) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO notes VALUES (3, 1, 'new')`)
			return err
		}))
		assert.Len(h, must(old.store.Marks(ctx, scope, 2, 10)), 2, "the saved mark and the new one")
		assert.Equal(h, fmt.Sprint(layout.Slot("3")), old.value(`SELECT sharding_slot FROM notes WHERE org = 3`), "which old instances read by")

		require.ErrorIs(h, old.store.Adopt(ctx, layout), migrate.ErrBusy)
		require.NoError(h, old.store.Advance(ctx, scope, migrate.Serving.At(2)))
		require.ErrorContains(h, old.store.Advance(ctx, scope, migrate.Tracking.At(3)), "deploy")
		require.NoError(h, old.store.Adopt(ctx, layout))
		assert.Empty(h, details(must(old.store.Inspect(ctx, migrate.Inspection{Keyspace: layout, Owned: scope.Slots, Thorough: true})).Problems))
		assert.Equal(h, []string{"1 1 é", "2 1 é", "3 1 new"}, old.rows(`SELECT * FROM notes`))

		// Nothing tells it from a database that was born in this format.
		require.NoError(h, target.store.Adopt(ctx, layout))
		named := func(d *database) string {
			return regexp.MustCompile(d.name+`|_[0-9a-f]{16}`).ReplaceAllString(strings.Join(d.objects(), "\n"), "")
		}
		assert.Equal(h, named(target), named(old))
	})
}
