package main

import (
	"cmp"
	"context"
	"database/sql"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// A sqlEngine is what the PostgreSQL and MySQL adapters both offer.
type sqlEngine struct {
	hasSchemas bool // a dot in a table's name follows its schema

	setup         func(context.Context, sharding.Node, []shardsql.Table) error
	inspect       func(context.Context, sharding.Node, migrate.Inspection, []shardsql.Table) (migrate.Findings, error)
	suggest       func(ctx context.Context, node sharding.Node, root string) (shardsql.Draft, error)
	copyReference func(ctx context.Context, from, to migrate.Store) error

	dsn                         func(sharding.Node) string
	checkNewNodes, prepareNodes func(context.Context, *migrate.Mover, func(sharding.Node) string, ...sharding.Node) error
	run                         func(context.Context, *migrate.Mover, func(sharding.Node) string, *sharding.Plan) error
	each                        func(context.Context, *migrate.Mover, func(sharding.Node) string, []shardsql.Table, shardsql.Tool) error
	migrate, backfill           func(ctx context.Context, mover *migrate.Mover, name, sql string) error
	writeReference              func(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error
	forgetMigration             func(ctx context.Context, mover *migrate.Mover, name string) error
	undoAdopt, claimUnique      func(context.Context, *migrate.Mover) error

	openDB   func(context.Context, topology.Store) (*sql.DB, error)
	tenant   func(topo topology.Store, key string, cfg shardsql.BackupConfig) tenant
	backup   func(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, cfg shardsql.BackupConfig) error
	restore  func(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, nodes []sharding.Node, cfg shardsql.BackupConfig) ([]migrate.Problem, error)
	teardown func(context.Context, sharding.Node) error
}

// An adapter is the functions of one that take a pool of type DB.
type adapter[DB, Config any, S closingStore] struct {
	config        Config
	opener        func(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (S, error)
	withPool      func(context.Context, sharding.Node, func(DB) error) error // for a database that is no store yet
	setup         func(context.Context, DB, ...shardsql.Table) error
	inspect       func(context.Context, DB, Config, migrate.Inspection, ...shardsql.Table) (migrate.Findings, error)
	suggest       func(ctx context.Context, db DB, root string) (shardsql.Draft, error)
	copyReference func(ctx context.Context, from, to S) error
	teardown      func(context.Context, DB) error
}

type closingStore interface {
	migrate.Store
	Close()
}

func (d adapter[DB, Config, S]) engine(a *app, e sqlEngine) engine {
	e.setup = func(ctx context.Context, node sharding.Node, tables []shardsql.Table) error {
		return d.withPool(ctx, node, func(db DB) error { return d.setup(ctx, db, tables...) })
	}
	e.inspect = func(ctx context.Context, node sharding.Node, in migrate.Inspection, tables []shardsql.Table) (found migrate.Findings, err error) {
		err = d.withPool(ctx, node, func(db DB) (err error) {
			found, err = d.inspect(ctx, db, d.config, in, tables...)
			return err
		})
		return found, err
	}
	e.suggest = func(ctx context.Context, node sharding.Node, root string) (draft shardsql.Draft, err error) {
		err = d.withPool(ctx, node, func(db DB) (err error) {
			draft, err = d.suggest(ctx, db, root)
			return err
		})
		return draft, err
	}
	e.copyReference = func(ctx context.Context, from, to migrate.Store) error { return d.copyReference(ctx, from.(S), to.(S)) }
	e.teardown = func(ctx context.Context, node sharding.Node) error {
		return d.withPool(ctx, node, func(db DB) error { return d.teardown(ctx, db) })
	}
	open := d.opener(e.dsn, d.config)
	return engine{sql: &e, open: perNode(func(node sharding.Node) (migrate.Store, error) {
		if _, err := a.nodeURL(node); err != nil {
			return nil, err
		}
		store, err := open(node)
		if err != nil {
			return nil, err
		}
		a.closeAtExit(func() error { store.Close(); return nil })
		return store, nil
	})}
}

func (a *app) serverConns() int { return 32 + 4*min(max(a.tuning.Concurrency, 0), 1000) }

func (a *app) postgres() engine {
	return adapter[*pgxpool.Pool, postgres.Config, *postgres.Store]{
		config: postgres.Config{SkipDurabilityCheck: a.skipDurability, MaxServerConns: a.serverConns()},
		opener: postgres.Opener, withPool: a.withPostgres, setup: postgres.Setup, inspect: postgres.Inspect, copyReference: postgres.CopyReference,
		teardown: postgres.Teardown, suggest: postgres.Suggest,
	}.engine(a, sqlEngine{
		dsn: a.nodeDSN, checkNewNodes: postgres.CheckNewNodes, prepareNodes: postgres.PrepareNodes, run: postgres.Run, hasSchemas: true,
		migrate: postgres.Migrate, backfill: postgres.Backfill, writeReference: postgres.WriteReference, each: postgres.Each,
		forgetMigration: postgres.ForgetMigration, undoAdopt: postgres.UndoAdopt, claimUnique: postgres.ClaimUnique,
		backup: postgres.Backup, restore: postgres.Restore,
		openDB: func(ctx context.Context, topo topology.Store) (*sql.DB, error) {
			return postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: a.nodeDSN})
		},
		tenant: func(topo topology.Store, key string, cfg shardsql.BackupConfig) tenant {
			return postgres.NewTenant(topo, a.nodeDSN, key, cfg)
		},
	})
}

func (a *app) withPostgres(ctx context.Context, node sharding.Node, fn func(*pgxpool.Pool) error) error {
	if _, err := a.nodeURL(node); err != nil {
		return err
	}
	cfg, err := pgxpool.ParseConfig(a.nodeDSN(node))
	if err != nil {
		return err
	}
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, storeTimeout)
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()
	return fn(pool)
}

