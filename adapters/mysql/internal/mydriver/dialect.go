// Package mydriver is the connection behind OpenDB: go-sql-driver/mysql's own, with each statement admitted first.
package mydriver

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

// Dialect connects with the options of go-sql-driver/mysql.
type Dialect struct{ Options []mysql.Option }

// Server implements [sqldriver.Dialect].
func (Dialect) Server(dsn string) (string, error) {
	cfg, err := mydb.ParseDSN(dsn)
	if err != nil {
		return "", fmt.Errorf("%w config: %w", migrate.ErrInvalid, err)
	}
	return cfg.Addr, nil
}

// NeedsNoKey lets through the query with which GORM opens a database.
func (Dialect) NeedsNoKey(query string) bool { return strings.EqualFold(query, "SELECT VERSION()") }

func (s *session) Text(ctx context.Context, query string) (string, error) {
	return Text(ctx, s.DriverConn, query)
}

// Connect implements [sqldriver.Dialect].
func (d Dialect) Connect(ctx context.Context, dsn string) (sqldriver.Session, error) {
	cfg, err := mydb.ParseDSN(dsn)
	if err == nil {
		err = cfg.Apply(d.Options...)
	}
	if err != nil {
		return nil, fmt.Errorf("%w config: %w", migrate.ErrInvalid, err)
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, mydb.Wrap(err)
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return nil, mydb.Wrap(err)
	}
	s := &session{DriverConn: conn.(DriverConn), several: cfg.MultiStatements, interpolates: cfg.InterpolateParams}
	s.guard.Conn = plain{s.DriverConn}
	if s.guard.Node, err = guard.ReadNode(ctx, s.guard.Conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}
