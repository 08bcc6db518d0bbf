package memcache

import (
	"cmp"
	"fmt"
	"net"
	"sync/atomic"

	gomemcache "github.com/bradfitz/gomemcache/memcache"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/serveraddr"
)

// A Selector places a gomemcache client's keys by a layout: pass it to
// NewFromSelector. It is safe for concurrent use. The zero Selector has no servers.
type Selector struct {
	current atomic.Pointer[selection]
}

type selection struct {
	layout sharding.Partitioner
	byID   map[string]net.Addr
	all    []net.Addr
}

// NewSelector returns a selector for any layout. A node's Addr, or else its ID,
// is a host:port or the path of a Unix socket. Names are looked up at each dial.
func NewSelector(layout sharding.Partitioner) (*Selector, error) {
	s := new(Selector)
	if err := s.Update(layout); err != nil {
		return nil, err
	}
	return s, nil
}

// Update replaces the layout. Keys that move are misses, and a key that moves
// back finds the value that it left behind.
func (s *Selector) Update(layout sharding.Partitioner) error {
	if layout == nil || len(layout.Nodes()) == 0 {
		return fmt.Errorf("memcache: %w", sharding.ErrNoNodes)
	}
	next := &selection{layout: layout, byID: map[string]net.Addr{}}
	for _, node := range layout.Nodes() {
		addr, err := parseAddress(cmp.Or(node.Addr, node.ID))
		if err != nil {
			return fmt.Errorf("memcache: %w: %w", sharding.ErrInvalidNode, err)
		}
		next.byID[node.ID], next.all = addr, append(next.all, addr)
	}
	s.current.Store(next)
	return nil
}

// PickServer returns the address of key's owner.
func (s *Selector) PickServer(key string) (net.Addr, error) {
	current := s.current.Load()
	if current == nil {
		return nil, gomemcache.ErrNoServers
	}
	return current.byID[current.layout.Locate(key)], nil
}

// Each calls f for each server, until it fails.
func (s *Selector) Each(f func(net.Addr) error) error {
	if current := s.current.Load(); current != nil {
		for _, addr := range current.all {
			if err := f(addr); err != nil {
				return err
			}
		}
	}
	return nil
}

// An address is a net.Addr that is not yet resolved.
type address struct{ network, text string }

func parseAddress(text string) (address, error) {
	network, err := serveraddr.Network(text)
	return address{network, text}, err
}

func (a address) Network() string { return a.network }
func (a address) String() string  { return a.text }

// only selects one server for every key.
type only struct{ net.Addr }

func (o only) PickServer(string) (net.Addr, error) { return o.Addr, nil }
func (o only) Each(f func(net.Addr) error) error   { return f(o.Addr) }
