// Package cache spreads a cache over several servers, and keeps it right while
// they join, leave, fail and return. Once [Cache.Set] or [Cache.Delete] has
// returned nil on one instance, no instance reads an older value.
//
// Programs get a Cache from NewCache in adapters/memcache or adapters/redis.
// The instances agree through the cache servers themselves, and need no other.
// docs/reference/cache.md has the protocol and the bounds that it rests on.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
)

// Errors of this package. A fault in a list of nodes wraps ErrInvalid and the
// error that package sharding has for it.
var (
	ErrInvalid = errors.New("cache: invalid argument")
	ErrClosed  = errors.New("cache: closed")
	// ErrUnavailable means that a write could neither reach a node nor tell the
	// other instances to stop reading it. They may still read an older value.
	ErrUnavailable = errors.New("cache: unavailable")
	// ErrRefused means that a server would not store a value, as when it is
	// too large or the server is full. Older values are gone all the same.
	ErrRefused = errors.New("cache: the server refused the value")
)

// Config adjusts a [Cache]. The zero Config works.
type Config struct {
	// Name keeps apart caches that share servers. It is up to 32 letters,
	// digits, dots, hyphens and underscores.
	Name string
	// Handover is how long the old owners are still read and written after a
	// change of nodes. A key that has moved keeps its value if it is read in
	// that time. Zero means an hour.
	Handover time.Duration
	// From returns the address at which other programs keep a key, as a plain
	// value under its own name. The Cache then reads and writes it there too.
	From func(key string) (addr string)
	// Move carries values from there to the Cache's own placement, as they are
	// read. Set it once the other programs are gone.
	Move bool
	// Logger, if set, is told of nodes that fail and return, and of changes of the list.
	Logger *slog.Logger
}

// A Cache is one instance's client of a set of servers. It is safe for
// concurrent use.
type Cache struct {
	cfg    Config
	prefix string // of every stored key
	links  *links
	from   *links // to the servers that cfg.From names
	doubts doubts
	// forsaken says that a write has missed a server of cfg.From, which may then not be read.
	forsaken atomic.Bool

	members atomic.Pointer[members]
	lease   atomic.Pointer[lease]
	used    atomic.Bool // since the agent last looked
	wake    chan struct{}
	closed  chan struct{}

	mu      sync.Mutex // guards running, and the closing of closed
	running bool       // whether the agent's goroutine is
	agent   agent
	stopped sync.WaitGroup
}

// members is a list of nodes that the program gave.
type members struct {
	nodes       []sharding.Node // each with its Addr
	fingerprint string
}

var validName = regexp.MustCompile(`^[\w.-]{0,32}$`)

// New returns a cache over the servers that open gives; adapters call it. A node
// without an Addr is reached at its ID. Nodes that are down are no error, and open
// fails only for an address that no server could have.
//
// The first instance ever to use the servers waits here for about half a second.
func New(nodes []sharding.Node, open func(addr string) (Server, error), cfg Config) (*Cache, error) {
	switch {
	case open == nil:
		return nil, fmt.Errorf("%w: open is nil", ErrInvalid)
	case !validName.MatchString(cfg.Name):
		return nil, fmt.Errorf("%w: Name %q is not up to 32 letters, digits, dots, hyphens and underscores", ErrInvalid, cfg.Name)
	case cfg.Handover < 0:
		return nil, fmt.Errorf("%w: Handover is %v", ErrInvalid, cfg.Handover)
	case cfg.Move && cfg.From == nil:
		return nil, fmt.Errorf("%w: Move needs From", ErrInvalid)
	}
	m, err := newMembers(nodes, open)
	if err != nil {
		return nil, err
	}
	cfg.Handover = cmp.Or(cfg.Handover, time.Hour)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	c := &Cache{
		cfg: cfg, prefix: recordKey(cfg.Name) + ":",
		wake: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	c.links, c.from = newLinks(open, cfg, c.hurry), newLinks(open, cfg, func() {})
	c.agent = agent{c: c, plan: noPlan}
	c.members.Store(m)
	c.lease.Store(newLease(new(view)))

	c.await(func(l *lease) bool { return l.err != nil || len(l.open) > 0 })
	if cfg.From != nil && !cfg.Move && c.lease.Load().from >= closing {
		c.Close()
		return nil, fmt.Errorf("%w: cache %q has run without From, so it cannot share keys with other programs: give it a new Name",
			ErrInvalid, cfg.Name)
	}
	return c, nil
}

func newMembers(nodes []sharding.Node, open func(addr string) (Server, error)) (*members, error) {
	ring, err := sharding.NewRing(nodes)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	m, ids := &members{ring.Nodes(), ring.Fingerprint()}, map[string]string{}
	for i, node := range m.nodes {
		addr := cmp.Or(node.Addr, node.ID)
		server, err := open(addr)
		if err != nil {
			return nil, fmt.Errorf("%w: %w: %w", ErrInvalid, sharding.ErrInvalidNode, err)
		}
		_ = server.Close() // it has not connected
		if other, taken := ids[addr]; taken {
			return nil, fmt.Errorf("%w: %w: %q and %q are both at %q", ErrInvalid, sharding.ErrDuplicateNode, other, node.ID, addr)
		}
		m.nodes[i].Addr, ids[addr] = addr, node.ID
	}
	return m, nil
}

// Update changes the list of nodes, for this instance and all others. They may
// be given it at any later time. The change takes effect in about a second; leave
// a removed node running for [Config.Handover] to keep its hits.
func (c *Cache) Update(nodes []sharding.Node) error {
	m, err := newMembers(nodes, c.links.open)
	if err != nil {
		return err
	}
	if c.isClosed() {
		return ErrClosed
	}
	c.members.Store(m)
	c.hurry()
	c.await(func(l *lease) bool { return l.members == m || c.members.Load() != m })
	return nil
}

// Close ends the cache's connections and its background work. Later calls
// return [ErrClosed].
func (c *Cache) Close() {
	c.mu.Lock()
	if !c.isClosed() {
		close(c.closed)
	}
	c.mu.Unlock()
	c.stopped.Wait()
	c.publish(newLease(new(view)))
	c.links.close()
	c.from.close()
}

func (c *Cache) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// await waits until the agent publishes a lease that done accepts, or for maxWait.
func (c *Cache) await(done func(*lease) bool) {
	deadline := time.Now().Add(maxWait)
	for l, err := c.lease.Load(), error(nil); err == nil && !done(l); {
		l, err = c.nextLease(context.Background(), l, deadline)
	}
}
