package sharding

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// ErrClosed is returned by an update of a closed [Router].
var ErrClosed = errors.New("sharding: router is closed")

// A Router takes a key to your own client, pool or connection for its owner,
// and lets the layout change under running requests. Routing takes no lock.
//
// It knows nothing of health. To go round a node that is down, use a Pool of
// package balance, or choose an ID there and give it to [Routes.Client].
type Router[T any] struct {
	current atomic.Pointer[Routes[T]]
	open    func(Node) (T, error)
	discard func(T)

	mu     sync.Mutex // serializes Update and Close
	closed bool
}

// Routes is one layout with its clients. It never changes, so a request that
// makes several lookups can use it to see a single layout throughout.
type Routes[T any] struct {
	locator locator
	clients []T
	layout  Partitioner
	nodes   []Node
	indexOf map[string]int
	inPlace bool // the layout may be given a key that is on the stack
}

// NewRouter opens a client for each node. discard, which may be nil, closes
// the clients of a call that fails part-way, and those left at Close.
func NewRouter[T any](layout Partitioner, open func(Node) (T, error), discard func(T)) (*Router[T], error) {
	if open == nil {
		return nil, fmt.Errorf("%w: a router needs an open function", ErrInvalidOption)
	}
	if discard == nil {
		discard = func(T) {}
	}
	r := &Router[T]{open: open, discard: discard}
	r.current.Store(new(Routes[T]))
	if _, err := r.Update(layout); err != nil {
		return nil, err
	}
	return r, nil
}

// Route returns the client of the key's owner.
func (r *Router[T]) Route(key string) T {
	routes := r.current.Load()
	return routes.clients[routes.locator.owner(key)]
}

// Snapshot returns the current layout with its clients.
func (r *Router[T]) Snapshot() *Routes[T] { return r.current.Load() }

// Update swaps in a layout. It keeps the client of each node whose ID and Addr
// are unchanged, and opens the others; if one fails to open, nothing changes.
// Close the retired clients once the requests that may hold them have ended.
func (r *Router[T]) Update(layout Partitioner) (retired []T, err error) {
	next, err := newRoutes[T](layout)
	if err != nil {
		return nil, err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, ErrClosed
	}
	previous := r.current.Load()
	for i, node := range next.nodes {
		if client, ok := previous.clientAt(node); ok {
			next.clients[i] = client
		} else if next.clients[i], err = r.open(node); err != nil {
			for _, opened := range next.absentFrom(previous, i) {
				r.discard(opened)
			}
			return nil, fmt.Errorf("sharding: open node %q: %w", node.ID, err)
		}
	}
	r.current.Store(next)
	return previous.absentFrom(next, len(previous.clients)), nil
}

// Close discards the current clients, which Route goes on returning. Later
// calls do nothing.
func (r *Router[T]) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.closed = true
	for _, client := range r.current.Load().clients {
		r.discard(client)
	}
}

// newRoutes leaves the clients for the caller to fill. It checks only that IDs
// are distinct: another package's layout has its own rules for weights.
func newRoutes[T any](layout Partitioner) (*Routes[T], error) {
	if layout == nil {
		return nil, fmt.Errorf("%w: the layout is nil", ErrNoNodes)
	}
	nodes := layout.Nodes()
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w in the %T", ErrNoNodes, layout)
	}
	indexOf := make(map[string]int, len(nodes))
	for i, node := range nodes {
		if _, repeated := indexOf[node.ID]; repeated {
			return nil, fmt.Errorf("%w: %q", ErrDuplicateNode, node.ID)
		}
		indexOf[node.ID] = i
	}
	return &Routes[T]{
		locator: newLocator(layout, indexOf), clients: make([]T, len(nodes)),
		layout: layout, nodes: nodes, indexOf: indexOf, inPlace: readsInPlace(layout),
	}, nil
}

// Layout returns the layout that s routes by, as it was given, so it may be
// asserted to its own type or to [Replicator].
func (s *Routes[T]) Layout() Partitioner { return s.layout }

// Route returns the client of the key's owner.
func (s *Routes[T]) Route(key string) T { return s.clients[s.locator.owner(key)] }

// Client returns the client of the node with an ID, if that is a member.
func (s *Routes[T]) Client(id string) (client T, ok bool) {
	i, ok := s.indexOf[id]
	if !ok {
		return client, false
	}
	return s.clients[i], true
}

// clientAt returns the client that reaches node at its present address.
func (s *Routes[T]) clientAt(node Node) (client T, ok bool) {
	client, ok = s.Client(node.ID)
	return client, ok && s.nodes[s.indexOf[node.ID]].Addr == node.Addr
}

// absentFrom returns those of the first n clients that other does not share.
func (s *Routes[T]) absentFrom(other *Routes[T], n int) []T {
	var absent []T
	for i, node := range s.nodes[:n] {
		if _, shared := other.clientAt(node); !shared {
			absent = append(absent, s.clients[i])
		}
	}
	return absent
}
