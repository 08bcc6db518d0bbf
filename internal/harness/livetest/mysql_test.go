package livetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
)

// A mysqlFlavour starts MariaDB or MySQL.
type mysqlFlavour func(testing.TB, ...string) *testserver.Server

var (
	mysqlFlavours = map[string]mysqlFlavour{"MariaDB": testserver.MariaDB, "MySQL": testserver.MySQL}
	mysqlVolatile = []string{"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-flush-method=nosync", "--max-connections=1000"}
)

func TestMariaDBReshard(t *testing.T) { mysqlKind(testserver.MariaDB).testReshard(t) }

func TestMySQLReshard(t *testing.T) { mysqlKind(testserver.MySQL).testReshard(t) }

const (
	mysqlItems  = `CREATE TABLE items (k varchar(100) COLLATE utf8mb4_bin PRIMARY KEY, v text NOT NULL)`
	mysqlUpsert = `INSERT INTO items VALUES (?, ?) ON DUPLICATE KEY UPDATE v = VALUES(v)`
)

// mysqlKind makes its stores databases of one server.
func mysqlKind(start mysqlFlavour) kind[*mysql.Tx, *mysql.Store] {
	var server *testserver.Server
	databases := 0
	return kind[*mysql.Tx, *mysql.Store]{
		start: func(tb testing.TB) string {
			if databases++; server == nil {
				server = start(tb, mysqlVolatile...)
			}
			dsn := mysqlDatabase(tb, server, fmt.Sprint("db", databases), mysqlItems)
			require.NoError(tb, mysql.Setup(tb.Context(), plainMySQL(tb, dsn), mysql.Table{Name: "items", Key: "k"}))
			return dsn
		},
		open: func(ctx context.Context, dsn string) (*mysql.Store, error) {
			db := sure(sql.Open("mysql", dsn))
			db.SetMaxIdleConns(8)
			return mysql.NewStore(ctx, db, mysql.Config{SkipDurabilityCheck: true, Lazy: true})
		},
		close:   (*mysql.Store).Close,
		options: []sharding.Option{sharding.WithSlotCount(240)}, // one move for each pair of nodes
		put: func(ctx context.Context, tx *mysql.Tx, key, value string) error {
			_, err := tx.ExecContext(ctx, mysqlUpsert, key, value)
			return err
		},
		get: func(ctx context.Context, tx *mysql.Tx, key string) (value string, ok bool, err error) {
			if err = tx.QueryRowContext(ctx, `SELECT v FROM items WHERE k = ?`, key).Scan(&value); errors.Is(err, sql.ErrNoRows) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		remove: func(ctx context.Context, tx *mysql.Tx, key string) error {
			_, err := tx.ExecContext(ctx, `DELETE FROM items WHERE k = ?`, key)
			return err
		},
		list: func(ctx context.Context, tx *mysql.Tx, _ []int) (keys []string, err error) {
			rows, err := tx.QueryContext(ctx, `SELECT k FROM items`)
			for err == nil && rows.Next() {
				keys = append(keys, "")
				err = rows.Scan(&keys[len(keys)-1])
			}
			if err != nil {
				return nil, err
			}
			return keys, rows.Err()
		},
	}
}

// mysqlDatabase returns the data source name of a new database.
func mysqlDatabase(tb testing.TB, server *testserver.Server, name, ddl string) string {
	db := sure(sql.Open("mysql", server.MySQLDSN("")+"?multiStatements=true"))
	_, err := db.Exec(`CREATE DATABASE ` + name + `; USE ` + name + `; ` + ddl)
	require.NoError(tb, errors.Join(err, db.Close()))
	return server.MySQLDSN(name) + "?interpolateParams=true&multiStatements=true"
}

// plainMySQL keeps no connection for long, since a server may have hundreds of nodes.
func plainMySQL(tb testing.TB, dsn string) *sql.DB {
	db := sure(sql.Open("mysql", dsn))
	db.SetConnMaxIdleTime(time.Second)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	return db
}
