package balance

import "sync/atomic"

// A Lease counts as one request in flight on a node until it is released.
type Lease struct {
	node     string
	counter  interface{ release() }
	released atomic.Bool
}

// Node returns the ID of the node.
func (l *Lease) Node() string { return l.node }

// Release ends the request. Calling it again, or on nil, does nothing.
func (l *Lease) Release() {
	if l != nil && !l.released.Swap(true) {
		l.counter.release()
	}
}
