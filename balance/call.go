package balance

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sharding/sharding"
)

const (
	// maxSends keeps a call that crashes its node from crashing them all.
	maxSends = 3
	// maxLastResorts keeps a call from dialing a whole fleet that is down.
	maxLastResorts = 8
)

// Do calls fn with the node for key, and counts it as load until fn returns.
// fn should make one request, to that node. Its error decides what follows:
//
//   - a failure to connect ejects the node, and fn is called with another;
//   - a broken connection, a timeout or a [Failed] error counts against the node,
//     and is returned, since the request may have had its effect;
//   - a [Retry] error counts against the node, and fn is called with another;
//   - context.Canceled says nothing of the node, and is returned;
//   - any other error is the node's answer, and is returned.
//
// If no node is left to try, the error wraps [ErrUnavailable] and fn's last.
func (p *Pool) Do(ctx context.Context, key string, fn func(sharding.Node) error) error {
	var a attempt
	defer a.release()
	if err := p.run(ctx, key, fn, &a); err != nil {
		return err
	}
	p.answered(&a)
	return nil
}

// Start is [Pool.Do] for work that outlasts fn, such as a stream. If fn returns
// nil, the work counts as load until the Call is released, and the node is
// judged by [Call.Report].
func (p *Pool) Start(ctx context.Context, key string, fn func(sharding.Node) error) (*Call, error) {
	var a attempt
	defer a.release()
	if err := p.run(ctx, key, fn, &a); err != nil {
		return nil, err
	}
	call := &Call{pool: p, attempt: a}
	a.count = nil
	return call, nil
}

// A Call is work that [Pool.Start] began on a node.
type Call struct {
	pool     *Pool
	attempt  attempt
	released atomic.Bool
}

// Report tells the pool how the node did, by the rules of [Pool.Do], but tries
// nothing again. Call it once, as soon as that is known: nil if the node answered.
func (c *Call) Report(err error) { c.pool.judge(&c.attempt, outcomeOf(err), err) }

// Release ends the call's load. Calling it again, or on nil, does nothing.
func (c *Call) Release() {
	if c != nil && !c.released.Swap(true) {
		c.attempt.count.release()
	}
}

// An attempt is one call of fn.
type attempt struct {
	count *count // nil once released
	node  *sharding.Node
	trial bool // the node was ejected, and returns if it answers
}

func (a *attempt) release() {
	if a.count != nil {
		a.count.release()
		a.count = nil
	}
}

// run leaves its last attempt in a, for the caller to release even if fn panics.
func (p *Pool) run(ctx context.Context, key string, fn func(sharding.Node) error, a *attempt) error {
	if p.closed.Load() {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	owner := p.loads.owner(key)
	if owner.health.trialAt.Load() != 0 && p.claimTrial(owner) {
		a.count, a.node = p.loads.force(owner)
		a.trial = true
	} else if a.count, a.node = p.loads.acquire(owner, key, nil); a.count == nil && !p.lastResort(key, nil, a) {
		return errEveryNodeDown
	}
	if a.count.member != owner {
		p.emit(Event{Kind: EventDiverted, Node: *a.node})
	}
	if err := fn(*a.node); err != nil {
		return p.retry(ctx, key, fn, a, err)
	}
	return nil
}

// retry goes on from an attempt that ended in err, for as long as that is safe.
func (p *Pool) retry(ctx context.Context, key string, fn func(sharding.Node) error, a *attempt, err error) error {
	var (
		tried              []*member
		sends, lastResorts int
	)
	for ; err != nil; err = fn(*a.node) {
		outcome, last, ended := outcomeOf(err), *a.node, ctx.Err()
		if outcome == unsent && ended != nil {
			outcome = failed // the caller may have left it no time to connect
		}
		p.judge(a, outcome, err)
		err, tried = unmarked(err), append(tried, a.count.member)
		a.release()
		if outcome == repeatable {
			sends++
		}
		if outcome != repeatable && outcome != unsent || sends == maxSends || ended != nil {
			return err
		}
		a.trial = false
		if a.count, a.node = p.loads.acquire(p.loads.owner(key), key, tried); a.count == nil {
			if lastResorts++; lastResorts > maxLastResorts || !p.lastResort(key, tried, a) {
				return fmt.Errorf("%w: no node is left to try after %q: %w", ErrUnavailable, last.ID, err)
			}
		}
		p.emit(Event{Kind: EventRetried, Node: last, Err: err})
	}
	return nil
}

// lastResort takes an ejected node before its time, which is better than failing.
func (p *Pool) lastResort(key string, tried []*member, a *attempt) bool {
	m := p.loads.view.Load().find(key, func(m *member) bool {
		return !m.health.markedDown.Load() && !slices.Contains(tried, m)
	})
	if m != nil {
		a.count, a.node = p.loads.force(m)
		a.trial = true
	}
	return m != nil
}
