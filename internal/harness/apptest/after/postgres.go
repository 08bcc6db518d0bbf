package after

import (
	"context"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/apptest/migrations"
	"github.com/sharding/sharding/shardsql"
)

// OpenPostgres migrates the database, and opens it.
func OpenPostgres(ctx context.Context, dsn string) (*Store, error) {
	topo, err := postgres.OpenTopology(dsn, shardsql.TopologyConfig{})
	if err != nil {
		return nil, err
	}
	nodeDSN := func(node sharding.Node) string { return "postgres://postgres@" + node.Addr }
	up := func(ctx context.Context, _ sharding.Node, dsn string) error { return migrations.Up(ctx, "pgx", dsn) }
	if err := postgres.EachAtStartUp(ctx, topo, nodeDSN, Tables, up); err != nil {
		return nil, err
	}
	db, err := postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: nodeDSN})
	return &Store{db, true}, err
}
