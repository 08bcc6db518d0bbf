// Package pgdb is one PostgreSQL database as the rest of the adapter reaches it: its
// settings and format, kinds of transaction, waiting for locks, quoting and errors.
package pgdb

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A DB is a pool whose server is checked before its first use.
type DB struct {
	Pool                *pgxpool.Pool
	SkipDurabilityCheck bool

	server atomic.Pointer[Server] // nil until it has passed
}

// A Server is what [ReadServer] finds.
type Server struct {
	Standby bool
	Origins bool // logical decoding is on, and the role may say where a change comes from
}

// ErrStandby refuses a standby where a primary is needed.
var ErrStandby = fmt.Errorf("%w: it is a standby, whose fences may be out of date", sqlschema.ErrSettings)

// SetsOriginsSQL is true if the role may give its changes a replication origin.
// Before PostgreSQL 14 the functions are public, and refuse all but a superuser.
const SetsOriginsSQL = `(current_setting('server_version_num')::integer >= 140000 OR current_setting('is_superuser') = 'on')
	AND (SELECT bool_and(has_function_privilege('pg_replication_origin_' || name, 'EXECUTE'))
		FROM unnest('{create(text),oid(text),session_setup(text),session_reset()}'::text[]) name)`

// ReadServer checks the settings and the format. It needs only the application's rights.
func ReadServer(ctx context.Context, db Querier, skipDurability bool) (*Server, error) {
	var found Server
	var installed bool
	var encoding string
	var disabled []string
	err := db.QueryRow(ctx, `
		SELECT pg_is_in_recovery(), to_regclass('sharding.store') IS NOT NULL, current_setting('client_encoding'),
			ARRAY(SELECT name FROM unnest('{fsync,full_page_writes,synchronous_commit}'::text[]) name WHERE current_setting(name) = 'off'),
			current_setting('wal_level') = 'logical' AND `+SetsOriginsSQL,
	).Scan(&found.Standby, &installed, &encoding, &disabled, &found.Origins)
	switch {
	case err != nil:
		return nil, Wrap(err)
	case len(disabled) > 0 && !skipDurability && !found.Standby:
		return nil, migrate.RemedySkipDurability.Errorf("%w: turn on %v, or accept the risk", sqlschema.ErrSettings, disabled)
	case encoding != "UTF8": // the application and the mover would spell a key differently
		return nil, fmt.Errorf("%w: client_encoding is %s; connect with client_encoding=UTF8", sqlschema.ErrSettings, encoding)
	case !installed:
		return nil, sqlschema.ErrNotSetUp
	}
	if _, err = ReadHeader(ctx, db); err != nil {
		return nil, Wrap(err)
	}
	return &found, nil
}

// Check examines the server, until it has passed once. Callers do not wait for
// each other, since each has its own deadline.
func (db *DB) Check(ctx context.Context) (*Server, error) {
	if known := db.server.Load(); known != nil {
		return known, nil
	}
	return db.Recheck(ctx)
}

// Recheck is Check for a server whose settings may have changed.
func (db *DB) Recheck(ctx context.Context) (*Server, error) {
	known, err := ReadServer(ctx, db.Pool, db.SkipDurabilityCheck)
	if err != nil {
		return nil, err
	}
	if known.Standby {
		return nil, ErrStandby
	}
	db.server.Store(known)
	return known, nil
}

// Transact runs fn in a transaction of some kind, such as [Reading], on a database that has been set up.
func (db *DB) Transact(ctx context.Context, kind pgx.TxOptions, fn func(pgx.Tx) error) error {
	if _, err := db.Check(ctx); err != nil {
		return err
	}
	return Wrap(pgx.BeginTxFunc(ctx, db.Pool, kind, fn))
}
