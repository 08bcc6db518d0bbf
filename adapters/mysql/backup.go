package mysql

import (
	"context"
	"database/sql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/backup"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlbackup"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// Backup saves every node and the topology in a folder that is new or empty, while requests are served
// and no key moves. It runs mysqldump or mariadb-dump, whichever is the server's own, from the PATH.
func Backup(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, cfg shardsql.BackupConfig) error {
	return sqlbackup.Backup(ctx, backup.Engine{Engine: engine}, mover, dsn, dir, cfg)
}

// Restore makes a new cluster from a backup, and returns what Mover.Verify then finds. The mover's
// topology store must be empty, and nodes must give each of the backup's an empty database.
// It creates a database that is missing, and needs the server's own client on the PATH.
func Restore(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, nodes []sharding.Node, cfg shardsql.BackupConfig) ([]migrate.Problem, error) {
	return sqlbackup.Restore(ctx, backup.Engine{Engine: engine}, mover, dsn, dir, nodes, cfg)
}

// Mend is [Setup] for the tables that are declared. Call it on a node that was loaded from a dump
// of your own, which lacks the databases of views.
func (s *Store) Mend(ctx context.Context) error { return sqladmin.Mend(ctx, s.database()) }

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
