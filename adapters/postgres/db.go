package postgres

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// DBConfig configures [OpenDB]. Only DSN is required.
type DBConfig struct {
	// DSN says how to reach a node, so that credentials stay out of the topology.
	DSN func(sharding.Node) string
	// Options are those of pgx's own driver. stdlib.OptionBeforeConnect can set
	// a tracer, and stdlib.OptionAfterConnect can register types.
	Options []stdlib.OptionOpenDB

	// The rest are as in [shardsql.Config].

	Standbys                 func(sharding.Node) []string
	MaxConns, MaxServerConns int
	MaxIdleTime, MaxLifetime time.Duration
	Events                   func(context.Context, migrate.CallEvent)
	OnChange                 func(topology.Document)
	OnError                  func(error)
	Logger                   *slog.Logger
}

// OpenDB returns a cluster as one database, which behaves as pgx's own driver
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
	return shardsql.NewConnector(ctx, topo, sqlDialect{cfg.Options}, shardsql.Config{
		DSN: cfg.DSN, Standbys: cfg.Standbys,
		MaxConns: cfg.MaxConns, MaxServerConns: cfg.MaxServerConns,
		MaxIdleTime: cfg.MaxIdleTime, MaxLifetime: cfg.MaxLifetime,
		Events: cfg.Events, OnChange: cfg.OnChange, OnError: cfg.OnError, Logger: cfg.Logger,
	})
}
