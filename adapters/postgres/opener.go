package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

// Opener returns a function for [migrate.NewMover] that opens each node lazily. The
// nodes of one server share Config.MaxServerConns connections, which close when they
// have been idle for a second. That replaces the pool settings of dsn.
func Opener(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (*Store, error) {
	limit := &sqladmin.ConnLimit{Limit: cfg.MaxServerConns}
	return func(node sharding.Node) (*Store, error) {
		if cfg.MaxServerConns < 0 {
			return nil, fmt.Errorf("postgres: %w config: MaxServerConns is %d", migrate.ErrInvalid, cfg.MaxServerConns)
		}
		options, err := pgdb.ParseDSN(dsn(node))
		if err != nil {
			return nil, err
		}
		var pool *pgxpool.Pool
		ctx := context.Background()
		options.MinConns, options.MinIdleConns, options.MaxConns = 0, 0, math.MaxInt16 // the ConnLimit applies instead
		options.MaxConnIdleTime, options.HealthCheckPeriod = time.Second, time.Second
		options.ConnConfig.DialFunc = limit.Dialer(options.ConnConfig.ConnectTimeout, func() {
			for _, conn := range pool.AcquireAllIdle(ctx) {
				_ = conn.Hijack().Close(ctx) // it fails only to say goodbye
			}
		})
		if pool, err = pgxpool.NewWithConfig(ctx, options); err != nil {
			return nil, pgdb.Wrap(err)
		}
		return newStore(pool, cfg), nil
	}
}
