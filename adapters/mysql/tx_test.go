package mysql_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
)

func TestAStatementBesideAnOpenResultFailsTheCall(t *testing.T) {
	onBoth(t, func(h host) {
		c, ctx := h.cluster(notes, notesByOrg), h.Context()
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'old'), (1, 2, 'old')`)
		const read, write = `SELECT id FROM notes`, `UPDATE notes SET body = 'new'`
		for _, open := range []func(*mysql.Tx){
			func(tx *mysql.Tx) { must(tx.QueryContext(ctx, read)).Next() },
			func(tx *mysql.Tx) { tx.QueryRowContext(ctx, read) },
		} {
			for _, send := range []func(*mysql.Tx){
				func(tx *mysql.Tx) { _, _ = tx.ExecContext(ctx, write) },
				func(tx *mysql.Tx) { _, _ = tx.QueryContext(ctx, write) },
				func(tx *mysql.Tx) { tx.QueryRowContext(ctx, write) },
				func(tx *mysql.Tx) { _, _ = tx.PrepareContext(ctx, write) },
			} {
				require.ErrorContains(h, c.client.Do(ctx, "1", func(tx *mysql.Tx) error {
					open(tx)
					send(tx)
					return nil
				}), "an earlier result was open")
			}
		}
		require.Equal(h, "old", c.a.value(`SELECT DISTINCT body FROM notes`))

		require.NoError(h, c.client.Do(ctx, "1", func(tx *mysql.Tx) error {
			require.NoError(h, tx.QueryRowContext(ctx, read).Scan(new(int)))
			require.ErrorIs(h, tx.QueryRowContext(ctx, read+` WHERE false`).Scan(new(int)), sql.ErrNoRows)
			require.ErrorContains(h, tx.QueryRowContext(ctx, read).Scan(), "expected 1")
			require.NoError(h, must(tx.QueryContext(ctx, read)).Close())
			for rows := must(tx.QueryContext(ctx, read)); rows.Next(); {
				require.NoError(h, rows.Scan(new(int)))
			}
			_, err := tx.ExecContext(ctx, write)
			return err
		}))
	})
}

func TestOpenDBRefusesAConnectionWithoutAutocommit(t *testing.T) {
	onBoth(t, func(h host) {
		db := h.cluster(notes, notesByOrg).open("?autocommit=0", mysql.DBConfig{})
		require.ErrorIs(h, db.QueryRowContext(h.as(1), `SELECT count(*) FROM notes`).Scan(new(int)), mysql.ErrSettings)
	})
}
