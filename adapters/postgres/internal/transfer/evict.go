package transfer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

func evictable(kind pgx.TxOptions, scope migrate.Scope) pgx.TxOptions {
	if scope.Mover == 0 {
		return kind
	}
	return pgdb.Evictable(kind, scope.Mover)
}

// Evict implements [migrate.Evictor]. To end another role's connections it needs
// pg_signal_backend, and without that its error names them.
func (s *Store) Evict(ctx context.Context, epoch uint64) error {
	var pids []int32
	const holders = ` FROM (` + pgdb.HoldersSQL + ` OFFSET 0) holders WHERE tag = $2`
	if err := s.db.Pool.QueryRow(ctx, `SELECT array_agg(pid)`+holders, pgdb.MoverClass, int32(epoch)).Scan(&pids); err != nil || pids == nil {
		return pgdb.Wrap(err)
	}
	if _, err := s.db.Pool.Exec(ctx, `SELECT pg_terminate_backend(pid)`+holders, pgdb.MoverClass, int32(epoch)); err != nil {
		return pgdb.Wrap(fmt.Errorf("ending the processes %v of move %d: %w", pids, epoch, err))
	}
	return nil
}

// readSnapshot runs a read that may last long, and ends it if it comes to keep
// another process waiting for a table.
func (s *Store) readSnapshot(ctx context.Context, scope migrate.Scope, fn func(pgx.Tx) error) error {
	return s.inSnapshot(ctx, pgdb.Reading, scope, fn)
}

func (s *Store) inSnapshot(ctx context.Context, kind pgx.TxOptions, scope migrate.Scope, fn func(pgx.Tx) error) error {
	tag := rand.Int32()
	done, waiter := make(chan struct{}), make(chan int32, 1)
	go func() { waiter <- s.giveWay(ctx, tag, done) }()
	err := func() error {
		defer close(done)
		return s.db.Transact(ctx, pgdb.Tagged(evictable(kind, scope), pgdb.SnapshotClass, tag), fn)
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
		SELECT waiting.pid, reader.pid AS reader FROM (` + pgdb.HoldersSQL + `) reader, pg_locks waiting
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
			cfg := s.db.Pool.Config()
			cfg.MinConns, cfg.MinIdleConns, cfg.MaxConns = 0, 0, 1
			own, _ = pgxpool.NewWithConfig(ctx, cfg) // it fails only for a size below 1
			defer own.Close()
		}
		brief, cancel := context.WithTimeout(ctx, 5*time.Second)
		_ = own.QueryRow(brief, query, pgdb.SnapshotClass, tag).Scan(&waiter) // after a failure, the next tick tries again
		cancel()
	}
	return waiter
}
