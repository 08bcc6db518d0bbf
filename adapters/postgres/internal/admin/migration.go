package admin

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A migration implements [sqladmin.Migration], with a row of sharding.migrations on each node.
type migration struct {
	sqladmin.Script
	digest string
}

// Compile implements [sqladmin.Engine].
func (Engine) Compile(script sqladmin.Script) (sqladmin.Migration, error) {
	return &migration{script, sqlschema.Digest([]string{script.SQL}, script.Args...)}, nil
}

// The states of a migration on one node.
const (
	started  = "started"
	applied  = "applied"
	finished = "finished" // on every node
)

// An entry is a row of sharding.migrations, or the lack of one.
type entry struct {
	Digest, State string
	LastKey       *string `json:"last_key"`
	Found         map[string]string
}

func (m *migration) State(ctx context.Context, db sqladmin.Database) (sqladmin.MigrationState, error) {
	var e entry
	err := db.(database).Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		e, err = m.load(ctx, tx)
		return err
	})
	if err == nil && e.State != "" && e.Digest != m.digest {
		err = sqladmin.ErrOtherSQL
	}
	return map[string]sqladmin.MigrationState{started: sqladmin.Started, applied: sqladmin.Applied, finished: sqladmin.Finished}[e.State], err
}

func (m *migration) Apply(ctx context.Context, db, first sqladmin.Database) error {
	if m.Kind == sqladmin.Backfill {
		return m.backfill(ctx, db.(database))
	}
	return m.runScript(ctx, db.(database), first.(database))
}

func (m *migration) Finish(ctx context.Context, db sqladmin.Database) error {
	return db.(database).Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error { return m.save(ctx, tx, entry{State: finished}) })
}

func (m *migration) load(ctx context.Context, tx pgx.Tx) (e entry, err error) {
	err = tx.QueryRow(ctx, `SELECT to_json(m) FROM sharding.migrations m WHERE name = $1`, m.Name).Scan(&e)
	if errors.Is(err, pgx.ErrNoRows) {
		return e, nil
	}
	return e, err
}

func (m *migration) save(ctx context.Context, tx pgx.Tx, e entry) error {
	found, err := json.Marshal(e.Found)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.migrations (name, digest, state, last_key, found) VALUES ($1, $2, $3, $4, $5::text::jsonb)
			ON CONFLICT (name) DO UPDATE SET state = excluded.state, last_key = excluded.last_key`,
			m.Name, m.digest, e.State, e.LastKey, string(found))
	}
	return err
}

// migrating keeps the role's own settings for the user's SQL, but for its time limits.
var migrating = exclusive(pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL sharding.maintenance = 'on'; SET LOCAL row_security = off;
	SELECT set_config(name, '0', true) FROM pg_settings
	WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')`})

// exclusive marks a transaction that may be idle for long, so that it can be ended if its process stalls.
func exclusive(kind pgx.TxOptions) pgx.TxOptions { return pgdb.Evictable(kind, migrate.ExclusiveWork) }

// longLockWait is the longest that a migration comes to wait for one lock. It may be
// after a row, and each new try repeats all its work.
const longLockWait = time.Second

// ForgetMigration deletes a migration's record, and undoes nothing.
func (db database) ForgetMigration(ctx context.Context, name string) error {
	return db.write(ctx, `DELETE FROM sharding.migrations WHERE name = $1`, name)
}

func (m *migration) claim(ctx context.Context, tx pgx.Tx) (entry, error) {
	if _, err := tx.Exec(ctx, `LOCK sharding.migrations IN EXCLUSIVE MODE`); err != nil {
		return entry{}, err
	}
	return m.load(ctx, tx)
}
