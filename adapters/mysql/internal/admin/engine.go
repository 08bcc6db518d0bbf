// Package admin is MySQL's steps in the workflows of package sqladmin.
package admin

import (
	"context"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/inspect"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// An Engine implements [sqladmin.Engine].
type Engine struct {
	// DBOf returns the database behind a store, or nil if that is of another kind.
	DBOf func(migrate.Store) *mydb.DB
}

// Open implements [sqladmin.Engine].
func (e Engine) Open(dsn string) (sqladmin.Database, error) {
	pool, err := mydb.Open(dsn)
	if err != nil {
		return nil, err
	}
	pool.SetMaxIdleConns(0) // a thousand databases may share a server
	return e.Database(&mydb.DB{Pool: pool, SkipDurabilityCheck: true}), nil
}

// DatabaseOf implements [sqladmin.Engine].
func (e Engine) DatabaseOf(store migrate.Store) (sqladmin.Database, bool) {
	db := e.DBOf(store)
	return e.Database(db), db != nil
}

// Database returns db as the workflows take it.
func (e Engine) Database(db *mydb.DB) sqladmin.Database { return database{db, e} }

type database struct {
	*mydb.DB
	engine Engine
}

func (db database) Define(ctx context.Context, fn func(sqladmin.Definer) error) error {
	return db.define(ctx, func(c *mydb.Session) error { return fn(&definer{Session: c}) })
}

// define runs fn while no other process changes the adapter's definitions.
func (db database) define(ctx context.Context, fn func(*mydb.Session) error) error {
	return db.Borrow(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error { return c.WithLock(c.LockName("setup"), func() error { return fn(c) }) })
}

func (db database) Read(ctx context.Context, planned []shardsql.Table, fn func(sqladmin.Snapshot) error) error {
	err := db.Borrow(ctx, 0, func(c *mydb.Session) error {
		s, err := inspect.NewSnapshot(c, db.DB, planned, db.engine.DBOf)
		if err != nil {
			return err
		}
		return fn(s)
	})
	if mydb.HasNumber(err, mydb.UnknownDatabase) {
		return fmt.Errorf("%w: %w", sqladmin.ErrNoDatabase, err)
	}
	return err
}

func (db database) UniqueValues(ctx context.Context, table, index string, scope migrate.Scope, limit int, yield func(identity, shown string)) error {
	return db.Borrow(ctx, 0, func(c *mydb.Session) error { return inspect.UniqueValues(c, table, index, scope, limit, yield) })
}

func (db database) CopyReference(ctx context.Context, from sqladmin.Database, tables []string) error {
	return transfer.CopyReference(ctx, from.(database).DB, db.DB, tables)
}
