package mysql

import (
	"context"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// The calls of this file visit every node while no move can start. Their mover must open [Store]s.

// Migrate runs SQL statements on every node in turn. Each node records the name, so
// repeating the call resumes it, and once it has finished does nothing. Until then
// moves are refused.
//
// MySQL cannot undo DDL, so each statement is a step of its own; those that no node has run
// yet may be corrected. If they name only reference tables, those get the first node's rows.
func Migrate(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	return sqladmin.Migrate(ctx, engine, mover, sqladmin.Script{Kind: sqladmin.SchemaChange, Name: name, SQL: sql})
}

// WriteReference is [Migrate] for one statement that changes reference tables. It is tried
// on every node before any commits, and values such as now() are those of the first node.
func WriteReference(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error {
	return sqladmin.Migrate(ctx, engine, mover, sqladmin.Script{Kind: sqladmin.ReferenceWrite, Name: name, SQL: sql, Args: args})
}

// Backfill is [Migrate] for one statement over many rows. It runs that for a few keys at a
// time, each in a short transaction in which the sharded tables have only those keys' rows.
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

// Each runs your own migration tool on every node in turn, and gives it a DSN in the driver's form. Of tables,
// it declares those that the tool has created. If it fails, call it again; moves are refused until then.
func Each(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, tables []Table, tool shardsql.Tool) error {
	return sqladmin.Each(ctx, engine, mover, dsn, tables, tool)
}

// EachAtStartUp is [Each] for instances that migrate as they start, also many at once.
// If the tool has nothing to do, it does not wait for a move to end.
func EachAtStartUp(ctx context.Context, topo topology.Store, dsn func(sharding.Node) string, tables []Table, tool shardsql.Tool) error {
	return sqladmin.EachAtStartUp(ctx, engine, topo, Opener(dsn, Config{SkipDurabilityCheck: true}), dsn, tables, tool)
}

// ClaimUnique makes the indexes that are declared [shardsql.Table.Unique] hold across nodes, by claiming the values
// that rows have already. It fails if two keys have one. Call it after adopting several nodes, or declaring a new index.
func ClaimUnique(ctx context.Context, mover *migrate.Mover) error {
	return sqladmin.ClaimUnique(ctx, engine, mover)
}

// CopyReference makes the reference tables of one database equal to those of
// another, in one transaction. It is for a node that was prepared by hand, or
// has drifted. It refuses to delete a row that another kind of table refers to.
func CopyReference(ctx context.Context, from, to *Store) error {
	return sqladmin.CopyReference(ctx, from.database(), to.database())
}

// InterleaveIDs gives every node blocks of generated IDs of its own, above all that are in
// use, so that rows can keep their IDs when they move. It rewrites no table, and fails if a
// column is too narrow. Call it again after a failure; it leaves alone what is done.
func InterleaveIDs(ctx context.Context, mover *migrate.Mover) error {
	return sqladmin.InterleaveIDs(ctx, engine, mover)
}

// PrepareNodes makes empty databases ready to join the cluster. Each gets the first
// member's schema, then [Setup], the rows of the reference tables, and IDs of its own.
// dsn says how to reach any node.
//
// It creates a database that is missing, and copies tables, sequences, views, routines, triggers,
// events and grants. It refuses a server whose settings would change an answer.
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
