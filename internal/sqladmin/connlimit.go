package sqladmin

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/retry"
)

// stallTime is how long a full server may go without a connection ending. Then one
// more is let in, since all that it has may be waiting for a second one.
const stallTime = time.Second

// A ConnLimit bounds the connections that a mover's pools have to each server, of which
// hundreds of nodes may be databases. The zero value works.
type ConnLimit struct {
	Limit int // 0 means 32, which leaves the service most of what a server allows by default

	mu      sync.Mutex
	servers map[string]*server // by host and port
}

type server struct {
	conns   []*openConn
	changed time.Time
}

// An openConn is a connection, with a way to close the idle ones of its pool.
type openConn struct{ closeIdle func() }

// Dialer returns one pool's dial function. It calls closeIdle when that pool's server is full.
// The timeout, 10 seconds if it is 0, starts once there is room.
func (l *ConnLimit) Dialer(timeout time.Duration, closeIdle func()) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		c := &openConn{closeIdle}
		if err := l.await(ctx, addr, c); err != nil {
			return nil, err
		}
		conn, err := (&net.Dialer{Timeout: cmp.Or(timeout, 10*time.Second)}).DialContext(ctx, network, addr)
		if err != nil {
			l.leave(addr, c)
			return nil, err
		}
		return countedConn{conn, func() { l.leave(addr, c) }}, nil
	}
}

func (l *ConnLimit) await(ctx context.Context, addr string, c *openConn) error {
	return retry.Backoff{First: time.Millisecond, Factor: 2, Max: 20 * time.Millisecond}.Until(ctx, func() (bool, error) {
		others := l.enter(addr, c)
		for _, other := range others {
			other.closeIdle()
		}
		return others == nil, nil
	})
}

// enter admits c, or returns the conns that fill the server.
func (l *ConnLimit) enter(addr string, c *openConn) []*openConn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.servers == nil {
		l.servers = map[string]*server{}
	}
	if l.servers[addr] == nil {
		l.servers[addr] = &server{}
	}
	s := l.servers[addr]
	if len(s.conns) >= cmp.Or(l.Limit, 32) && time.Since(s.changed) < stallTime {
		return slices.Clone(s.conns)
	}
	s.conns, s.changed = append(s.conns, c), time.Now()
	return nil
}

func (l *ConnLimit) leave(addr string, c *openConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.servers[addr]
	s.conns, s.changed = slices.DeleteFunc(s.conns, func(other *openConn) bool { return other == c }), time.Now()
}

type countedConn struct {
	net.Conn
	leave func()
}

func (c countedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
