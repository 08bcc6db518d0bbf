// Package postgres lets package migrate move the rows of your own PostgreSQL
// tables between databases while they are in use.
//
// Call [Setup] once on each database, and give a [Store] for each to
// migrate.NewMover and migrate.NewClient. A database that already has rows also
// needs [Store.Adopt].
package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
)

// format is the version of schema.sql.
const format = 1

var (
	// ErrSchema means that a database's tables, as they are defined or filled,
	// cannot be guarded or moved. The message says what to change.
	ErrSchema = errors.New("postgres: unsuitable schema")
	// ErrSettings means that a server's settings could lose a write or rewind a fence.
	ErrSettings = errors.New("postgres: unsafe server settings")
	// ErrFormat means that a database was set up in a format that this release does not know.
	ErrFormat = errors.New("postgres: unknown fence format")
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// SkipDurabilityCheck accepts settings and unlogged tables with which a
	// crash loses committed writes, and so may give a slot two owners.
	SkipDurabilityCheck bool
}

// A Store is one database. It is safe for concurrent use.
type Store struct {
	pool *pgxpool.Pool
	cfg  Config
}

var (
	_ migrate.Store      = (*Store)(nil)
	_ migrate.Guard[*Tx] = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. It fails
// with [ErrSettings] if the server is a standby or does not make commits durable.
func NewStore(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Store, error) {
	var standby, installed bool
	var encoding string
	var disabled []string
	err := pool.QueryRow(ctx, `
		SELECT pg_is_in_recovery(), to_regclass('sharding.store') IS NOT NULL, current_setting('client_encoding'),
			ARRAY(SELECT name FROM unnest('{fsync,full_page_writes,synchronous_commit}'::text[]) name
				WHERE current_setting(name) = 'off')`).Scan(&standby, &installed, &encoding, &disabled)
	switch {
	case err != nil:
		return nil, wrap(err)
	case standby:
		return nil, fmt.Errorf("%w: it is a standby, whose fences may be out of date", ErrSettings)
	case len(disabled) > 0 && !cfg.SkipDurabilityCheck:
		return nil, fmt.Errorf("%w: turn on %v, or set Config.SkipDurabilityCheck", ErrSettings, disabled)
	case encoding != "UTF8": // the application and the mover would spell a key differently
		return nil, fmt.Errorf("%w: client_encoding is %s; connect with client_encoding=UTF8", ErrSettings, encoding)
	case !installed:
		return nil, fmt.Errorf("%w: the database has no fence tables; call Setup", ErrSchema)
	}
	if err := checkFormat(ctx, pool); err != nil {
		return nil, wrap(err)
	}
	return &Store{pool: pool, cfg: cfg}, nil
}

// Close closes the store's pool.
func (s *Store) Close() { s.pool.Close() }

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func checkFormat(ctx context.Context, db querier) error {
	var found int
	if err := db.QueryRow(ctx, `SELECT format FROM sharding.store`).Scan(&found); err != nil {
		return err
	}
	if found != format {
		return fmt.Errorf("%w: the fence tables have format %d, and this release knows only %d", ErrFormat, found, format)
	}
	return nil
}

// settings make every database print and parse a value alike, and make a row
// that a policy would hide an error instead of a loss.
const settings = `;
	SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL intervalstyle = 'postgres';
	SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
	SET LOCAL lc_monetary = 'C'; SET LOCAL xmloption = 'content'; SET LOCAL array_nulls = on;
	SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL statement_timeout = 0`

// The kinds of transaction that a mover runs. A paused mover must not keep its
// locks, but a rate limit may leave its snapshot idle for long.
var (
	writing = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED` + settings +
		`; SET LOCAL idle_in_transaction_session_timeout = '5s'`}
	reading = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY` + settings +
		`; SET LOCAL idle_in_transaction_session_timeout = 0`}
)

// byIndex keeps a statement's time from depending on the size of the table,
// however stale the planner's statistics are after a bulk copy or purge.
const byIndex = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
	SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off`

func (s *Store) transact(ctx context.Context, kind pgx.TxOptions, fn func(pgx.Tx) error) error {
	return wrap(pgx.BeginTxFunc(ctx, s.pool, kind, fn))
}

// The SQLSTATEs that schema.sql raises.
const (
	fenced      = "SH001"
	wrongScheme = "SH002"
	wrongSlot   = "SH003"
)

var sentinels = map[string]error{fenced: migrate.ErrFenced, wrongScheme: migrate.ErrScheme, wrongSlot: migrate.ErrWrongSlot}

// wrap gives an error its sentinel, or else the package's name.
func wrap(err error) error {
	if err == nil {
		return nil
	}
	for _, known := range []error{ErrSchema, ErrFormat, migrate.ErrFenced, migrate.ErrScheme, migrate.ErrWrongSlot} {
		if errors.Is(err, known) {
			return err
		}
	}
	if sentinel := sentinels[sqlState(err)]; sentinel != nil {
		return fmt.Errorf("%w: %w", sentinel, err)
	}
	return fmt.Errorf("postgres: %w", err)
}

func sqlState(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}
