//go:build go1.25

package sqldriver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestAHandleKeepsItsKey(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{})
		db.SetMaxIdleConns(0) // so that each use prepares the statement again
		h := shardsql.For(db, "1")
		dsn, _ := f.where(f.as("0"), h)
		assert.Equal(t, "x/b", dsn)

		statement, err := h.Prepare("")
		require.NoError(t, err)
		require.NoError(t, statement.QueryRow().Scan(&dsn, new(int)))
		assert.Equal(t, "x/b", dsn)

		tx, err := shardsql.For(db, "0").Begin()
		require.NoError(t, err)
		_, err = tx.Stmt(statement).Exec()
		assert.ErrorIs(t, err, shardsql.ErrOtherKey)
		require.NoError(t, tx.Rollback())
	})
}

func TestQueryAllFollowsSlotsThatMoveUnderIt(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{MaxConns: 1})
		rows, err := shardsql.QueryAll(f.as("1"), db, "")
		require.NoError(t, err)
		f.place("x/a", "x/c")
		f.edit("x/b", func(d *database) { d.failures = []error{migrate.ErrFenced} })
		var dsns []string
		for rows.Next() {
			dsns = append(dsns, "")
			require.NoError(t, rows.Scan(&dsns[len(dsns)-1], new(int)))
		}
		require.NoError(t, rows.Err())
		assert.Equal(t, []string{"x/a", "x/c"}, dsns)
	})
}
