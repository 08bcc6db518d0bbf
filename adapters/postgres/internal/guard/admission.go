package guard

import (
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// An admission is one of the statements that admit a call. Each returns no row.
type admission struct{ plain, standingIn, slow string }

// newAdmission admits a call to a slot that is simply being served, and leaves all else to sharding.enter.
func newAdmission(lock, settled, snapshot string) admission {
	enter := `sharding.enter($1, $2, $3, $4, $5, ` + snapshot + `)`
	quick := func(settings string) string {
		return `SELECT WHERE CASE ` + lock + ` WHEN (SELECT ` + settings + ` FROM sharding.fences
			WHERE slot = $2 AND gate = $1 AND current_user = $4::text` + settled + `) THEN false ELSE ` + enter + ` IS NULL END`
	}
	const call = `set_config('sharding.call', $3, true)`
	return admission{quick(call + ` IS NOT NULL`), quick(call + ` <> set_config('role', $5, true)`), `SELECT WHERE ` + enter + ` IS NULL`}
}

var (
	// The statement's snapshot is older than its lock, so the fence that it finds may
	// be out of date. But xmax is read from the page after the lock is taken, and is
	// zero only if nobody has begun to change that row. A mover that does so later
	// sees the lock. That holds at every isolation level.
	locking = newAdmission(`WHEN pg_advisory_xact_lock_shared(1936224868, $2::integer) IS NULL THEN true`, ` AND xmax = 0`, `false`)
	reading = newAdmission(``, ``, `true`)
)

// Traits say what kind of transaction is to be admitted.
type Traits uint8

// The traits.
const (
	Snapshot Traits = 1 << iota // it only reads, at one instant, and so holds up no move and can be on a standby
	Keyless                     // it is for global tables
	Claiming                    // the driver claims the unique values that it writes
)

// Admit returns the statement that admits the transaction that it is sent in, which may be
// a pipeline's implicit one. It must come before the call's own.
func (p *Profile) Admit(call migrate.Call, traits Traits) *pgx.QueuedQuery {
	kind := locking
	if traits&Snapshot != 0 {
		kind = reading
	}
	sql := kind.standingIn
	if traits&Keyless != 0 || p.standIn != "" && p.OwnSchema {
		sql = kind.slow
	} else if p.standIn == "" {
		sql = kind.plain
	}
	gate := pgdb.Gate(p.Version, call.Keyspace.Scheme())
	return &pgx.QueuedQuery{SQL: sql, Arguments: []any{gate, call.Slot, callSetting(call.Slot, call.Key, traits), p.Login, p.standIn}}
}
