package postgres

import (
	"context"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

// The calls of this file visit every node while no move can start. Their mover must open [Store]s.

// Migrate runs SQL statements on every node in turn. Each node records the name, so
// repeating the call resumes it, and once it has finished does nothing. Until then
// moves are refused.
//
// The statements are one transaction on each node. They may rebuild a sharded table, or widen
// its key column. Those that no transaction may enclose, such as CREATE INDEX CONCURRENTLY, need
// a migration of their own. If they touch only reference tables, the first node's result is given to all.
func Migrate(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	return sqladmin.Migrate(ctx, engine, mover, sqladmin.Script{Kind: sqladmin.SchemaChange, Name: name, SQL: sql})
}

// WriteReference is [Migrate] for one statement that changes reference tables. It is tried
// on every node before any commits, and values such as now() are those of the first node.
func WriteReference(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error {
	return sqladmin.Migrate(ctx, engine, mover, sqladmin.Script{Kind: sqladmin.ReferenceWrite, Name: name, SQL: sql, Args: args})
}

// Backfill is [Migrate] for one statement over many rows. It runs the statement for each key
// as a guarded call would, a few keys to a short transaction, so the statement needs no filter.
func Backfill(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	return sqladmin.Migrate(ctx, engine, mover, sqladmin.Script{Kind: sqladmin.Backfill, Name: name, SQL: sql})
}

// ForgetMigration gives up a migration that cannot finish. The nodes that had it keep what
// it did, and moves stay refused for as long as their schemas differ.
func ForgetMigration(ctx context.Context, mover *migrate.Mover, name string) error {
	return sqladmin.ForgetMigration(ctx, engine, mover, name)
}

// UndoAdopt takes back [Store.Adopt], while the cluster has one node.
func UndoAdopt(ctx context.Context, mover *migrate.Mover) error {
	return sqladmin.UndoAdopt(ctx, engine, mover)
}

// CopyReference makes the reference tables of one database equal to those of
// another, in one transaction. It is for a node that was prepared by hand, or
// has drifted. It refuses to delete a row that another kind of table refers to.
func CopyReference(ctx context.Context, from, to *Store) error {
	return sqladmin.CopyReference(ctx, from.database(), to.database())
}

// InterleaveIDs gives every node generated IDs of its own, above all that are in use,
// so that rows can keep their IDs when they move. It rewrites no table, and may be repeated.
// [PrepareNodes] does this too, so only nodes that were made by hand need the call.
func InterleaveIDs(ctx context.Context, mover *migrate.Mover) error {
	return sqladmin.InterleaveIDs(ctx, engine, mover)
}

// PrepareNodes makes empty databases ready to join the cluster. Each gets the first
// member's schema, settings and rights, then [Setup], the rows of the reference tables,
// and IDs of its own. One that would still differ, as in its locale, is refused. dsn says how to reach any node.
//
// The database and the roles must exist. The schema comes through pg_dump, which must be on the
// PATH and no older than the first member's server. A database changes in one transaction.
//
// It may be repeated. For a node that has joined it does nothing, unless that has
// lost its database: then Mover.WriteOff may follow.
func PrepareNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	return sqladmin.PrepareNodes(ctx, engine, mover, dsn, nodes)
}

// CheckNewNodes fails if [PrepareNodes] would refuse a database. It changes nothing.
func CheckNewNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	return sqladmin.CheckNewNodes(ctx, engine, mover, dsn, nodes)
}

// Run carries out a plan as shardctl does: [InterleaveIDs] if it is needed, [PrepareNodes]
// for the nodes that join, and then Mover.TryRun. It may be repeated.
func Run(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, plan *sharding.Plan) error {
	return sqladmin.Run(ctx, engine, mover, dsn, plan)
}
