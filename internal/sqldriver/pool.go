package sqldriver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding/migrate"
)

// errRetired is a refusal, since the caller need only look at the topology again.
var errRetired = fmt.Errorf("%w: the node is no longer routed to", migrate.ErrFenced)

// A pool lends out the sessions of one database.
type pool struct {
	server  *server
	permits *semaphore.Weighted // one for each session that is lent or being opened
	connect func(context.Context) (Session, error)
	closed  bool // covered by server.mu
}

// A server keeps the idle sessions of all its pools, so that one pool can take
// the place of another's.
type server struct {
	aside   *server // the same, with a bound for claims, since the transactions that wait for those may have used this one up
	cfg     *Config
	permits *semaphore.Weighted

	mu    sync.Mutex
	open  int         // sessions that are idle, lent or being opened
	idle  []*session  // in the order in which they came back
	sweep *time.Timer // set while any is idle
}

type session struct {
	Session
	pool       *pool
	born, used time.Time
	// fresh is a time up to which a standby is known to have every commit.
	fresh time.Time
}

// acquire takes the pool's permit first, so that callers who wait for a slow node
// hold nothing that its neighbours need.
func (p *pool) acquire(ctx context.Context) (*session, error) {
	if err := p.permits.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := p.server.permits.Acquire(ctx, 1); err != nil {
		p.permits.Release(1)
		return nil, err
	}
	s, err := p.reuseOrConnect(ctx)
	if err != nil {
		p.releasePermits()
	}
	return s, err
}

func (p *pool) releasePermits() {
	p.server.permits.Release(1)
	p.permits.Release(1)
}

func (p *pool) reuseOrConnect(ctx context.Context) (*session, error) {
	s, err := p.claim()
	if err != nil {
		return nil, err
	}
	if s != nil {
		if s.pool == p && s.ResetSession(ctx) == nil {
			return s, nil
		}
		_ = s.Close() // the new session takes its place
	}
	opened, err := p.connect(ctx)
	if err != nil {
		p.server.forget(1)
		return nil, err
	}
	return &session{Session: opened, pool: p, born: time.Now()}, nil
}

// claim returns the pool's latest idle session. Failing that, it claims room
// for a new one, which on a full server is the longest idle of another pool.
func (p *pool) claim() (*session, error) {
	v := p.server
	v.mu.Lock()
	defer v.mu.Unlock()
	if p.closed {
		return nil, errRetired
	}
	i := len(v.idle) - 1
	for i >= 0 && v.idle[i].pool != p {
		i--
	}
	if i < 0 && (v.open < v.cfg.MaxServerConns || len(v.idle) == 0) {
		v.open++
		return nil, nil
	}
	i = max(i, 0)
	s := v.idle[i]
	v.idle = slices.Delete(v.idle, i, i+1)
	return s, nil
}

// release gives a session back, or closes it if it is no longer fit for use.
func (s *session) release() {
	s.used = time.Now()
	if !s.IsValid() || !s.pool.server.keep(s) {
		s.discard()
		return
	}
	s.pool.releasePermits()
}

func (s *session) discard() {
	_ = s.Close()
	s.pool.server.forget(1)
	s.pool.releasePermits()
}

func (p *pool) close() {
	p.server.mu.Lock()
	p.closed = true
	p.server.mu.Unlock()
	p.server.closeExpired()
}

func (v *server) forget(sessions int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open -= sessions
}

func (v *server) keep(s *session) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.expired(s, s.used) {
		return false
	}
	v.idle = append(v.idle, s)
	v.scheduleSweep()
	return true
}

func (v *server) expired(s *session, now time.Time) bool {
	return s.pool.closed || now.Sub(s.used) >= v.cfg.MaxIdleTime || now.Sub(s.born) >= v.cfg.MaxLifetime
}

func (v *server) scheduleSweep() {
	if v.sweep == nil && len(v.idle) > 0 {
		v.sweep = time.AfterFunc(min(v.cfg.MaxIdleTime, v.cfg.MaxLifetime)/4, v.closeExpired)
	}
}

func (v *server) closeExpired() {
	var expired []*session
	now := time.Now()
	v.mu.Lock()
	v.idle = slices.DeleteFunc(v.idle, func(s *session) bool {
		if v.expired(s, now) {
			expired = append(expired, s)
			return true
		}
		return false
	})
	if v.sweep != nil {
		v.sweep.Stop()
		v.sweep = nil
	}
	v.scheduleSweep()
	v.mu.Unlock()

	for _, s := range expired {
		_ = s.Close()
	}
	v.forget(len(expired))
}
