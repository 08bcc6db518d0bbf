package postgres

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// traits are what the guard learns of a database before its first call. They
// stay safe to use if another process sets the database up again or upgrades it.
type traits struct {
	header
	standby  bool
	origins  bool // logical decoding is on, and the role may say where a change comes from
	keyTypes []keyType
}

// readTraits also checks the server's settings. It needs only the application's rights.
func readTraits(ctx context.Context, db querier, cfg Config) (*traits, error) {
	var known traits
	var installed bool
	var encoding string
	var disabled []string
	err := db.QueryRow(ctx, `
		SELECT pg_is_in_recovery(), to_regclass('sharding.store') IS NOT NULL, current_setting('client_encoding'),
			ARRAY(SELECT name FROM unnest('{fsync,full_page_writes,synchronous_commit}'::text[]) name
				WHERE current_setting(name) = 'off'), (`+keyTypesSQL+`),
			current_setting('wal_level') = 'logical' AND (SELECT bool_and(has_function_privilege('pg_replication_origin_' || name, 'EXECUTE'))
				FROM unnest('{create(text),oid(text),session_setup(text),session_reset()}'::text[]) name)`,
	).Scan(&known.standby, &installed, &encoding, &disabled, &known.keyTypes, &known.origins)
	switch {
	case err != nil:
		return nil, wrap(err)
	case len(disabled) > 0 && !cfg.SkipDurabilityCheck && !known.standby:
		return nil, migrate.RemedySkipDurability.Errorf("%w: turn on %v, or accept the risk", ErrSettings, disabled)
	case encoding != "UTF8": // the application and the mover would spell a key differently
		return nil, fmt.Errorf("%w: client_encoding is %s; connect with client_encoding=UTF8", ErrSettings, encoding)
	case !installed:
		return nil, errNotSetUp
	}
	if known.header, err = readHeader(ctx, db); err != nil {
		return nil, wrap(err)
	}
	return &known, nil
}

// admitSQL admits a call to a slot that is simply being served, and leaves all
// else to sharding.admit. It returns no row.
//
// The statement's snapshot is older than its lock, so the fence that it finds may
// be out of date. But xmax is read from the page after the lock is taken, and is
// zero only if nobody has begun to change that row. A mover that does so later
// sees the lock. That holds at every isolation level.
const admitSQL = `SELECT WHERE CASE WHEN pg_advisory_xact_lock_shared(1936224868, $2::integer) IS NULL THEN true
	WHEN (SELECT set_config('sharding.slot', $4, true) <> set_config('sharding.pass', $5, true) -- always true
		FROM sharding.fences WHERE slot = $2 AND state = 'serving' AND scheme = $1 AND xmax = 0) THEN false
	ELSE sharding.admit($1, $2, $3) IS NULL END`

// admit returns the statement that admits the transaction that it is sent in,
// which may be a pipeline's implicit one. It must come before the call's own.
func (t *traits) admit(call migrate.Call) *pgx.QueuedQuery {
	if !t.complete() {
		return &pgx.QueuedQuery{SQL: `SELECT sharding.admit($1, $2, $3)`, Arguments: []any{call.Keyspace.Scheme(), call.Slot, call.Key}}
	}
	slot := strconv.Itoa(call.Slot)
	return &pgx.QueuedQuery{SQL: admitSQL, Arguments: []any{call.Keyspace.Scheme(), call.Slot, call.Key, slot, slot + " " + call.Key}}
}

const beginSnapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`

// admitSnapshot admits a read-only transaction that has one snapshot, such as
// beginSnapshot's. It holds up no move, and is the only way to read a standby.
func admitSnapshot(keyspace migrate.Keyspace, slots []int) *pgx.QueuedQuery {
	return &pgx.QueuedQuery{SQL: `SELECT sharding.admit_view($1, $2)`, Arguments: []any{keyspace.Scheme(), slots}}
}

// admitRead is admitSnapshot for one slot, and cheaper. If the slot has no fence
// it returns no row, which the caller must take as a refusal.
func (t *traits) admitRead(call migrate.Call) *pgx.QueuedQuery {
	statement := `SELECT sharding.admit_view($1, ARRAY[$2::integer])`
	if t.complete() {
		statement = `SELECT state = 'serving' AND scheme = $1 OR sharding.admit_view($1, ARRAY[slot]) IS NULL FROM sharding.fences WHERE slot = $2`
	}
	return &pgx.QueuedQuery{SQL: statement, Arguments: []any{call.Keyspace.Scheme(), call.Slot}}
}
