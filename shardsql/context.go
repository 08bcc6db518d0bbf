// Package shardsql makes a cluster look like one [database/sql.DB]. Open it with
// the OpenDB of an adapter, such as adapters/postgres, and give each request's
// context its key with [WithKey]. Statements then go to the node that owns the
// key, even while the key moves. No SQL is parsed.
package shardsql

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNoKey means that a statement's context did not come from [WithKey].
	ErrNoKey = errors.New("shardsql: the context has no key; use shardsql.WithKey")
	// ErrOtherKey means that a statement's key was not that of its transaction.
	// The statement was not sent.
	ErrOtherKey = errors.New("shardsql: the key differs from the transaction's")
)

// A request is what a context says about its statements.
type request struct {
	key       string
	readOnly  bool
	standby   bool
	staleness time.Duration
}

type requestKey struct{}

func requestOf(ctx context.Context) request {
	r, _ := ctx.Value(requestKey{}).(request)
	return r
}

// WithKey returns a context whose statements and transactions are for one key:
// the text of the column that the tables are sharded by. The empty string, which
// is what a missing header gives, counts as no key.
func WithKey(ctx context.Context, key string) context.Context {
	r := requestOf(ctx)
	r.key = key
	return context.WithValue(ctx, requestKey{}, r)
}

// WithReadOnly returns a context whose statements and transactions only read;
// the server refuses a write. They are cheaper, and never hold up a move.
func WithReadOnly(ctx context.Context) context.Context {
	r := requestOf(ctx)
	r.readOnly = true
	return context.WithValue(ctx, requestKey{}, r)
}

// WithStandby is [WithReadOnly], and prefers one of the node's standbys. A
// standby answers only if it serves the key by its own records, and has all that
// the primary had committed staleness ago. Otherwise the primary does.
func WithStandby(ctx context.Context, staleness time.Duration) context.Context {
	r := requestOf(ctx)
	r.readOnly, r.standby, r.staleness = true, true, max(staleness, 0)
	return context.WithValue(ctx, requestKey{}, r)
}
