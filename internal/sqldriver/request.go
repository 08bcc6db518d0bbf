package sqldriver

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// The errors that package shardsql exports and describes.
var (
	ErrNoKey    = errors.New("shardsql: the context has no key; use shardsql.WithKey")
	ErrOtherKey = errors.New("shardsql: the key differs from that of the transaction or Conn")
)

// A Request is what a context says about its statements.
type Request struct {
	Key       string
	All       bool          // it is for every key
	Affected  *atomic.Int64 // with All, the rows that a statement has changed so far
	ReadOnly  bool
	Standby   bool
	Staleness time.Duration
}

type requestKey struct{}

// RequestOf returns the zero Request if the context has none.
func RequestOf(ctx context.Context) Request {
	r, _ := ctx.Value(requestKey{}).(Request)
	return r
}

// WithRequest returns a context whose statements are routed by r.
func WithRequest(ctx context.Context, r Request) context.Context {
	return context.WithValue(ctx, requestKey{}, r)
}

func readOnly(ctx context.Context) context.Context {
	r := RequestOf(ctx)
	r.ReadOnly = true
	return WithRequest(ctx, r)
}
