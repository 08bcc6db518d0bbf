package postgres

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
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

// A transaction takes a lock of one of these classes so that it can be found,
// even through a pooler. Nothing waits for them.
const (
	moverClass    = lockClass + 1 // with the low half of a move's epoch
	snapshotClass = lockClass + 2 // with a number of its own
)

func tagged(kind pgx.TxOptions, class, tag int32) pgx.TxOptions {
	kind.BeginQuery += fmt.Sprintf(`; SELECT pg_advisory_xact_lock_shared(%d, %d)`, class, tag)
	return kind
}

func evictable(kind pgx.TxOptions, scope migrate.Scope) pgx.TxOptions {
	if scope.Mover == 0 {
		return kind
	}
	return tagged(kind, moverClass, int32(scope.Mover))
}

// holdersSQL lists this database's advisory locks of the class $1.
const holdersSQL = `SELECT pid, objid::integer AS tag, virtualtransaction FROM pg_locks
	WHERE locktype = 'advisory' AND classid::integer = $1 AND objsubid = 2
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// Evict implements [migrate.Evictor]. To end another role's connections it needs
// pg_signal_backend, and without that its error names them.
func (s *Store) Evict(ctx context.Context, epoch uint64) error {
	var pids []int32
	const holders = ` FROM (` + holdersSQL + ` OFFSET 0) holders WHERE tag = $2`
	if err := s.pool.QueryRow(ctx, `SELECT array_agg(pid)`+holders, moverClass, int32(epoch)).Scan(&pids); err != nil || pids == nil {
		return wrap(err)
	}
	if _, err := s.pool.Exec(ctx, `SELECT pg_terminate_backend(pid)`+holders, moverClass, int32(epoch)); err != nil {
		return wrap(fmt.Errorf("ending the processes %v of move %d: %w", pids, epoch, err))
	}
	return nil
}

// readSnapshot runs a read that may last long, and ends it if it comes to keep
// another process waiting for a table.
func (s *Store) readSnapshot(ctx context.Context, scope migrate.Scope, fn func(pgx.Tx) error) error {
	tag := rand.Int32()
	done, waiter := make(chan struct{}), make(chan int32, 1)
	go func() { waiter <- s.giveWay(ctx, tag, done) }()
	err := func() error {
		defer close(done)
		return s.transact(ctx, tagged(evictable(reading, scope), snapshotClass, tag), fn)
	}()
	if err == nil || errors.Is(err, errStopped) {
		return err
	}
	if pid := <-waiter; pid != 0 {
		return fmt.Errorf("%w: the copy gave way to process %d, which needs a table to itself", migrate.ErrSchemaChanged, pid)
	}
	return err
}

// giveWay returns the process for whose sake it ended the tagged snapshot, or 0.
// It has a connection of its own, since copies may be using all of the pool's.
func (s *Store) giveWay(ctx context.Context, tag int32, done <-chan struct{}) (waiter int32) {
	const query = `SELECT pid FROM (
		SELECT waiting.pid, reader.pid AS reader FROM (` + holdersSQL + `) reader, pg_locks waiting
		WHERE tag = $2 AND waiting.locktype = 'relation' AND NOT waiting.granted AND reader.pid = ANY (pg_blocking_pids(waiting.pid))
		LIMIT 1) found WHERE pg_terminate_backend(reader)`
	var own *pgxpool.Pool
	for ticks := time.Tick(50 * time.Millisecond); waiter == 0; {
		select {
		case <-done:
			return 0
		case <-ticks:
		}
		if own == nil {
			cfg := s.pool.Config()
			cfg.MinConns, cfg.MinIdleConns, cfg.MaxConns = 0, 0, 1
			own, _ = pgxpool.NewWithConfig(ctx, cfg) // it fails only for a size below 1
			defer own.Close()
		}
		brief, cancel := context.WithTimeout(ctx, 5*time.Second)
		_ = own.QueryRow(brief, query, snapshotClass, tag).Scan(&waiter) // after a failure, the next tick tries again
		cancel()
	}
	return waiter
}

// A replication origin serves one session at a time, and holds one of the
// server's few slots for good, so a database's movers share a handful.
const (
	createOrigins = `DO $$ BEGIN
		PERFORM pg_replication_origin_create('sharding_' || n) FROM generate_series(1, 4) n WHERE pg_replication_origin_oid('sharding_' || n) IS NULL;
	EXCEPTION WHEN unique_violation THEN NULL; END $$`
	takeOrigin = `; DO $$ BEGIN LOOP
		FOR n IN 1..4 LOOP
			BEGIN
				PERFORM pg_replication_origin_session_setup('sharding_' || n);
				RETURN;
			EXCEPTION
				WHEN object_in_use THEN NULL;
				WHEN configuration_limit_exceeded THEN IF n = 1 THEN RAISE; END IF;
			END;
		END LOOP;
		PERFORM pg_sleep(0.002);
	END LOOP; END $$`
)

// moveRows runs a transaction that adds or removes rows without their being new
// or deleted. Where logical decoding is on and the role may, it has an origin of
// its own, so that consumers can leave it out.
func (s *Store) moveRows(ctx context.Context, scope migrate.Scope, fn func(pgx.Tx) error) error {
	kind := evictable(writingByIndex, scope)
	known, err := s.check(ctx)
	if err != nil {
		return err
	}
	if !known.origins {
		return s.transact(ctx, kind, fn)
	}
	// The origin is the session's. It is given up in the same message as the commit,
	// before a pooler can lend the session out, and after a failure the session ends.
	kind.BeginQuery += takeOrigin
	kind.CommitQuery = `COMMIT; SELECT pg_replication_origin_session_reset()`
	return wrap(s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if _, err := conn.Exec(ctx, createOrigins); err != nil {
			return err
		}
		tx, err := conn.BeginTx(ctx, kind)
		if err == nil {
			err = fn(tx)
		}
		if err == nil {
			_, err = tx.Exec(ctx, `SET CONSTRAINTS ALL IMMEDIATE`)
		}
		if err == nil {
			err = tx.Commit(ctx)
		}
		if err != nil {
			_ = conn.Conn().Close(ctx) // err says more
		}
		return err
	}))
}
