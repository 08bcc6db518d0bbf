package transfer

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// A replication origin serves one session at a time, and holds one of the
// server's few slots for good, so movers share a handful.
const (
	// Each is committed alone, since a rival waits for its name while holding the lock that the next one needs.
	createOrigins = `DO $$ BEGIN FOR n IN 1..4 LOOP
		CONTINUE WHEN pg_replication_origin_oid('sharding_' || n) IS NOT NULL;
		BEGIN
			PERFORM pg_replication_origin_create('sharding_' || n);
		EXCEPTION WHEN unique_violation THEN NULL; END;
		COMMIT;
	END LOOP; END $$`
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
	kind := evictable(pgdb.WritingByIndex, scope)
	known, err := s.db.Check(ctx)
	if err != nil {
		return err
	}
	if !known.Origins {
		return s.db.Transact(ctx, kind, fn)
	}
	// The origin is the session's. It is given up in the same message as the commit,
	// before a pooler can lend the session out, and after a failure the session ends.
	kind.BeginQuery += takeOrigin
	kind.CommitQuery = `COMMIT; SELECT pg_replication_origin_session_reset()`
	return pgdb.Wrap(s.db.Pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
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
