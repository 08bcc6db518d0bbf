package balance

import (
	"sync/atomic"
	"time"
)

const (
	maxCooldown = 24 * time.Hour
	maxBackoff  = 8 // times Cooldown
)

// nodeHealth is kept on the member, so that a pool forgets a node that leaves.
type nodeHealth struct {
	failures   atomic.Int64 // in a row
	markedDown atomic.Bool
	// trialAt is zero unless the node is ejected. Then it is the pool's age at
	// which a call may next try the node.
	trialAt  atomic.Int64
	cooldown atomic.Int64 // the time between trials
}

func (m *member) ejected() bool { return m.health.trialAt.Load() != 0 }

func (m *member) up() bool { return !m.ejected() && !m.health.markedDown.Load() }

func (p *Pool) age() int64 { return int64(time.Since(p.born)) }

// claimTrial lets one call through to an ejected node in each cooldown.
func (p *Pool) claimTrial(m *member) bool {
	h := &m.health
	at, now := h.trialAt.Load(), p.age()
	return at != 0 && now >= at && !h.markedDown.Load() && h.trialAt.CompareAndSwap(at, now+h.cooldown.Load())
}

func (p *Pool) judge(a *attempt, outcome outcome, err error) {
	m := a.count.member
	switch {
	case outcome == unknown:
	case outcome == answered:
		p.answered(a)
	case a.trial:
		p.setHealth(m, nil, func() {
			if m.ejected() {
				p.coolDown(m, min(2*time.Duration(m.health.cooldown.Load()), maxBackoff*p.cfg.Cooldown))
			}
		})
	case (m.health.failures.Add(1) >= int64(p.cfg.Failures) || outcome == unsent) && m.up():
		p.setHealth(m, unmarked(err), func() {
			if m.up() && p.canSpare(outcome) {
				p.coolDown(m, p.cfg.Cooldown)
			}
		})
	}
}

// answered brings a node back only after a trial: any other call began before
// the node was ejected.
func (p *Pool) answered(a *attempt) {
	if m := a.count.member; a.trial || m.health.failures.Load() != 0 {
		p.forgive(m, a.trial)
	}
}

func (p *Pool) forgive(m *member, restore bool) {
	m.health.failures.Store(0)
	if restore {
		p.setHealth(m, nil, func() { m.health.trialAt.Store(0) })
	}
}

// canSpare reports whether one more node may be ejected. Timeouts and errors may
// come of the calls themselves, so they eject no more than half of the nodes.
func (p *Pool) canSpare(outcome outcome) bool {
	members, up := p.loads.view.Load().members, 0
	for _, m := range members {
		if m.up() {
			up++
		}
	}
	return up > 1 && (outcome == unsent || 2*up > len(members))
}

func (p *Pool) coolDown(m *member, cooldown time.Duration) {
	m.health.cooldown.Store(int64(cooldown))
	m.health.trialAt.Store(p.age() + int64(cooldown))
}

// setHealth runs edit, unless m has left, and acts on any change that it makes.
func (p *Pool) setHealth(m *member, cause error, edit func()) {
	p.change(func() []Event {
		if p.loads.view.Load().member(m.node.ID) != m {
			return nil
		}
		wasUp := m.up()
		if edit(); m.up() == wasUp {
			return nil
		}
		p.loads.setHealth((*member).up)
		if wasUp {
			return []Event{{Kind: EventEjected, Node: *m.node, Err: cause}}
		}
		return []Event{{Kind: EventReturned, Node: *m.node}}
	})
}

// MarkDown keeps every call away from a node until [Pool.MarkUp], or until it
// leaves the pool. It is for your own health checks, and for draining. An ID
// that is not in the pool is ignored.
func (p *Pool) MarkDown(id string) {
	if m := p.loads.view.Load().member(id); m != nil {
		p.setHealth(m, nil, func() { m.health.markedDown.Store(true) })
	}
}

// MarkUp brings a node back at once, whether it was marked down or ejected.
func (p *Pool) MarkUp(id string) {
	if m := p.loads.view.Load().member(id); m != nil {
		p.setHealth(m, nil, func() {
			m.health.failures.Store(0)
			m.health.trialAt.Store(0)
			m.health.markedDown.Store(false)
		})
	}
}
