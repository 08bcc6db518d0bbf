// Package admin is PostgreSQL's steps in the workflows of package sqladmin.
package admin

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/inspect"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// An Engine implements [sqladmin.Engine].
type Engine struct {
	// DBOf returns the database behind a store, or nil if that is of another kind.
	DBOf func(migrate.Store) *pgdb.DB
}

// Open implements [sqladmin.Engine].
func (e Engine) Open(dsn string) (sqladmin.Database, error) {
	config, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	return e.Database(&pgdb.DB{Pool: pool, SkipDurabilityCheck: true}), nil
}

// DatabaseOf implements [sqladmin.Engine].
func (e Engine) DatabaseOf(store migrate.Store) (sqladmin.Database, bool) {
	db := e.DBOf(store)
	return e.Database(db), db != nil
}

// Database returns db as the workflows take it.
func (e Engine) Database(db *pgdb.DB) sqladmin.Database { return database{db, e, pgdb.Reading} }

// Impatient is [Engine.Database] whose reads give up on a table that is locked.
func (e Engine) Impatient(db *pgdb.DB) sqladmin.Database {
	return database{db, e, pgx.TxOptions{BeginQuery: pgdb.Reading.BeginQuery + `; SET LOCAL lock_timeout = '2s'`}}
}

type database struct {
	*pgdb.DB
	engine  Engine
	reading pgx.TxOptions
}

func (db database) Close() { db.Pool.Close() }

func (db database) Define(ctx context.Context, fn func(sqladmin.Definer) error) error {
	return pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error { return fn(&definer{tx: tx}) })
}

func (db database) Read(ctx context.Context, planned []shardsql.Table, fn func(sqladmin.Snapshot) error) error {
	err := pgx.BeginTxFunc(ctx, db.Pool, db.reading, func(tx pgx.Tx) error {
		found, err := catalog.TakeSurvey(ctx, tx, planned...)
		if err != nil {
			return err
		}
		return fn(&inspect.Snapshot{Tx: tx, Found: found, Planning: len(planned) > 0, SkipDurability: db.SkipDurabilityCheck, DBOf: db.engine.DBOf})
	})
	switch pgdb.SQLState(err) {
	case pgdb.NoDatabase:
		return fmt.Errorf("%w: %w: %w", migrate.ErrUnprepared, sqladmin.ErrNoDatabase, err)
	case pgdb.LockNotAvailable:
		return fmt.Errorf("%w: another process keeps a table locked: %w", migrate.ErrBusy, err)
	}
	return pgdb.Wrap(err)
}

func (db database) UniqueValues(ctx context.Context, table, index string, _ migrate.Scope, limit int, yield func(identity, shown string)) error {
	return db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error { return inspect.UniqueValues(ctx, tx, table, index, limit, yield) })
}

// ownPool returns one for a user's SQL, since what that does to its session must not reach the store's other users.
func (db database) ownPool(ctx context.Context) (*pgxpool.Pool, error) {
	cfg := db.Pool.Config()
	cfg.MinConns, cfg.MinIdleConns, cfg.MaxConns = 0, 0, 2
	return pgxpool.NewWithConfig(ctx, cfg)
}
