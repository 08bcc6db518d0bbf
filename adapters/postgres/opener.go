package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/dialect"
)

// Opener returns a function for [migrate.NewMover] that opens each node lazily. The
// nodes of one server share Config.MaxServerConns connections, which close when they
// have been idle for a second. That replaces the pool settings of dsn.
func Opener(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (*Store, error) {
	door := &dialect.Doorman{Limit: cfg.MaxServerConns}
	return func(node sharding.Node) (*Store, error) {
		if cfg.MaxServerConns < 0 {
			return nil, fmt.Errorf("postgres: %w config: MaxServerConns is %d", migrate.ErrInvalid, cfg.MaxServerConns)
		}
		options, err := pgxpool.ParseConfig(dsn(node))
		if err != nil {
			return nil, fmt.Errorf("postgres: %w config: %w", migrate.ErrInvalid, err)
		}
		s, ctx := &Store{cfg: cfg}, context.Background()
		options.MinConns, options.MinIdleConns, options.MaxConns = 0, 0, math.MaxInt16 // the doorman is the limit
		options.MaxConnIdleTime, options.HealthCheckPeriod = time.Second, time.Second
		options.ConnConfig.DialFunc = door.Dialer(options.ConnConfig.ConnectTimeout, func() {
			for _, conn := range s.pool.AcquireAllIdle(ctx) {
				_ = conn.Hijack().Close(ctx) // it fails only to say goodbye
			}
		})
		if s.pool, err = pgxpool.NewWithConfig(ctx, options); err != nil {
			return nil, wrap(err)
		}
		return s, nil
	}
}
