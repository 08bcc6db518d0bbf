package pgdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/internal/retry"
)

// The SQLSTATEs of a wait for a lock that came to nothing.
const (
	LockNotAvailable = "55P03"
	deadlockDetected = "40P01"
)

// ErrRaced has [Alter] try again: another session changed what the transaction had read.
var ErrRaced = errors.New("another session got in the way")

// briefLockWait is how long DDL waits for a lock, since every query on the table queues behind it.
const briefLockWait = 50 * time.Millisecond

// Alter runs DDL in a transaction, and tries again for its locks until ctx ends.
func Alter(ctx context.Context, pool *pgxpool.Pool, fn func(pgx.Tx) error) error {
	return AlterWaiting(ctx, pool, Writing, briefLockWait, fn)
}

// AlterWaiting is [Alter] with a wait for each lock that grows, from try to try, to longest.
func AlterWaiting(ctx context.Context, pool *pgxpool.Pool, kind pgx.TxOptions, longest time.Duration, fn func(pgx.Tx) error) error {
	lockedOut := func(err error) bool {
		var failure *pgconn.PgError
		roleDropped := errors.As(err, &failure) && failure.Routine == "shdepLockAndCheckObject" // while it was being given a right
		return SQLState(err) == LockNotAvailable || SQLState(err) == deadlockDetected || roleDropped || errors.Is(err, ErrRaced)
	}
	try := -1
	return Wrap(retry.Backoff{First: 250 * time.Millisecond}.Do(ctx, lockedOut, func() error {
		return pgx.BeginTxFunc(ctx, pool, kind, func(tx pgx.Tx) error {
			if try++; try > 0 {
				if err := displaceAutovacuum(ctx, tx); err != nil {
					return err
				}
			}
			wait := min(briefLockWait*time.Duration(1+try/2), longest)
			if _, err := tx.Exec(ctx, fmt.Sprint(`SET LOCAL lock_timeout = `, wait.Milliseconds())); err != nil {
				return err
			}
			return fn(tx)
		})
	}))
}

// displaceAutovacuum takes the tables that autovacuum is working on. It gives way
// only to a lock that has waited for deadlock_timeout, and this is one that no
// query queues behind. A vacuum that prevents wraparound never gives way.
func displaceAutovacuum(ctx context.Context, tx pgx.Tx) error {
	rows, _ := tx.Query(ctx, `SELECT DISTINCT c.oid::regclass::text FROM pg_locks l
		JOIN pg_stat_activity a ON a.pid = l.pid AND a.usesysid IS NULL AND a.datname = current_database()
		JOIN pg_class c ON c.oid = l.relation AND c.relkind = 'r' AND c.relnamespace <> 'pg_catalog'::regnamespace
		WHERE l.mode = 'ShareUpdateExclusiveLock' AND pg_has_role(c.relowner, 'USAGE')`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for _, name := range tables {
		err := pgx.BeginFunc(ctx, tx, Statement(ctx, `
			SELECT set_config('lock_timeout', (2 * setting::integer)::text, true) FROM pg_settings WHERE name = 'deadlock_timeout';
			LOCK ONLY `+name+` IN SHARE UPDATE EXCLUSIVE MODE`))
		if err != nil && SQLState(err) != LockNotAvailable {
			return err
		}
	}
	return nil
}

// Statement returns the body of a transaction that runs only this SQL.
func Statement(ctx context.Context, sql string) func(pgx.Tx) error {
	return func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}
}

// RunAlone runs a statement that no transaction may enclose, free of the role's
// time limits. Only a session can lift those, so it puts them back.
func RunAlone(ctx context.Context, pool *pgxpool.Pool, sql string) error {
	return Wrap(pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var lift, restore string
		err := conn.QueryRow(ctx, `SELECT coalesce(string_agg(format('SET %s = 0;', name), ''), ''),
				coalesce(string_agg(format('SET %s = %s;', name, setting), ''), '')
			FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout') AND setting <> '0'`).Scan(&lift, &restore)
		if err != nil {
			return err
		}
		if _, err = conn.Exec(ctx, lift); err == nil {
			_, err = conn.Exec(ctx, sql)
		}
		if _, failed := conn.Exec(ctx, restore); failed != nil {
			_ = conn.Conn().Close(ctx) // which is all that keeps it out of the pool
		}
		return err
	}))
}
