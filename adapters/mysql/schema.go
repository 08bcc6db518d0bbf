package mysql

import (
	"context"
	"database/sql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/admin"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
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
	Global    = shardsql.Global    // the rows belong to no key, and are on one node
)

var engine = admin.Engine{DBOf: func(store migrate.Store) *mydb.DB {
	if s, ok := store.(interface{ ownDB() *mydb.DB }); ok { // which a wrapper that embeds a Store has too
		return s.ownDB()
	}
	return nil
}}

func (s *Store) ownDB() *mydb.DB { return s.db }

func (s *Store) database() sqladmin.Database { return engine.Database(s.db) }

// Setup declares a database's tables and installs the fence tables. If any of yours has rows it changes
// none, so a running application notices nothing, and the database then needs [Store.Adopt].
// Otherwise they get their triggers at once.
//
// The database remembers its tables, so Setup may be called later with more. A repeat mends
// the guard after a restore, or after a table or a grant was changed outside [Migrate].
func Setup(ctx context.Context, db *sql.DB, tables ...Table) error {
	return sqladmin.Setup(ctx, newStore(db, Config{}).database(), tables)
}

// Suggest drafts a manifest for a database that was not written for sharding, and changes nothing.
// root is the table of tenants, as TABLE or TABLE:COLUMN. The draft's SQL is for the mysql client.
func Suggest(ctx context.Context, db *sql.DB, root string) (shardsql.Draft, error) {
	return sqladmin.Suggest(ctx, newStore(db, Config{}).database(), root)
}

// Inspect tells what would be wrong if [Setup] were given the tables, and changes
// nothing. If in is Thorough it reads every row, and if it also has a Keyspace, it
// reports the rows whose slots are not among those Owned.
func Inspect(ctx context.Context, db *sql.DB, cfg Config, in migrate.Inspection, tables ...Table) (migrate.Findings, error) {
	return sqladmin.Inspect(ctx, engine, newStore(db, cfg).database(), in, tables)
}

// Found implements [migrate.Founder].
func (*Store) Found(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
	return sqladmin.Found(ctx, engine, nodes, stores)
}

// Inspect implements [migrate.Inspector].
func (s *Store) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	return sqladmin.Inspect(ctx, engine, s.database(), in, nil)
}

// Adopt checks that the database's keys belong to it, confines each call to its key's rows,
// and has the tables refuse writes outside guarded calls. It writes none of your rows. Call it
// after Mover.Init, once every writer names its key. If it is interrupted, call it again.
//
// It reports rows whose key is null, misspelt or another node's with
// [ErrSchema], and nothing moves until it has succeeded.
func (s *Store) Adopt(ctx context.Context, keyspace migrate.Keyspace) error {
	return sqladmin.Adopt(ctx, s.database(), s, keyspace)
}

// Teardown removes from a database all that [Setup] added, and keeps its rows. It may
// be repeated. It refuses a database that is in a move, or has yet to purge one, since
// the copied rows would pass for its own.
func Teardown(ctx context.Context, db *sql.DB) error {
	return sqladmin.Teardown(ctx, newStore(db, Config{}).database())
}
