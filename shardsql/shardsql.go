// Package shardsql makes a cluster look like one [database/sql.DB]. Open it with
// the OpenDB of an adapter, such as adapters/postgres, and give each request's
// context its key with [WithKey]. Statements then go to the node that owns the
// key, even while the key moves. No SQL is parsed.
package shardsql

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

var (
	// ErrNoKey means that a statement's context did not come from [WithKey].
	ErrNoKey = sqldriver.ErrNoKey
	// ErrOtherKey means that a statement's key was not that of its transaction or
	// its sql.Conn. The statement was not sent.
	ErrOtherKey = sqldriver.ErrOtherKey
)

// WithKey returns a context whose statements and transactions are for one key:
// the text of the column that the tables are sharded by. The empty string, which
// is what a missing header gives, counts as no key.
func WithKey(ctx context.Context, key string) context.Context {
	r := sqldriver.RequestOf(ctx)
	r.Key = key
	return sqldriver.WithRequest(ctx, r)
}

// WithReadOnly returns a context whose statements and transactions only read;
// the server refuses a write. They are cheaper, and never hold up a move.
func WithReadOnly(ctx context.Context) context.Context {
	r := sqldriver.RequestOf(ctx)
	r.ReadOnly = true
	return sqldriver.WithRequest(ctx, r)
}

// WithStandby is [WithReadOnly], and prefers one of the node's standbys. A
// standby answers only if it serves the key by its own records, and has all that
// the primary had committed staleness ago. Otherwise the primary does.
func WithStandby(ctx context.Context, staleness time.Duration) context.Context {
	r := sqldriver.RequestOf(ctx)
	r.ReadOnly, r.Standby, r.Staleness = true, true, max(staleness, 0)
	return sqldriver.WithRequest(ctx, r)
}

// Client returns a client for the cluster behind db, which came from an
// adapter's OpenDB or from [Connector.DB]. It is what reads across shards take,
// such as [migrate.Gather], and is valid until db is closed.
func Client(db *sql.DB) (*migrate.Client[*sql.Tx], error) { return sqldriver.Client(db) }

// A Connector is a [database/sql/driver.Connector] for a whole cluster, as an adapter's
// NewConnector returns it for wrappers such as otelsql. Its method DB returns the cluster
// as a database that shares the wrapper's pools, which is the one to give to [Client].
type Connector = sqldriver.Connector

// ErrConfined means that a guarded call wrote a reference table, used an undeclared one,
// or sent TRUNCATE or DDL, which would reach only one node. The message names the right call.
var ErrConfined = errors.New("shardsql: not allowed in a guarded call")
