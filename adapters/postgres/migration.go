package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// Migrate runs SQL statements on every node in turn, in one transaction each,
// while no move can start. Each node records the name, so repeating the call
// resumes it, and once it has finished does nothing. Until then moves are refused.
//
// The statements may rebuild a sharded table, or widen its key column. One that
// no transaction may enclose, such as CREATE INDEX CONCURRENTLY, must be alone.
// If they touch only reference tables, the first node's result is given to all.
func Migrate(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	m, err := newMigration(name, sql)
	if err != nil {
		return err
	}
	return m.everywhere(ctx, mover, m.runScript)
}

// WriteReference changes reference tables on every node with one statement. It
// is tried on all before any commits, and values such as now() are those of the
// first node. The name works as in [Migrate], so a failed call can be repeated.
func WriteReference(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error {
	m, err := newMigration(name, sql, args...)
	if err != nil {
		return err
	}
	m.write = true
	return m.everywhere(ctx, mover, m.runScript)
}

// Backfill runs a statement on every node for a few slots at a time, each in a
// short transaction. It must keep to them, with "sharding_slot = ANY($1)". The
// name works as in [Migrate]: however often it is resumed, each slot is done once.
func Backfill(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	m, err := newMigration(name, sql)
	if err != nil {
		return err
	}
	if !strings.Contains(m.sql, "$1") {
		return fmt.Errorf("%w backfill %q: it must keep to its slots, with sharding_slot = ANY($1)", migrate.ErrInvalid, name)
	}
	return m.everywhere(ctx, mover, m.runBySlot)
}

type migration struct {
	name, sql, digest string
	args              []any
	write             bool // it is a WriteReference
	members           []member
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

func newMigration(name, sql string, args ...any) (*migration, error) {
	sql, err := schema.Script(name, sql)
	if err != nil {
		return nil, err
	}
	return &migration{name: name, sql: sql, args: args, digest: schema.Digest([]string{sql}, args...)}, nil
}

func (m *migration) everywhere(ctx context.Context, mover *migrate.Mover, apply func(context.Context, member) error) error {
	err := exclusively(ctx, mover, func(ctx context.Context, members []member) error {
		m.members = members
		pending, err := m.begin(ctx)
		if err == nil && m.write {
			err = each(pending, func(node member) error { return m.rehearse(ctx, node) })
		}
		if err == nil {
			err = each(pending, func(node member) error { return apply(ctx, node) })
		}
		if err == nil {
			err = each(members, func(node member) error {
				return node.transact(ctx, writing, func(tx pgx.Tx) error { return m.save(ctx, tx, entry{State: finished}) })
			})
		}
		if err != nil || len(pending) == 0 {
			return err
		}
		return requireEqualReference(ctx, members)
	})
	if err != nil {
		return fmt.Errorf("migration %q: %w", m.name, err)
	}
	return nil
}

// begin returns the nodes that have yet to apply the migration. One that joined
// after it had finished has its effect already.
func (m *migration) begin(ctx context.Context) (pending []member, err error) {
	var over bool
	err = each(m.members, func(node member) error {
		var e entry
		err := alter(ctx, node.pool, func(tx pgx.Tx) (err error) {
			if err = requireRecords(ctx, tx); err == nil {
				e, err = m.load(ctx, tx)
			}
			return err
		})
		if err == nil && e.State != "" && e.Digest != m.digest {
			return fmt.Errorf("%w: other SQL has run under this name; give the new SQL a name of its own", migrate.ErrInvalid)
		}
		if over = over || e.State == finished; e.State != applied {
			pending = append(pending, node)
		}
		return err
	})
	if over {
		return nil, err
	}
	return pending, err
}

func (m *migration) load(ctx context.Context, tx pgx.Tx) (e entry, err error) {
	err = tx.QueryRow(ctx, `SELECT to_json(m) FROM sharding.migrations m WHERE name = $1`, m.name).Scan(&e)
	if errors.Is(err, pgx.ErrNoRows) {
		return e, nil
	}
	return e, err
}

// requireRecords adds what the first release's Setup did not.
func requireRecords(ctx context.Context, tx pgx.Tx) error {
	if _, err := readHeader(ctx, tx); err != nil {
		return err
	}
	d, err := describe(ctx, tx)
	if err != nil || d.recorded {
		return err
	}
	return d.record(ctx, tx)
}

func (m *migration) save(ctx context.Context, tx pgx.Tx, e entry) error {
	found, err := json.Marshal(e.Found)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.migrations VALUES ($1, $2, $3, $4, $5::text::jsonb)
			ON CONFLICT (name) DO UPDATE SET state = excluded.state, next_slot = excluded.next_slot`,
			m.name, m.digest, e.State, e.NextSlot, string(found))
	}
	return err
}

// migrating keeps the role's own settings for the user's SQL, but for its time limits.
var migrating = pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL sharding.maintenance = 'on'; SET LOCAL row_security = off;
	SELECT set_config(name, '0', true) FROM pg_settings
	WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')`}

// patiently is the longest that a migration comes to wait for one lock. It may be
// after a row, and each new try repeats all its work.
const patiently = time.Second

func (m *migration) runBySlot(ctx context.Context, node member) error {
	const aim = 100 * time.Millisecond
	d, err := node.describe(ctx)
	if err != nil {
		return err
	}
	for _, r := range d.ofKind(Sharded) {
		if !r.adopted() {
			return migrate.RemedyAdopt.Errorf("%w: table %s may have rows without a slot", ErrSchema, r)
		}
	}
	var e entry
	for size := 1; e.State != applied; {
		began := time.Now()
		err := insist(ctx, node.pool, migrating, patiently, func(tx pgx.Tx) (err error) {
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
		_, err = tx.Exec(ctx, m.sql, slots)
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
