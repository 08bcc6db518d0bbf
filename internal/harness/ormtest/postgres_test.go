package ormtest

import (
	"context"
	"database/sql"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/ormtest/pgnotes"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/topology"
)

func TestPostgres(t *testing.T) {
	engine{
		start: func(t *testing.T, databases ...string) (dsns []string) {
			server := testserver.Postgres(t, "fsync=off")
			schema, err := os.ReadFile("sqlc/postgres/schema.sql")
			require.NoError(t, err)
			for _, name := range databases {
				execute(t, "pgx", server.PostgresURL("postgres"), `CREATE DATABASE `+name)
				execute(t, "pgx", server.PostgresURL(name), string(schema))
				dsns = append(dsns, server.PostgresURL(name))
			}
			return dsns
		},
		driver: "pgx",
		setup: func(t *testing.T, dsn string) {
			tables := []postgres.Table{{Name: "orgs", Key: "id"}, {Name: "notes", Key: "org_id"}}
			require.NoError(t, postgres.Setup(t.Context(), pgPool(t, dsn), tables...))
		},
		openStore: func(t *testing.T, dsn string) (store, error) {
			return postgres.NewStore(t.Context(), pgPool(t, dsn), postgres.Config{SkipDurabilityCheck: true})
		},
		openTopology: postgres.OpenTopology,
		openDB: func(ctx context.Context, topo topology.Store, cfg dbConfig) (*sql.DB, error) {
			return postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: cfg.DSN, OnCall: cfg.OnCall})
		},
		apps: []func(*sql.DB) (app, error){
			withPostgresSqlc,
			withSqlx("pgx"),
			withGORM(func(db *sql.DB) gorm.Dialector { return gormpostgres.New(gormpostgres.Config{Conn: db}) }),
		},
	}.test(t)
}

func pgPool(t *testing.T, dsn string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), dsn)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

type postgresSqlc struct {
	db      *sql.DB
	queries *pgnotes.Queries
}

func withPostgresSqlc(db *sql.DB) (app, error) {
	queries, err := pgnotes.Prepare(context.Background(), db)
	return postgresSqlc{db, queries}, err
}

func (a postgresSqlc) createOrg(ctx context.Context, org int64) error {
	return a.queries.CreateOrg(ctx, org)
}

func (a postgresSqlc) addNote(ctx context.Context, org int64, body string) (int64, error) {
	tx, err := a.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	counted, err := a.queries.WithTx(tx).CountNote(ctx, org)
	if err != nil {
		return 0, err
	}
	if err := a.queries.WithTx(tx).AddNote(ctx, pgnotes.AddNoteParams{OrgID: org, ID: counted.Notes, Body: body}); err != nil {
		return 0, err
	}
	return counted.Notes, tx.Commit()
}

func (a postgresSqlc) editNote(ctx context.Context, n note) (int64, error) {
	return a.queries.EditNote(ctx, pgnotes.EditNoteParams(n))
}

func (a postgresSqlc) listNotes(ctx context.Context, org int64) (notes []note, err error) {
	rows, err := a.queries.ListNotes(ctx, org)
	for _, row := range rows {
		notes = append(notes, note(row))
	}
	return notes, err
}
