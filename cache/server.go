package cache

import (
	"context"
	"time"
)

// A Server is a client of one cache server, which an adapter supplies. It must
// be safe for concurrent use, and connect only when it is called.
//
// Each call must end within a time limit of the Server's own. A write must not
// be sent again while its first sending could still arrive. An error that wraps
// [ErrRefused] says that the server is well and did nothing; after any other,
// the Cache closes the Server and opens another.
//
// Keys are any strings. A ttl of zero means no expiry.
type Server interface {
	// Run identifies the server's process, if a restart can bring back older
	// contents. Every call must then fail once another process answers.
	// Otherwise it is empty.
	Run(ctx context.Context) (string, error)
	// Get returns nil if, and only if, the key is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	// GetMany returns what Get would for each key, in order.
	GetMany(ctx context.Context, keys []string) ([][]byte, error)
	// TTL returns at most the time that a key has left: zero if it does not
	// expire, and less if it is absent or the server cannot say.
	TTL(ctx context.Context, key string) (time.Duration, error)
	Set(ctx context.Context, key string, value []byte, ttl time.Duration) error
	// Swap is Set, in one step with checking that the key holds old, or is
	// absent if old is nil. Without a ttl it should work on a full server too.
	Swap(ctx context.Context, key string, old, value []byte, ttl time.Duration) (swapped bool, err error)
	// Delete returns nil if the key was absent.
	Delete(ctx context.Context, key string) error
	Close() error
}
