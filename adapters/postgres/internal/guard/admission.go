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

// Admit returns the statement that admits the transaction that it is sent in, which may be
// a pipeline's implicit one. It must come before the call's own. A read-only transaction that
// has one snapshot may say so: it then holds up no move, and can be on a standby.
func (p *Profile) Admit(call migrate.Call, snapshot bool) *pgx.QueuedQuery {
	kind := locking
	if snapshot {
		kind = reading
	}
	sql := kind.standingIn
	if p.standIn == "" {
		sql = kind.plain
	} else if p.OwnSchema {
		sql = kind.slow
	}
	gate := pgdb.Gate(p.Version, call.Keyspace.Scheme())
	return &pgx.QueuedQuery{SQL: sql, Arguments: []any{gate, call.Slot, CallSetting(call.Slot, call.Key), p.Login, p.standIn}}
}
