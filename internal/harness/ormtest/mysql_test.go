package ormtest

import (
	"context"
	"database/sql"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/ormtest/mynotes"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/topology"
)

func TestMariaDB(t *testing.T) { mysqlEngine(testserver.MariaDB, "").test(t) }

func TestMySQL(t *testing.T) {
	mysqlEngine(testserver.MySQL, "?interpolateParams=true&multiStatements=true").test(t)
}

func TestGORMsBatchesKeepTheirIDs(t *testing.T) {
	t.Run("MariaDB", func(t *testing.T) { batchCreate(t, testserver.MariaDB(t, volatile...), "") })
	t.Run("MySQL", func(t *testing.T) {
		batchCreate(t, testserver.MySQL(t, volatile...), "?interpolateParams=true&multiStatements=true")
	})
}

var volatile = []string{"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-flush-method=nosync"}

func mysqlEngine(start func(testing.TB, ...string) *testserver.Server, parameters string) engine {
	connect := func(t *testing.T, dsn string) *sql.DB {
		db, err := sql.Open("mysql", dsn)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		return db
	}
	return engine{
		start: func(t *testing.T, databases ...string) (dsns []string) {
			server := start(t, volatile...)
			schema, err := os.ReadFile("sqlc/mysql/schema.sql")
			require.NoError(t, err)
			for _, name := range databases {
				execute(t, "mysql", server.MySQLDSN("")+"?multiStatements=true", `CREATE DATABASE `+name+`; USE `+name+`;`+string(schema))
				dsns = append(dsns, server.MySQLDSN(name)+parameters)
			}
			return dsns
		},
		driver: "mysql",
		setup: func(t *testing.T, dsn string) {
			require.NoError(t, mysql.Setup(t.Context(), connect(t, dsn), mysql.Table{Name: "orgs", Key: "id"}, mysql.Table{Name: "notes", Key: "org_id"}))
		},
		openStore: func(t *testing.T, dsn string) (store, error) {
			return mysql.NewStore(t.Context(), connect(t, dsn), mysql.Config{SkipDurabilityCheck: true})
		},
		openTopology: mysql.OpenTopology,
		openDB: func(ctx context.Context, topo topology.Store, cfg dbConfig) (*sql.DB, error) {
			return mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: cfg.DSN, OnCall: cfg.OnCall})
		},
		apps: []func(*sql.DB) (app, error){
			withMySQLSqlc,
			withSqlx("mysql"),
			withGORM(func(db *sql.DB) gorm.Dialector { return gormmysql.New(gormmysql.Config{Conn: db}) }),
		},
	}
}

type mysqlSqlc struct {
	*mynotes.Queries
	db *sql.DB
}

func withMySQLSqlc(db *sql.DB) (app, error) {
	queries, err := mynotes.Prepare(context.Background(), db)
	return mysqlSqlc{queries, db}, err
}

func (a mysqlSqlc) createOrg(ctx context.Context, org int64) error { return a.CreateOrg(ctx, org) }

func (a mysqlSqlc) addNote(ctx context.Context, org int64, body string) (id int64, err error) {
	tx, err := a.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	if id, err = a.WithTx(tx).CountNote(ctx, org); err == nil {
		err = a.WithTx(tx).AddNote(ctx, mynotes.AddNoteParams{OrgID: org, ID: id, Body: body})
	}
	if err != nil {
		return 0, err
	}
	return id, tx.Commit()
}

func (a mysqlSqlc) editNote(ctx context.Context, n note) (int64, error) {
	return a.EditNote(ctx, mynotes.EditNoteParams{OrgID: n.OrgID, ID: n.ID, Body: n.Body})
}

func (a mysqlSqlc) listNotes(ctx context.Context, org int64) ([]note, error) {
	rows, err := a.ListNotes(ctx, org)
	var notes []note
	for _, row := range rows {
		notes = append(notes, note(row))
	}
	return notes, err
}
