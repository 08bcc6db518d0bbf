package pgdb

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/internal/sqlschema"
)

// Settings make every database print and parse a value alike, lift the role's time
// limits, and tell the triggers that the transaction is a mover's.
const Settings = `;
	SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL intervalstyle = 'postgres';
	SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
	SET LOCAL lc_monetary = 'C'; SET LOCAL xmloption = 'content'; SET LOCAL array_nulls = on;
	SET LOCAL row_security = on; SET LOCAL jit = off; SET LOCAL work_mem = '64MB';
	SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
	SET LOCAL sharding.call = 'm';
	SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL`

// The kinds of transaction that a mover runs. A paused mover must not keep its
// locks, but a rate limit may leave its snapshot idle for long.
var (
	Writing = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED` + Settings +
		`; SET LOCAL idle_in_transaction_session_timeout = '5s'`}
	Reading = pgx.TxOptions{BeginQuery: BeginSnapshot + Settings + `; SET LOCAL idle_in_transaction_session_timeout = 0`}
	// Listing writes what it finds in one snapshot.
	Listing = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL REPEATABLE READ` + Settings + MayIdle}

	WritingByIndex = pgx.TxOptions{BeginQuery: Writing.BeginQuery + `;` + ByIndex}
)

// ByIndex keeps a statement's time from depending on the size of the table,
// however stale the planner's statistics are after a bulk copy or purge.
const ByIndex = `SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
	SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off`

// BeginSnapshot begins a transaction that reads one instant.
const BeginSnapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`

// SilenceTriggers keeps triggers, rules and foreign keys from taking a row that
// is only being moved for one that the application has changed.
func SilenceTriggers(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica`)
	if SQLState(err) == Denied {
		return fmt.Errorf("%w: with triggers, rules, or foreign keys that are circular or NOT VALID, the role needs "+
			"GRANT SET ON PARAMETER session_replication_role: %w", sqlschema.ErrSchema, err)
	}
	return err
}

// TrySilencing is [SilenceTriggers] if the role may. Hosted services grant that in
// ways that no function reports.
func TrySilencing(ctx context.Context, tx pgx.Tx) (silenced bool, err error) {
	err = pgx.BeginFunc(ctx, tx, func(attempt pgx.Tx) error { return SilenceTriggers(ctx, attempt) })
	if errors.Is(err, sqlschema.ErrSchema) {
		return false, nil
	}
	return err == nil, err
}

// ReadQualified runs a query of the system catalogs so that it spells names
// alike in every database, whatever the search path.
func ReadQualified[T any](ctx context.Context, tx pgx.Tx, query string, args ...any) ([]T, error) {
	var path string
	err := tx.QueryRow(ctx, `SELECT old, set_config('search_path', 'pg_catalog', true)
		FROM (SELECT current_setting('search_path') OFFSET 0) before (old)`).Scan(&path, nil)
	if err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, query, args...)
	found, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		return nil, err
	}
	_, err = tx.Exec(ctx, `SELECT set_config('search_path', $1, true)`, path)
	return found, err
}

// MayIdle follows [Settings] in a transaction that waits for other work.
const MayIdle = `; SET LOCAL idle_in_transaction_session_timeout = 0`

// Loading is [Writing] for a transaction that waits while another database is read.
var Loading = pgx.TxOptions{BeginQuery: Writing.BeginQuery + MayIdle}

// A Querier is a pool, a connection or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
