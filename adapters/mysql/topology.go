package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/mydriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/internal/sqltable"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// OpenTopology returns a topology store in the table sharding_topology of a
// database, which may be one of the cluster's nodes. It connects at first use, and
// the first write creates the table. Close it when done. dsn is a mysql:// URL, or in the driver's form.
func OpenTopology(dsn string, cfg shardsql.TopologyConfig) (*shardsql.Topology, error) {
	db, err := openPrimary(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w config: %w", topology.ErrInvalid, err)
	}
	return sqltable.NewTopology(db, topologySQL, sqltable.TopologyConfig(cfg))
}

// openPrimary returns a pool in which a statement is a transaction, and one round trip.
func openPrimary(dsn string) (*sql.DB, error) {
	config, err := mydb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	if config.Params == nil {
		config.Params = map[string]string{}
	}
	config.InterpolateParams = true
	config.Params["autocommit"] = "1"
	config.Params["sql_mode"] = "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(primaryOnly{connector}), nil
}

// primaryOnly refuses a replica, whose document may be old.
type primaryOnly struct{ driver.Connector }

func (p primaryOnly) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := p.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	replica, err := mydriver.Text(ctx, conn.(mydriver.DriverConn), "SELECT concat("+mydb.IsReadOnly+")")
	if err == nil && replica == "1" {
		err = fmt.Errorf("%w: the server is read-only; connect to the primary", sqlschema.ErrSettings)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// The table is in users' databases, so its definition is frozen. A tag tells a
// document from one of the same version that a restore has brought back. Only the subquery
// names the data, so that a poll does not make the server read it.
var topologySQL = sqltable.TopologySQL{
	Table: sqltable.Table{
		Create: `CREATE TABLE IF NOT EXISTS sharding_topology (
			cluster varbinary(200),
			name    varbinary(32),
			version bigint NOT NULL,
			data    longblob NOT NULL,
			sum     bigint AS (crc32(data)) STORED,
			PRIMARY KEY (cluster, name)
		) ENGINE = InnoDB`,
		Missing:  func(err error) bool { return mydb.HasNumber(err, mydb.UnknownTable) },
		Conflict: func(err error) bool { return mydb.HasNumber(err, mydb.DuplicateEntry, mydb.Deadlock) },
	},
	Select: `SELECT version, concat(version, ' ', sum), CASE WHEN CAST(concat(version, ' ', sum) AS BINARY) <> ?
			THEN (SELECT data FROM sharding_topology WHERE cluster = t.cluster AND name = t.name) END
		FROM sharding_topology t WHERE cluster = ? AND name = ?`,
	Insert: `INSERT INTO sharding_topology (version, data, cluster, name) VALUES (?, ?, ?, ?)`,
	Update: `UPDATE sharding_topology SET version = ?, data = ? WHERE cluster = ? AND name = ? AND version = ?`,
	// Nothing else tells a restored dump from a replica that has taken over.
	Identity:    `SELECT database(), false`,
	Delete:      `DELETE FROM sharding_topology WHERE cluster = ?`,
	DeleteNotes: `DELETE FROM sharding_topology WHERE cluster = ? AND name NOT IN ('', '@home')`,
	DropIfEmpty: func(ctx context.Context, conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, `LOCK TABLES sharding_topology WRITE`); err != nil {
			return err
		}
		defer func() { _, _ = conn.ExecContext(ctx, `UNLOCK TABLES`) }() // if it fails, the connection has gone
		var used bool
		err := conn.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM sharding_topology)`).Scan(&used)
		if err == nil && !used {
			_, err = conn.ExecContext(ctx, `DROP TABLE sharding_topology`)
		}
		return err
	},
}
