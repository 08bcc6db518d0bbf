package after

import (
	"context"
	"strings"

	_ "github.com/go-sql-driver/mysql" // the driver

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/apptest/migrations"
	"github.com/sharding/sharding/shardsql"
)

// OpenMySQL migrates the database, and opens it.
func OpenMySQL(ctx context.Context, dsn string) (*Store, error) {
	topo, err := mysql.OpenTopology(dsn, shardsql.TopologyConfig{})
	if err != nil {
		return nil, err
	}
	nodeDSN := func(node sharding.Node) string { return "root@tcp(" + strings.Replace(node.Addr, "/", ")/", 1) }
	up := func(ctx context.Context, _ sharding.Node, dsn string) error { return migrations.Up(ctx, "mysql", dsn) }
	if err := mysql.EachAtStartUp(ctx, topo, nodeDSN, Tables, up); err != nil {
		return nil, err
	}
	db, err := mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: nodeDSN})
	return &Store{db, false}, err
}
