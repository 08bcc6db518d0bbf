package balance

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
)

// LimiterConfig configures a [Limiter]. The zero value works.
type LimiterConfig struct {
	// MaxInFlight is the most requests that one node may have at once, 256 by default.
	MaxInFlight int
}

// A Limiter sheds load: it refuses, at once, a request to a node that has too
// many in flight. One slow node then cannot hold up requests to the others.
type Limiter struct {
	limit int
	nodes sync.Map // ID to *inFlight
}

type inFlight struct{ atomic.Int64 }

func (n *inFlight) release() { n.Add(-1) }

// An OverloadError names a node that is at its limit. It wraps [ErrOverloaded].
type OverloadError struct {
	Node  string
	Limit int
}

func (e *OverloadError) Error() string {
	return fmt.Sprintf("%v: node %q is at its limit of %d in flight", ErrOverloaded, e.Node, e.Limit)
}

func (e *OverloadError) Unwrap() error { return ErrOverloaded }

// NewLimiter returns a limiter with nothing in flight. It needs no membership:
// it keeps one counter for each ID that it is given.
func NewLimiter(cfg LimiterConfig) (*Limiter, error) {
	if cfg.MaxInFlight < 0 {
		return nil, fmt.Errorf("%w: MaxInFlight is %d", ErrInvalid, cfg.MaxInFlight)
	}
	return &Limiter{limit: cmp.Or(cfg.MaxInFlight, 256)}, nil
}

// Acquire admits one request to a node, or fails with an [*OverloadError].
func (l *Limiter) Acquire(id string) (*Lease, error) {
	entry, ok := l.nodes.Load(id)
	if !ok {
		entry, _ = l.nodes.LoadOrStore(id, new(inFlight))
	}
	count := entry.(*inFlight)
	for {
		n := count.Load()
		if n >= int64(l.limit) {
			return nil, &OverloadError{Node: id, Limit: l.limit}
		}
		if count.CompareAndSwap(n, n+1) {
			return &Lease{node: id, counter: count}, nil
		}
	}
}

// Load returns the number of requests in flight on a node.
func (l *Limiter) Load(id string) int {
	if entry, ok := l.nodes.Load(id); ok {
		return int(entry.(*inFlight).Load())
	}
	return 0
}
