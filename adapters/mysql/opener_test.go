package mysql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
)

func TestOpenerServesMoreNodesThanAServerTakesConnections(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server := testserver.MariaDB(t, "--max-connections=20")
	admin, err := sql.Open("mysql", server.MySQLDSN(""))
	require.NoError(t, err)
	_, err = admin.Exec("CREATE DATABASE shop")
	require.NoError(t, errors.Join(err, admin.Close()))
	dsn := server.MySQLDSN("shop")
	db, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	_, err = db.Exec("CREATE TABLE items (id bigint PRIMARY KEY)")
	require.NoError(t, err)
	require.NoError(t, mysql.Setup(ctx, db, mysql.Table{Name: "items", Key: "id"}))
	require.NoError(t, db.Close())

	open := mysql.Opener(func(sharding.Node) string { return dsn }, mysql.Config{MaxServerConns: 4, SkipDurabilityCheck: true})
	var calls errgroup.Group
	for i := range 40 {
		store, err := open(sharding.Node{ID: fmt.Sprint(i)})
		require.NoError(t, err)
		t.Cleanup(store.Close)
		calls.Go(func() error {
			_, err := store.Features(ctx)
			return err
		})
	}
	require.NoError(t, calls.Wait())
}
