package postgres

import (
	"context"
	"database/sql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres/internal/backup"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlbackup"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// Backup saves every node and the topology in a folder that is new or empty, while requests are served
// and no key moves. It runs pg_dump, which must be on the PATH and no older than the servers.
func Backup(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, cfg shardsql.BackupConfig) error {
	return sqlbackup.Backup(ctx, backup.Engine{Engine: engine}, mover, dsn, dir, cfg)
}

// Restore makes a new cluster from a backup, and returns what Mover.Verify then finds. The mover's
// topology store must be empty, and nodes must give each of the backup's an empty database.
// The databases and the roles must exist, and psql must be on the PATH.
func Restore(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, nodes []sharding.Node, cfg shardsql.BackupConfig) ([]migrate.Problem, error) {
	return sqlbackup.Restore(ctx, backup.Engine{Engine: engine}, mover, dsn, dir, nodes, cfg)
}

// A Tenant is one key's rows in all the sharded tables. Its methods Export, Erase and Restore are
// each one transaction, on whichever node has the key, while other keys are served.
type Tenant = sqlbackup.Tenant

// NewTenant returns the tenant of a key. It does no I/O, and needs no closing.
func NewTenant(topo topology.Store, dsn func(sharding.Node) string, key string, cfg shardsql.BackupConfig) *Tenant {
	return sqlbackup.NewTenant(sqlbackup.Cluster{
		Engine: backup.Engine{Engine: engine}, Topology: topo, DSN: dsn,
		OpenDB: func(ctx context.Context) (*sql.DB, error) { return OpenDB(ctx, topo, DBConfig{DSN: dsn}) },
		OpenStore: func(node sharding.Node) (sqladmin.Store, error) {
			return Opener(dsn, Config{SkipDurabilityCheck: true})(node)
		},
	}, key, cfg)
}
