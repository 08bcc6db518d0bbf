package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// Suggest drafts the declarations of all the tables, by following foreign keys from the table
// of tenants, which is given as TABLE or TABLE:COLUMN. It changes nothing.
func Suggest(ctx context.Context, pool *pgxpool.Pool, root string) (shardsql.Draft, error) {
	return sqladmin.Suggest(ctx, newStore(pool, Config{}).database(), root)
}

// ClaimUnique claims the values that rows already have in the indexes of Table.Unique, once
// every node is adopted. It fails with [ErrSchema] if two keys have one value. [Run], [Migrate] and
// [Each] do this too, and so does [Store.Adopt] in a cluster of one node.
func ClaimUnique(ctx context.Context, mover *migrate.Mover) error {
	return sqladmin.ClaimUnique(ctx, engine, mover)
}

// Each runs your own migration tool on every node in turn, while no move can start. Of tables,
// it declares those that the tool creates. After a failure moves are refused, until a repeat succeeds.
// The tool's setting is a startup option, so dsn must not lead through a pooler that drops those.
func Each(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, tables []Table, tool shardsql.Tool) error {
	return sqladmin.Each(ctx, engine, mover, dsn, tables, tool)
}

// EachAtStartUp is [Each] for every instance of a service to call as it starts. If the tool
// has nothing to do, it returns even during a move. Otherwise it waits for its turn.
func EachAtStartUp(ctx context.Context, topo topology.Store, dsn func(sharding.Node) string, tables []Table, tool shardsql.Tool) error {
	return sqladmin.EachAtStartUp(ctx, engine, topo, Opener(dsn, Config{SkipDurabilityCheck: true}), dsn, tables, tool)
}
