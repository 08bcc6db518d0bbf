// Package postgres lets package migrate move the rows of your own PostgreSQL
// tables between databases while they are in use.
//
// Call [Setup] once on each database, and give a [Store] for each to
// migrate.NewMover and migrate.NewClient. A database that already has rows also
// needs [Store.Adopt].
package postgres

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// SkipDurabilityCheck accepts settings and unlogged tables with which a
	// crash loses committed writes, and so may give a slot two owners.
	SkipDurabilityCheck bool
	// Lazy puts off the checks of [NewStore] until the store is first used, so
	// that a service can start while one of its nodes is down.
	Lazy bool
}

// A Store is one database. It is safe for concurrent use.
type Store struct {
	pool   *pgxpool.Pool
	cfg    Config
	traits atomic.Pointer[traits] // nil until the server has passed its checks
}

var (
	_ migrate.Store      = (*Store)(nil)
	_ migrate.Guard[*Tx] = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. It fails
// with [ErrSettings] if the server is a standby or does not make commits durable.
func NewStore(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Store, error) {
	s := &Store{pool: pool, cfg: cfg}
	if !cfg.Lazy {
		if _, err := s.check(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close closes the store's pool.
func (s *Store) Close() { s.pool.Close() }

// check examines the server, until it has passed once. Callers do not wait for
// each other, since each has its own deadline.
func (s *Store) check(ctx context.Context) (*traits, error) {
	if known := s.traits.Load(); known != nil {
		return known, nil
	}
	known, err := readTraits(ctx, s.pool, s.cfg)
	if err != nil {
		return nil, err
	}
	if known.standby {
		return nil, fmt.Errorf("%w: it is a standby, whose fences may be out of date", ErrSettings)
	}
	s.traits.Store(known)
	return known, nil
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// settings make every database print and parse a value alike, make a row that a
// policy would hide an error instead of a loss, and lift the role's time limits.
// The pass lets the transaction's rows by the triggers.
const settings = `;
	SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL intervalstyle = 'postgres';
	SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
	SET LOCAL lc_monetary = 'C'; SET LOCAL xmloption = 'content'; SET LOCAL array_nulls = on;
	SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL sharding.pass = 'mover';
	SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
	SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL`

// The kinds of transaction that a mover runs. A paused mover must not keep its
// locks, but a rate limit may leave its snapshot idle for long.
var (
	writing = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED` + settings +
		`; SET LOCAL idle_in_transaction_session_timeout = '5s'`}
	reading = pgx.TxOptions{BeginQuery: beginSnapshot + settings + `; SET LOCAL idle_in_transaction_session_timeout = 0`}
)

// byIndex keeps a statement's time from depending on the size of the table,
// however stale the planner's statistics are after a bulk copy or purge.
const byIndex = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
	SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off`

func (s *Store) transact(ctx context.Context, kind pgx.TxOptions, fn func(pgx.Tx) error) error {
	if _, err := s.check(ctx); err != nil {
		return err
	}
	return wrap(pgx.BeginTxFunc(ctx, s.pool, kind, fn))
}
