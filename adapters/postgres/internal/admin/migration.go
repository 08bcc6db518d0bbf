package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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
	if script.Kind == sqladmin.Backfill && !strings.Contains(script.SQL, "$1") {
		return nil, fmt.Errorf("%w backfill: it must keep to its slots, with sharding_slot = ANY($1)", migrate.ErrInvalid)
	}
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
	NextSlot      int `json:"next_slot"`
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
		return m.runBySlot(ctx, db.(database))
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
		_, err = tx.Exec(ctx, `INSERT INTO sharding.migrations VALUES ($1, $2, $3, $4, $5::text::jsonb)
			ON CONFLICT (name) DO UPDATE SET state = excluded.state, next_slot = excluded.next_slot`,
			m.Name, m.digest, e.State, e.NextSlot, string(found))
	}
	return err
}

// migrating keeps the role's own settings for the user's SQL, but for its time limits.
var migrating = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL sharding.maintenance = 'on'; SET LOCAL row_security = off;
	SELECT set_config(name, '0', true) FROM pg_settings
	WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')`}

// longLockWait is the longest that a migration comes to wait for one lock. It may be
// after a row, and each new try repeats all its work.
const longLockWait = time.Second

func (m *migration) runBySlot(ctx context.Context, node database) error {
	const aim = 100 * time.Millisecond
	d, err := node.describe(ctx)
	if err != nil {
		return err
	}
	for _, r := range d.OfKind(sqlschema.Sharded) {
		if !r.Adopted() {
			return migrate.RemedyAdopt.Errorf("%w: table %s may have rows without a slot", sqlschema.ErrSchema, r)
		}
	}
	var e entry
	for size := 1; e.State != applied; {
		began := time.Now()
		err := pgdb.AlterWaiting(ctx, node.Pool, migrating, longLockWait, func(tx pgx.Tx) (err error) {
			e, err = m.runSlots(ctx, tx, size)
			return err
		})
		if err != nil {
			return err
		}
		if took := time.Since(began); took < aim/2 {
			size *= 2
		} else if took > aim {
			size = max(1, size/2)
		}
	}
	return nil
}

// runSlots reads how far the backfill is under a lock, in case a rival that was
// taken for dead is still at it.
func (m *migration) runSlots(ctx context.Context, tx pgx.Tx, size int) (entry, error) {
	e, err := m.claim(ctx, tx)
	if err != nil || e.State == applied || e.State == finished {
		return entry{State: applied}, err
	}
	var slots []int
	err = tx.QueryRow(ctx, `SELECT ARRAY(SELECT slot FROM sharding.fences WHERE state = 'serving' AND slot >= $1 ORDER BY slot LIMIT $2)`,
		e.NextSlot, size).Scan(&slots)
	if e.State = applied; err == nil && len(slots) > 0 {
		e = entry{State: started, NextSlot: slots[len(slots)-1] + 1}
		_, err = tx.Exec(ctx, m.SQL, slots)
	}
	if err != nil {
		return e, err
	}
	return e, m.save(ctx, tx, e)
}

func (m *migration) claim(ctx context.Context, tx pgx.Tx) (entry, error) {
	if _, err := tx.Exec(ctx, `LOCK sharding.migrations IN EXCLUSIVE MODE`); err != nil {
		return entry{}, err
	}
	return m.load(ctx, tx)
}
