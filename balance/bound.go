package balance

import (
	"cmp"
	"fmt"
	"math"
)

const (
	defaultFactor = 1.25
	// fewCalls in flight are no load, even if one node has them all.
	fewCalls = 4
	// Recent calls are halved when there are recentPerNode for each node. That is
	// enough to tell a hot node from a lucky one.
	recentPerNode = 512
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

// keeps reports whether a node has room for a call of its own.
func (b bound) keeps(c *count) bool { return c.load == 0 || b.keepsUnderLoad(c) }

func (b bound) keepsUnderLoad(c *count) bool {
	total := c.stripe.total
	if b.exact {
		return b.copes(c)
	}
	return total.load < fewCalls || b.copes(c) && b.allows(c.recent, c.mean(total.recent))
}

// copes is keeps for calls in flight alone.
func (b bound) copes(c *count) bool { return b.allows(c.load, c.mean(c.stripe.total.load)) }

// takes reports whether a node has room for a call that another turned away. It
// stops short of keeps, so that such calls do not push out the node's own.
func (b bound) takes(c *count) bool {
	const part = 0.6 // of what factor allows above the mean
	total := c.stripe.total
	return c.load == 0 || below(c.load, b.factor*c.mean(total.load)) &&
		(b.exact || below(c.recent, (1+part*(b.factor-1))*c.mean(total.recent)))
}

// allows leaves room for chance: under uniform keys a node's count is about
// Poisson, with the root of its mean as the standard deviation.
func (b bound) allows(n int, mean float64) bool {
	return below(n, b.factor*mean) || !b.exact && below(n, mean+2*math.Sqrt(mean)+1)
}

// mean is the member's fair part of total, with the call that is being placed.
func (c *count) mean(total int) float64 { return float64(total+1) * c.member.share }

// below reports whether n+1 <= ceil(limit). In floating point 1.1 × 50 is a
// little over 55, so the limit is shaved to keep a 56th call out.
func below(n int, limit float64) bool { return float64(n) < limit*(1-1e-12) }
