package balance

import (
	"cmp"
	"fmt"
	"math"

	"github.com/cespare/xxhash/v2"
)

const (
	defaultFactor = 1.25
	// fewCalls in flight are no load, even if one node has them all.
	fewCalls = 4
	// Recent calls are halved when there are recentPerNode for each node. That is
	// enough to tell a hot node from a lucky one.
	recentPerNode = 512
	// A key that is not hot is allowed this many margins, of calls in flight and of recent calls.
	stallRoom, skewRoom = 3, 2
)

// A tally counts calls in flight, and calls begun recently. The first shows a
// slow node or a burst. The second shows a hot key, even when too few calls are
// in flight to tell it from chance.
type tally struct{ load, recent int }

// A bound says when a node is full.
type bound struct {
	factor float64
	// exact holds calls in flight to factor times the mean, however few they are.
	exact bool
}

func newBound(factor float64, exact bool) (bound, error) {
	if factor = cmp.Or(factor, defaultFactor); !(factor >= 1) {
		return bound{}, fmt.Errorf("%w: Factor is %v, want a number from 1 up", ErrInvalid, factor)
	}
	return bound{factor, exact}, nil
}

// keeps reports whether a node has room for a call of its own. A node that is
// filling up turns away the keys that keep coming back, and has more room for the
// rest: they are not the cause, and a node that stalls for a moment should keep them.
func (b bound) keeps(c *count, key string) bool { return c.load == 0 || b.keepsUnderLoad(c, key) }

func (b bound) keepsUnderLoad(c *count, key string) bool {
	s := c.stripe
	if b.exact {
		return b.copes(c)
	}
	if s.total.load < fewCalls {
		return true
	}
	load, recent := c.mean(s.total.load), c.mean(s.total.recent)
	if b.allows(c.load, load, 1) && b.allows(c.recent, recent, 1) {
		return true
	}
	return !s.suspects.repeats(key) && b.allows(c.load, load, stallRoom) && b.allows(c.recent, recent, skewRoom)
}

// copes reports whether a node may have one more call in flight, whatever its key.
func (b bound) copes(c *count) bool {
	mean := c.mean(c.stripe.total.load)
	if b.exact {
		return below(c.load, b.factor*mean)
	}
	return b.allows(c.load, mean, stallRoom)
}

// takes reports whether a node has room for a call that another turned away. It
// stops short of keeps, so that such calls do not push out the node's own.
func (b bound) takes(c *count) bool {
	const part = 0.6 // of what factor allows above the mean
	total := c.stripe.total
	return c.load == 0 || below(c.load, b.factor*c.mean(total.load)) &&
		(b.exact || below(c.recent, (1+part*(b.factor-1))*c.mean(total.recent)))
}

// allows reports whether n is within so many margins above mean. A margin is
// what factor allows, or what chance needs: under uniform keys a node's count is
// about Poisson, with the root of its mean as the standard deviation.
func (b bound) allows(n int, mean, margins float64) bool {
	excess := float64(n) - mean
	return excess < margins*(b.factor-1)*mean || excess < margins*(1.5*math.Sqrt(mean)+1)
}

// mean is the member's fair part of total, with the call that is being placed.
func (c *count) mean(total int) float64 { return float64(total+1) * c.member.share }

// below reports whether n+1 <= ceil(limit). In floating point 1.1 × 50 is a
// little over 55, so the limit is shaved to keep a 56th call out.
func below(n int, limit float64) bool { return float64(n) < limit*(1-1e-12) }

// suspects holds the hashes of keys that lately found their node filling up.
type suspects [64]uint32

// repeats notes key, and reports whether it was there already.
func (s *suspects) repeats(key string) bool {
	hash := xxhash.Sum64String(key)
	slot, mark := &s[hash%uint64(len(s))], uint32(hash>>32)
	seen := *slot == mark
	*slot = mark
	return seen
}
