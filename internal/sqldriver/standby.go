package sqldriver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding/migrate"
)

const (
	// standbyTimeout limits the wait for a standby's session and its position.
	standbyTimeout = time.Second
	// standbyCooldown is how long one that failed is left alone.
	standbyCooldown = 5 * time.Second
	maxSamples      = 32
)

var errBehind = errors.New("shardsql: the standby is behind")

type standby struct {
	pool   *pool
	failed atomic.Pointer[time.Time]
}

// tryStandbys reports whether one of the node's standbys answered, and with what error.
func (c *conn) tryStandbys(ctx context.Context, n *node, staleness time.Duration, use func(*session) error) (bool, error) {
	if len(n.standbys) == 0 {
		return false, nil
	}
	since := time.Now().Add(-staleness)
	wanted, ok := c.sampleSince(ctx, n, since, staleness/4)
	if !ok {
		return false, nil
	}
	first := n.turn.Add(1)
	for i := range uint32(len(n.standbys)) {
		s := n.standbys[(first+i)%uint32(len(n.standbys))]
		if failed := s.failed.Load(); failed != nil && time.Since(*failed) < standbyCooldown {
			continue
		}
		err := c.borrowFresh(ctx, s.pool, since, wanted)
		if err == nil {
			if err = c.borrow(ctx, s.pool, use); !isClusterError(err) {
				return true, err
			}
		}
		c.releaseSession()
		if !errors.Is(err, errBehind) && !errors.Is(err, migrate.ErrFenced) && ctx.Err() == nil {
			now := time.Now()
			s.failed.Store(&now)
			c.cluster.cfg.Logger.WarnContext(ctx, "passing over a standby", "node", n.id, "error", err)
		}
	}
	return false, nil
}

// borrowFresh holds a session that has every commit from before since. What a
// session has once seen it goes on seeing, so it is seldom asked.
func (c *conn) borrowFresh(ctx context.Context, p *pool, since time.Time, wanted sample) error {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	return c.borrow(ctx, p, func(s *session) error {
		if !s.fresh.Before(since) {
			return nil
		}
		reached, err := s.Reached(ctx, wanted.position)
		if err != nil {
			return err
		}
		if !reached {
			return errBehind
		}
		s.fresh = wanted.asked
		return nil
	})
}

// A sample is a position in a primary's log that follows every commit made
// before it was asked for. Staleness is thus judged by this process's clock
// alone, and an idle primary's standby does not seem to fall behind.
type sample struct {
	asked    time.Time
	position string
}

// A history is a primary's latest samples, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
	asked   time.Time // when the last one was asked for, maybe in vain
}

// sampleSince returns the oldest sample that is not older than since. It takes a
// new one at every interval, so that a standby has time to reach it before it is needed.
func (c *conn) sampleSince(ctx context.Context, n *node, since time.Time, interval time.Duration) (sample, bool) {
	wanted, ok, due := n.history.find(since, interval)
	if !due {
		return wanted, ok
	}
	if ok { // the read does not depend on the primary, so it must not hang with it
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, standbyTimeout)
		defer cancel()
	}
	latest := sample{asked: time.Now()}
	err := c.borrow(ctx, n.readers, func(s *session) (err error) {
		latest.position, err = s.Position(ctx)
		return err
	})
	if err != nil {
		return wanted, ok
	}
	n.history.add(latest)
	if ok {
		return wanted, true
	}
	return latest, true
}

func (h *history) find(since time.Time, interval time.Duration) (oldest sample, ok, due bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, _ := slices.BinarySearchFunc(h.samples, since, askedAt)
	if ok = i < len(h.samples); ok {
		oldest = h.samples[i]
	}
	if due = !ok || time.Since(h.asked) > interval; due {
		h.asked = time.Now()
	}
	return oldest, ok, due
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, _ := slices.BinarySearchFunc(h.samples, s.asked, askedAt)
	if h.samples = slices.Insert(h.samples, i, s); len(h.samples) > maxSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
}

func askedAt(s sample, t time.Time) int { return s.asked.Compare(t) }
