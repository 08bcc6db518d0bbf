package mysql_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/ownertest"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/ownershiptest"
)

func openOwnership(t testing.TB, dsn, group string) ownership.Store {
	store, err := mysql.OpenOwnership(dsn, group)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func (h host) ownershipDSN() string {
	_, err := h.connect(h.server.MySQLDSN("")).Exec("CREATE DATABASE ownership")
	require.NoError(h, err)
	h.Cleanup(func() {
		_, err := h.connect(h.server.MySQLDSN("")).Exec("DROP DATABASE ownership")
		assert.NoError(h, err)
	})
	return h.server.MySQLDSN("ownership")
}

func TestOwnership(t *testing.T) {
	onBoth(t, func(h host) {
		dsn := h.ownershipDSN()
		db := h.connect(dsn)
		ownertest.FirstUse(h.T, openOwnership, dsn, db, "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE()")
		ownershiptest.Run(h.T, func(t *testing.T, group string) ownership.Store {
			return openOwnership(t, dsn+"?autocommit=0&clientFoundRows=true", group)
		})
		ownertest.Tokens(h.T, db, "sharding_tokens", func(ctx context.Context) error { return mysql.SetupTokens(ctx, db.ExecContext) }, mysql.CheckToken)
	})
}

func TestOpenOwnershipRefusesBadConfig(t *testing.T) {
	for _, args := range [][2]string{{"no slash", "jobs"}, {"/db", ""}} {
		_, err := mysql.OpenOwnership(args[0], args[1])
		assert.ErrorIs(t, err, ownership.ErrInvalid)
	}
}

func BenchmarkOwnership(b *testing.B) {
	for _, f := range flavours {
		b.Run(f.name, func(b *testing.B) {
			server := f.start(b)
			db := must(sql.Open("mysql", server.MySQLDSN("")))
			must(db.Exec("CREATE DATABASE ownership"))
			require.NoError(b, db.Close())
			ownertest.Benchmark(b, openOwnership, server.MySQLDSN("ownership"))
		})
	}
}
