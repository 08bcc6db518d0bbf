package pgdb

import (
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Advisory locks of the class "shrd" have a slot for their second key, or one of these.
const (
	LockClass     = 0x73687264
	InstallLock   = -1 // instances that start together take turns
	UnguardedLock = -2 // see sharding.screen
	AlteringLock  = -4 // see sharding.enter
	RaisingLock   = -9 // imports take turns to set a sequence
)

// A transaction takes a lock of one of these classes so that it can be found,
// even through a pooler. Nothing waits for them.
const (
	MoverClass    = LockClass + 1 // with the low half of a move's epoch
	SnapshotClass = LockClass + 2 // with a number of its own
)

// Tagged returns a kind of transaction that takes such a lock.
func Tagged(kind pgx.TxOptions, class, tag int32) pgx.TxOptions {
	kind.BeginQuery += fmt.Sprintf(`; SELECT pg_advisory_xact_lock_shared(%d, %d)`, class, tag)
	return kind
}

// Evictable returns a kind of transaction that ends when the work of an epoch is evicted.
func Evictable(kind pgx.TxOptions, epoch uint64) pgx.TxOptions {
	return Tagged(kind, MoverClass, int32(epoch))
}

// HoldersSQL lists this database's advisory locks of the class $1.
const HoldersSQL = `SELECT pid, objid::integer AS tag, virtualtransaction FROM pg_locks
	WHERE locktype = 'advisory' AND classid::integer = $1 AND objsubid = 2
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// StandbysSQL lists the physical standbys: those that are connected, and those
// for which a slot is kept. Without pg_read_all_stats only a slot shows how far one is.
// An archiver, which replays nothing and flushes only whole segments, is none.
const StandbysSQL = `
	SELECT coalesce('slot ' || slot_name, concat_ws(' at ', quote_literal(application_name), host(client_addr))) AS name,
		coalesce(flush_lsn, restart_lsn, CASE WHEN state IS NOT NULL THEN '0/0'::pg_lsn END) AS flushed, replay_lsn, replay_lag
	FROM pg_stat_replication FULL JOIN pg_replication_slots ON active_pid = pid
	WHERE slot_type IS DISTINCT FROM 'logical' AND temporary IS NOT true AND (pid IS NOT NULL OR restart_lsn IS NOT NULL)
		AND state IS DISTINCT FROM 'backup' AND coalesce(application_name, '') NOT IN ('pg_basebackup', 'pg_receivewal', 'barman_receive_wal')
		AND (write_lsn IS NULL OR replay_lsn IS NOT NULL)`
