package dialect

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// stallTime is how long a full server may go without a connection ending. Then one
// more is let in, since all that it has may be waiting for a second one.
const stallTime = time.Second

// A Doorman bounds the connections that a mover's pools have to each server, of which
// hundreds of nodes may be databases. The zero value works.
type Doorman struct {
	Limit int // 0 means 32, which leaves the service most of what a server allows by default

	mu      sync.Mutex
	servers map[string]*server // by host and port
}

type server struct {
	visits  []*visit
	changed time.Time
}

// A visit is a connection, and a way to close the idle ones of its pool.
type visit struct{ closeIdle func() }

// Dialer returns one pool's way in. It calls closeIdle when that pool's server is full.
// The timeout, 10 seconds if it is 0, starts once there is room.
func (d *Doorman) Dialer(timeout time.Duration, closeIdle func()) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		v := &visit{closeIdle}
		if err := d.await(ctx, addr, v); err != nil {
			return nil, err
		}
		conn, err := (&net.Dialer{Timeout: cmp.Or(timeout, 10*time.Second)}).DialContext(ctx, network, addr)
		if err != nil {
			d.leave(addr, v)
			return nil, err
		}
		return countedConn{conn, func() { d.leave(addr, v) }}, nil
	}
}

func (d *Doorman) await(ctx context.Context, addr string, v *visit) error {
	for pause := time.Duration(0); ; pause = min(2*pause+time.Millisecond, 20*time.Millisecond) {
		inTheWay := d.enter(addr, v)
		if inTheWay == nil {
			return nil
		}
		for _, other := range inTheWay {
			other.closeIdle()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// enter admits v, or returns the visits that fill the server.
func (d *Doorman) enter(addr string, v *visit) []*visit {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.servers == nil {
		d.servers = map[string]*server{}
	}
	if d.servers[addr] == nil {
		d.servers[addr] = &server{}
	}
	s := d.servers[addr]
	if len(s.visits) >= cmp.Or(d.Limit, 32) && time.Since(s.changed) < stallTime {
		return slices.Clone(s.visits)
	}
	s.visits, s.changed = append(s.visits, v), time.Now()
	return nil
}

func (d *Doorman) leave(addr string, v *visit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.servers[addr]
	s.visits, s.changed = slices.DeleteFunc(s.visits, func(other *visit) bool { return other == v }), time.Now()
}

type countedConn struct {
	net.Conn
	leave func()
}

func (c countedConn) Close() error {
	defer c.leave()
	return c.Conn.Close()
}