func (a *app) mysql(standbys func(sharding.Node) []string) engine {
	return adapter[*sql.DB, mysql.Config, *mysql.Store]{
		config: mysql.Config{SkipDurabilityCheck: a.skipDurability, StandbyDSNs: standbys, MaxServerConns: a.serverConns()},
		opener: mysql.Opener, withPool: a.withMySQL, setup: mysql.Setup, inspect: mysql.Inspect, copyReference: mysql.CopyReference,
		teardown: mysql.Teardown, suggest: mysql.Suggest,
	}.engine(a, sqlEngine{
		dsn:           a.mysqlNodeDSN,
		checkNewNodes: mysql.CheckNewNodes, prepareNodes: mysql.PrepareNodes, run: mysql.Run,
		migrate: mysql.Migrate, backfill: mysql.Backfill, writeReference: mysql.WriteReference, each: mysql.Each,
		forgetMigration: mysql.ForgetMigration, undoAdopt: mysql.UndoAdopt, claimUnique: mysql.ClaimUnique,
		backup: mysql.Backup, restore: mysql.Restore,
		openDB: func(ctx context.Context, topo topology.Store) (*sql.DB, error) {
			return mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: a.mysqlNodeDSN})
		},
		tenant: func(topo topology.Store, key string, cfg shardsql.BackupConfig) tenant {
			return mysql.NewTenant(topo, a.mysqlNodeDSN, key, cfg)
		},
	})
}

func init() { _ = mysqldriver.SetLogger(&mysqldriver.NopLogger{}) } // it would print what it also returns

func (a *app) withMySQL(_ context.Context, node sharding.Node, fn func(*sql.DB) error) error {
	db, err := mysql.Open(a.mysqlNodeDSN(node))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return fn(db)
}

func (a *app) mysqlNodeDSN(node sharding.Node) string {
	u, err := a.nodeURL(node)
	if err != nil {
		return "invalid address" // which the adapter refuses
	}
	return u.String()
}
