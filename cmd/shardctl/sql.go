package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// A table is a declaration on the command line.
type table struct {
	name, key string
	kind      schema.Kind
	ordered   bool
}

// A sqlEngine is what the PostgreSQL and MySQL adapters both offer.
type sqlEngine struct {
	setup         func(context.Context, sharding.Node, []table) error
	inspect       func(context.Context, sharding.Node, migrate.Inspection, []table) (migrate.Findings, error)
	copyReference func(ctx context.Context, from, to migrate.Store) error

	dsn                       func(sharding.Node) string
	checkNewNode, prepareNode func(context.Context, *migrate.Mover, sharding.Node, func(sharding.Node) string) error
	interleaveIDs             func(context.Context, *migrate.Mover) error
	migrate, backfill         func(ctx context.Context, mover *migrate.Mover, name, sql string) error
	writeReference            func(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error
}

// An adapter is the functions of one that take a pool of type DB and tables of type T.
type adapter[DB, Config, T any, S migrate.Store] struct {
	config        Config
	connect       func(sharding.Node) (DB, error)
	table         func(table) T
	newStore      func(context.Context, DB, Config) (S, error)
	setup         func(context.Context, DB, ...T) error
	inspect       func(context.Context, DB, Config, migrate.Inspection, ...T) (migrate.Findings, error)
	copyReference func(ctx context.Context, from, to S) error
}

func (d adapter[DB, Config, T, S]) engine(e sqlEngine) engine {
	pool := perNode(d.connect)
	own := func(tables []table) (converted []T) {
		for _, t := range tables {
			converted = append(converted, d.table(t))
		}
		return converted
	}
	e.setup = func(ctx context.Context, node sharding.Node, tables []table) error {
		db, err := pool(node)
		if err != nil {
			return err
		}
		return d.setup(ctx, db, own(tables)...)
	}
	e.inspect = func(ctx context.Context, node sharding.Node, in migrate.Inspection, tables []table) (migrate.Findings, error) {
		db, err := pool(node)
		if err != nil {
			return migrate.Findings{}, err
		}
		return d.inspect(ctx, db, d.config, in, own(tables)...)
	}
	e.copyReference = func(ctx context.Context, from, to migrate.Store) error { return d.copyReference(ctx, from.(S), to.(S)) }
	return engine{sql: &e, open: func(node sharding.Node) (migrate.Store, error) {
		db, err := pool(node)
		if err != nil {
			return nil, err
		}
		return d.newStore(context.Background(), db, d.config)
	}}
}

// idleTime is short because hundreds of nodes may share a server.
const idleTime = time.Second

func (a *app) postgres(door *doorman) engine {
	return adapter[*pgxpool.Pool, postgres.Config, postgres.Table, *postgres.Store]{
		config:   postgres.Config{Lazy: true, SkipDurabilityCheck: a.skipDurability},
		connect:  func(node sharding.Node) (*pgxpool.Pool, error) { return a.connectPostgres(node, door) },
		newStore: postgres.NewStore, setup: postgres.Setup, inspect: postgres.Inspect, copyReference: postgres.CopyReference,
		table: func(t table) postgres.Table {
			own := postgres.Table{Name: t.name, Key: t.key, Kind: t.kind, Ordered: t.ordered}
			if namespace, name, qualified := strings.Cut(t.name, "."); qualified {
				own.Schema, own.Name = namespace, name
			}
			return own
		},
	}.engine(sqlEngine{
		dsn: a.nodeDSN, checkNewNode: postgres.CheckNewNode, prepareNode: postgres.PrepareNode, interleaveIDs: postgres.InterleaveIDs,
		migrate: postgres.Migrate, backfill: postgres.Backfill, writeReference: postgres.WriteReference,
	})
}

func (a *app) connectPostgres(node sharding.Node, door *doorman) (pool *pgxpool.Pool, err error) {
	if _, err := a.nodeURL(node); err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(a.nodeDSN(node))
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = max(cfg.MaxConns, int32(4+2*min(a.tuning.Concurrency, 1000)))
	cfg.MaxConnIdleTime, cfg.HealthCheckPeriod = idleTime, idleTime
	cfg.MinConns, cfg.MinIdleConns = 0, 0 // so that nothing dials before pool is set
	cfg.ConnConfig.DialFunc = door.dialer(cmp.Or(cfg.ConnConfig.ConnectTimeout, storeTimeout), func() {
		for _, conn := range pool.AcquireAllIdle(context.Background()) {
			_ = conn.Hijack().Close(context.Background()) // it fails only to say goodbye
		}
	})
	parameters := cfg.ConnConfig.RuntimeParams
	parameters["application_name"] = cmp.Or(parameters["application_name"], "shardctl")
	pool, err = pgxpool.NewWithConfig(context.Background(), cfg)
	if err == nil {
		a.closeAtExit(func() error { pool.Close(); return nil })
	}
	return pool, err
}

func (a *app) mysql(door *doorman) engine {
	return adapter[*sql.DB, mysql.Config, mysql.Table, *mysql.Store]{
		config:   mysql.Config{Lazy: true, SkipDurabilityCheck: a.skipDurability},
		connect:  func(node sharding.Node) (*sql.DB, error) { return a.connectMySQL(node, door) },
		newStore: mysql.NewStore, setup: mysql.Setup, inspect: mysql.Inspect, copyReference: mysql.CopyReference,
		table: func(t table) mysql.Table {
			return mysql.Table{Name: t.name, Key: t.key, Kind: t.kind, Ordered: t.ordered}
		},
	}.engine(sqlEngine{
		dsn: func(node sharding.Node) string {
			dsn, err := a.mysqlNodeDSN(node)
			if err != nil {
				return "invalid address" // which the driver refuses; the empty DSN is a local server's
			}
			return dsn
		},
		checkNewNode: mysql.CheckNewNode, prepareNode: mysql.PrepareNode, interleaveIDs: mysql.InterleaveIDs,
		migrate: mysql.Migrate, backfill: mysql.Backfill, writeReference: mysql.WriteReference,
	})
}

func init() { _ = mysqldriver.SetLogger(&mysqldriver.NopLogger{}) } // it would print what it also returns

func (a *app) connectMySQL(node sharding.Node, door *doorman) (db *sql.DB, err error) {
	const idleConns = 2
	dsn, err := a.mysqlNodeDSN(node)
	if err != nil {
		return nil, err
	}
	cfg, err := mysqldriver.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	cfg.DialFunc, cfg.Timeout = door.dialer(cfg.Timeout, func() {
		db.SetMaxIdleConns(0)
		db.SetMaxIdleConns(idleConns)
	}), 0
	connector, err := mysqldriver.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	db = sql.OpenDB(connector)
	db.SetConnMaxIdleTime(idleTime)
	a.closeAtExit(db.Close)
	return db, nil
}

func (a *app) mysqlNodeDSN(node sharding.Node) (string, error) {
	u, err := a.nodeURL(node)
	if err != nil {
		return "", err
	}
	return mysqlDSN(u)
}

// mysqlDSN turns a URL into the driver's own form. The parameters are the driver's.
func mysqlDSN(u *url.URL) (string, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if u.Host == "" || database == "" {
		return "", errors.New("a MySQL address needs a host and a database, as in db1:3306/shop")
	}
	cfg, err := mysqldriver.ParseDSN("tcp(" + u.Host + ")/?" + u.RawQuery)
	if err != nil {
		return "", err
	}
	cfg.User, cfg.DBName, cfg.Timeout = u.User.Username(), database, cmp.Or(cfg.Timeout, storeTimeout)
	cfg.Passwd, _ = u.User.Password()
	return cfg.FormatDSN(), nil
}
