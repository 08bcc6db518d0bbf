// Package memcache spreads keys over memcached servers, through gomemcache.
//
// [NewCache] gives a cache that keeps its hits through a change of nodes, and
// never returns a replaced value. A [Selector] only places keys, for a program
// that keeps its own client.
package memcache

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
)

// Config adjusts [NewCache]. The zero Config works.
type Config struct {
	cache.Config
	// Timeout limits connecting, and each request. A node that exceeds it is
	// taken to be down. Zero means half a second.
	Timeout time.Duration
	// MaxIdleConns is how many connections to each node are kept. Zero means 64.
	MaxIdleConns int
	// DialContext, if set, makes the connections, as for TLS.
	DialContext func(ctx context.Context, network, addr string) (net.Conn, error)
}

// NewCache returns a cache over memcached servers. A node's Addr, or else its
// ID, is a host:port or the path of a Unix socket. See [cache.New].
func NewCache(nodes []sharding.Node, cfg Config) (*cache.Cache, error) {
	if cfg.Timeout < 0 || cfg.MaxIdleConns < 0 {
		return nil, fmt.Errorf("%w: Timeout is %v and MaxIdleConns is %d", cache.ErrInvalid, cfg.Timeout, cfg.MaxIdleConns)
	}
	return cache.New(nodes, cfg.withDefaults().open, cfg.Config)
}

func (cfg Config) withDefaults() Config {
	cfg.Timeout, cfg.MaxIdleConns = cmp.Or(cfg.Timeout, gomemcache.DefaultTimeout), cmp.Or(cfg.MaxIdleConns, 64)
	if cfg.DialContext == nil {
		cfg.DialContext = new(net.Dialer).DialContext
	}
	return cfg
}
