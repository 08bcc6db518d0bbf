package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres/internal/admin"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

var (
	// ErrSchema means that a database's tables, as they are defined or filled,
	// cannot be guarded or moved. The message says what to change.
	ErrSchema = sqlschema.ErrSchema
	// ErrSettings means that a server's settings could lose a write or rewind a fence.
	ErrSettings = sqlschema.ErrSettings
	// ErrFormat means that a database was set up in a format that this release does not know.
	ErrFormat = sqlschema.ErrFormat
)

// A Table names one of your tables, and says where its rows live.
type Table = shardsql.Table

// The kinds of [Table].
const (
	Sharded   = shardsql.Sharded   // each row is on the owner of its key
	Reference = shardsql.Reference // every node has all the rows: see [WriteReference]
	Local     = shardsql.Local     // each node has rows of its own, which never move
	Global    = shardsql.Global    // rows belong to no key, and are on one node
)

var engine = admin.Engine{DBOf: func(store migrate.Store) *pgdb.DB {
	if s, ok := store.(interface{ ownDB() *pgdb.DB }); ok { // which a wrapper that embeds a Store has too
		return s.ownDB()
	}
	return nil
}}

func (s *Store) ownDB() *pgdb.DB { return s.db }

func (s *Store) database() sqladmin.Database { return engine.Database(s.db) }

// Setup prepares a database: it installs the fence tables, and gives each sharded table
// triggers that check a guarded call's writes. A running application notices nothing. If
// any of the tables has rows, the database then needs [Store.Adopt].
//
// The database remembers its tables, so Setup may be called later with more. A
// repeat mends what a restore, a rebuilt table or a dropped trigger has undone.
func Setup(ctx context.Context, pool *pgxpool.Pool, tables ...Table) error {
	return sqladmin.Setup(ctx, newStore(pool, Config{}).database(), tables)
}

// Inspect tells what would be wrong if [Setup] were given the tables, and changes
// nothing. If in is Thorough it reads every row, and if it also has a Keyspace, it
// reports the rows whose slots are not among those Owned.
func Inspect(ctx context.Context, pool *pgxpool.Pool, cfg Config, in migrate.Inspection, tables ...Table) (migrate.Findings, error) {
	return sqladmin.Inspect(ctx, engine, newStore(pool, cfg).database(), in, tables)
}

// Found implements [migrate.Founder].
func (*Store) Found(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
	return sqladmin.Found(ctx, engine, nodes, stores)
}

// Inspect implements [migrate.Inspector].
func (s *Store) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	if _, err := s.db.Check(ctx); err != nil {
		return migrate.Findings{}, err
	}
	db := s.database()
	if in.Glance {
		db = engine.Impatient(s.db)
	}
	return sqladmin.Inspect(ctx, engine, db, in, nil)
}

// Adopt checks that the database's keys belong to it, confines each guarded call to its
// key's rows, and refuses writes outside one. It changes no row. Call it after
// Mover.Init has given the database its slots, and once every writer uses guarded calls.
//
// It reports with [ErrSchema] the rows whose key is null, misspelt or another
// node's, and whatever is in the way of confinement. Nothing moves until it has succeeded.
func (s *Store) Adopt(ctx context.Context, keyspace migrate.Keyspace) error {
	return sqladmin.Adopt(ctx, s.database(), s, keyspace)
}

// Teardown removes from a database all that [Setup] added, and keeps its rows. It may
// be repeated. It refuses a database that is in a move, or has yet to purge one, since
// the copied rows would pass for its own.
func Teardown(ctx context.Context, pool *pgxpool.Pool) error {
	return sqladmin.Teardown(ctx, newStore(pool, Config{}).database())
}
