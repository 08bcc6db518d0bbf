package guard

import (
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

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

// Admit returns the statement that admits the transaction that it is sent in,
// which may be a pipeline's implicit one. It must come before the call's own.
func Admit(call migrate.Call) *pgx.QueuedQuery {
	slot := strconv.Itoa(call.Slot)
	return &pgx.QueuedQuery{SQL: admitSQL, Arguments: []any{call.Keyspace.Scheme(), call.Slot, call.Key, slot, slot + " " + call.Key}}
}

// AdmitSnapshot admits a read-only transaction that has one snapshot, such as
// beginSnapshot's. It holds up no move, and is the only way to read a standby.
func AdmitSnapshot(keyspace migrate.Keyspace, slots []int) *pgx.QueuedQuery {
	return &pgx.QueuedQuery{SQL: `SELECT sharding.admit_view($1, $2)`, Arguments: []any{keyspace.Scheme(), slots}}
}

// AdmitRead is [AdmitSnapshot] for one slot, and cheaper. If the slot has no fence
// it returns no row, which the caller must take as a refusal.
func AdmitRead(call migrate.Call) *pgx.QueuedQuery {
	const statement = `SELECT state = 'serving' AND scheme = $1 OR sharding.admit_view($1, ARRAY[slot]) IS NULL FROM sharding.fences WHERE slot = $2`
	return &pgx.QueuedQuery{SQL: statement, Arguments: []any{call.Keyspace.Scheme(), call.Slot}}
}
