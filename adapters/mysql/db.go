package mysql

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/mydriver"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// DBConfig configures [OpenDB]. Only DSN is required.
type DBConfig struct {
	// DSN says how to reach a node, so that credentials stay out of the topology:
	// a mysql:// URL, or the driver's own form.
	// With interpolateParams and multiStatements, the guard travels with a statement.
	// It is called for each new connection, so a password may change.
	DSN func(sharding.Node) string
	// Options are those of go-sql-driver/mysql, such as mysql.BeforeConnect.
	Options []mysql.Option

	// Standbys returns the DSNs of a node's standbys, for [shardsql.WithStandby].
	Standbys func(sharding.Node) []string
	// MaxConns bounds the connections to a node; 0 means 16. Calls that only read, as
	// [shardsql.WithReadOnly] says, have as many of their own, and so has each standby.
	MaxConns int
	// MaxServerConns bounds those to all the nodes of one server; 0 means four times MaxConns.
	MaxServerConns int
	// MaxIdleTime and MaxLifetime say when an unused connection is closed; 0 means 5 minutes and an hour.
	MaxIdleTime, MaxLifetime time.Duration
	// OnCall hears of each statement outside a transaction, once it has a result
	// or a first row, and of each transaction once it has begun.
	OnCall func(context.Context, migrate.CallEvent)
	// OnChange hears of each new topology, and OnError of a failure to follow it.
	OnChange func(topology.Document)
	OnError  func(error)
	// Logger hears of failures that no caller does, such as a standby that is down; nil means silence.
	Logger *slog.Logger
}

// OpenDB returns a cluster as one database, which behaves as go-sql-driver/mysql
// does. Each statement needs a context from [shardsql.WithKey]. ctx limits the
// first load of the topology; nodes are connected to as they are needed.
func OpenDB(ctx context.Context, topo topology.Store, cfg DBConfig) (*sql.DB, error) {
	connector, err := NewConnector(ctx, topo, cfg)
	if err != nil {
		return nil, err
	}
	return connector.DB(), nil
}

// NewConnector is [OpenDB] for wrappers that take a driver.Connector, such as otelsql.
func NewConnector(ctx context.Context, topo topology.Store, cfg DBConfig) (*shardsql.Connector, error) {
	return sqldriver.NewConnector(ctx, topo, mydriver.Dialect{Options: cfg.Options}, sqldriver.Config{
		DSN: cfg.DSN, Standbys: cfg.Standbys,
		MaxConns: cfg.MaxConns, MaxServerConns: cfg.MaxServerConns,
		MaxIdleTime: cfg.MaxIdleTime, MaxLifetime: cfg.MaxLifetime,
		OnCall: cfg.OnCall, OnChange: cfg.OnChange, OnError: cfg.OnError, Logger: cfg.Logger,
	})
}
