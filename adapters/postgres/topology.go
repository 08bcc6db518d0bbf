package postgres

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqltable"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// OpenTopology returns a topology store in the table sharding_catalog.topology
// of a database, which may be one of the cluster's nodes, and may be behind a
// transaction pooler. It connects at first use, and the first write creates the
// table. Close it when done. dsn is a postgres:// URL, or in libpq's other form.
func OpenTopology(dsn string, cfg shardsql.TopologyConfig) (*shardsql.Topology, error) {
	db, err := openPrimary(dsn)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w config: %w", topology.ErrInvalid, err)
	}
	return sqltable.NewTopology(db, topologySQL, sqltable.TopologyConfig(cfg))
}

func openPrimary(dsn string) (*sql.DB, error) {
	parsed, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config := parsed.ConnConfig
	config.DefaultQueryExecMode = pgx.QueryExecModeExec                      // leaves nothing in the session
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary // a standby's document may be old
	return stdlib.OpenDB(*config), nil
}

// durably is true, and makes a commit wait for the disk even if the role's do
// not: a swap that is forgotten could give a slot two owners.
const durably = `(current_setting('synchronous_commit') <> 'off' OR set_config('synchronous_commit', 'on', true) = 'on')`

// The table is in users' databases, so its definition is frozen. It has a schema
// of its own because "sharding" belongs to a node, and comes and goes with it.
var topologySQL = sqltable.TopologySQL{
	Table: sqltable.Table{
		Create: createTable("sharding_catalog", "topology", `(
		cluster text COLLATE "C",
		name    text COLLATE "C",
		version bigint NOT NULL,
		data    bytea NOT NULL,
		PRIMARY KEY (cluster, name)
	)`),
		Missing: func(err error) bool {
			const undefinedTable = "42P01"
			return pgdb.SQLState(err) == undefinedTable
		},
		Conflict: func(err error) bool {
			const serializationFailure = "40001" // if the role's default level is above read committed
			return pgdb.SQLState(err) == serializationFailure
		},
	},
	Select: `SELECT version, tag, CASE WHEN tag <> $1 THEN data END
		FROM (SELECT *, concat(version, ' ', xmin) AS tag FROM sharding_catalog.topology) t WHERE cluster = $2 AND name = $3`,
	Insert: `INSERT INTO sharding_catalog.topology (version, data, cluster, name)
		SELECT $1::bigint, $2::bytea, $3::text, $4::text WHERE ` + durably + ` ON CONFLICT DO NOTHING`,
	Update: `UPDATE sharding_catalog.topology SET version = $1, data = $2
		WHERE cluster = $3 AND name = $4 AND version = $5 AND ` + durably,
	// A standby and pg_upgrade keep a table's OID. A restored dump gets a new one, which a fresh server may make the same.
	Identity: `SELECT current_database() || ' ' || 'sharding_catalog.topology'::regclass::oid,
		coalesce(has_function_privilege(to_regproc('pg_catalog.pg_control_system'), 'EXECUTE'), false)`,
	Server:      `SELECT system_identifier::text, catalog_version_no::text FROM pg_catalog.pg_control_system()`,
	Delete:      `DELETE FROM sharding_catalog.topology WHERE cluster = $1`,
	DeleteNotes: `DELETE FROM sharding_catalog.topology WHERE cluster = $1 AND name NOT IN ('', '@home')`,
	DropIfEmpty: func(ctx context.Context, conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, `DO $$ BEGIN
			LOCK sharding_catalog.topology;
			IF NOT EXISTS (SELECT FROM sharding_catalog.topology) AND current_setting('transaction_isolation') = 'read committed' THEN
				DROP TABLE sharding_catalog.topology;
				DROP SCHEMA sharding_catalog;
			END IF;
		END $$`)
		return err
	},
}
