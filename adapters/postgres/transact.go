package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// settings make every database print and parse a value alike, make a row that a
// policy would hide an error instead of a loss, and lift the role's time limits.
// The pass lets the transaction's rows by the triggers; the first release's need none, and would fail on it.
const settings = `;
	SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL intervalstyle = 'postgres';
	SET LOCAL timezone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
	SET LOCAL lc_monetary = 'C'; SET LOCAL xmloption = 'content'; SET LOCAL array_nulls = on;
	SET LOCAL row_security = off; SET LOCAL jit = off;
	SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
	SELECT set_config('sharding.pass', 'mover', true) FROM pg_proc WHERE proname = 'stray' AND pronamespace = to_regnamespace('sharding');
	SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL`

// The kinds of transaction that a mover runs. A paused mover must not keep its
// locks, but a rate limit may leave its snapshot idle for long.
var (
	writing = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED` + settings +
		`; SET LOCAL idle_in_transaction_session_timeout = '5s'`}
	reading = pgx.TxOptions{BeginQuery: beginSnapshot + settings + `; SET LOCAL idle_in_transaction_session_timeout = 0`}

	writingByIndex = pgx.TxOptions{BeginQuery: writing.BeginQuery + `;` + byIndex}
	readingByIndex = pgx.TxOptions{BeginQuery: reading.BeginQuery + `;` + byIndex}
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
