package cache

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// An agent keeps its instance's lease and makes its changes to the plan. One
// goroutine uses it at a time.
type agent struct {
	c         *Cache
	plan      *plan
	until     time.Time // the end of the lease
	leasedEra int64
	lastRound time.Time
	postings  []posting

	members    *members
	proposed   bool                 // whether members has been the plan's newest list
	given      map[string]string    // the address that the program last gave for each ID
	former     map[string]time.Time // until when a node's former address is still polled
	stuckSince time.Time            // of the want of a majority in another's list
}

// A posting is a plan with changes that most servers held at a time. If the
// same records still stand after settleTime, every lease has seen it.
type posting struct {
	plan    *plan
	at      time.Time
	voters  []list
	holders map[string]uint64
}

// renew runs a round, and returns when the next is due.
func (a *agent) renew() time.Time {
	start := time.Now()
	for try := 0; try < 3 && a.round(); try++ {
		start = time.Now()
	}
	due := start.Add(renewTime)
	if len(a.postings) > 0 {
		if settled := a.postings[0].at.Add(settleTime); settled.After(start) && settled.Before(due) {
			return settled
		}
	}
	return due
}

// round reads the plan, changes it and writes it back. It reports whether that
// should be tried again at once.
func (a *agent) round() (again bool) {
	a.follow(a.c.members.Load())
	r := a.read()
	informed, voters := a.informed(r), r.plan.voters()
	own := []list{{Fingerprint: a.members.fingerprint, Nodes: a.members.nodes}}
	if len(voters) == 0 || a.takeOver(r, voters, own) {
		voters = nil
	}
	p := r.plan
	if !informed && a.mayFound(r, slices.Concat(voters, own)) {
		p, informed = a.found(r, voters), true
	}
	if informed {
		a.until, a.leasedEra = r.start.Add(leaseTime), p.Era
		p = a.decide(r, p.draft()).sealedFrom(p)
	} else if p.Era != a.leasedEra {
		a.until = time.Time{}
	}
	if voters == nil {
		voters = own
	} else {
		voters = p.voters()
	}
	a.plan, a.lastRound = p, time.Now()
	a.publish(r, a.outage(r, voters))

	holders, conflict := a.write(r, p, informed)
	posted := len(a.postings) > 0 && a.postings[len(a.postings)-1].plan.digest == p.digest
	if !posted && informed && p.changing() && r.most(voters, func(addr string) bool { _, ok := holders[addr]; return ok }) {
		a.postings = append(a.postings, posting{p, time.Now(), voters, holders})
	}
	return conflict
}

// follow takes the list that the program gave last.
func (a *agent) follow(m *members) {
	if m == a.members {
		return
	}
	if a.members == nil {
		a.given, a.former = map[string]string{}, map[string]time.Time{}
	} else if a.members.fingerprint != m.fingerprint {
		a.proposed = false
	}
	a.members = m
	for _, node := range m.nodes {
		if addr, ok := a.given[node.ID]; ok && addr != node.Addr {
			// Instances that still use it must find the plan there.
			a.former[addr] = time.Now().Add(a.c.cfg.Handover)
		}
		a.given[node.ID] = node.Addr
	}
}

// addresses returns where each node in use is. The program's word comes before
// the plan's, as instances may reach a node by different routes.
func (a *agent) addresses(p *plan) map[string]string {
	addrs := map[string]string{}
	for _, l := range append(slices.Clip(p.Lists), list{Nodes: a.members.nodes}) {
		if l.Phase == closed {
			continue
		}
		for _, node := range l.Nodes {
			addrs[node.ID] = node.Addr
			if addr, ok := a.given[node.ID]; ok {
				addrs[node.ID] = addr
			}
		}
	}
	return addrs
}

// reach returns the addresses to poll.
func (a *agent) reach(addrs map[string]string) map[string]bool {
	all := map[string]bool{}
	for _, addr := range addrs {
		all[addr] = true
	}
	maps.DeleteFunc(a.former, func(_ string, until time.Time) bool { return time.Now().After(until) })
	for addr := range a.former {
		all[addr] = true
	}
	return all
}

// takeOver reports whether to go on with the agent's own list alone, because
// another has lost its majority for good, as when dead nodes are replaced.
func (a *agent) takeOver(r *round, voters, own []list) bool {
	if r.most(voters, r.answered) || !r.most(own, r.answered) {
		a.stuckSince = time.Time{}
		return false
	}
	if a.stuckSince.IsZero() {
		a.stuckSince = r.start
	}
	if r.start.Sub(a.stuckSince) < takeoverTime {
		return false
	}
	a.proposed = false
	return true
}

// mayFound reports whether to give up an era whose records are too few to trust.
func (a *agent) mayFound(r *round, voters []list) bool {
	if time.Since(time.Unix(0, r.plan.Era)).Abs() < leaseTime {
		return false // Its founder may still be writing them.
	}
	for addr, record := range r.records {
		if record == nil && a.c.links.to(addr).failure.Load() == nil {
			return false // That server is only slow.
		}
	}
	return r.most(voters, r.answered)
}

// found begins an era. The last one's voters stay, so that their readers hear of it.
func (a *agent) found(r *round, voters []list) *plan {
	p := &plan{Era: max(r.plan.Era, time.Now().UnixNano()) + 1 + rand.Int64N(1<<20), From: open}
	if r.plan.From >= closing {
		p.From = closing
	}
	for _, l := range voters {
		p.add(l.Fingerprint, l.Nodes, l.Born)
	}
	a.proposed = false
	a.c.cfg.Logger.Info("cache: the servers have no record of a cache, so it starts empty")
	return p.sealed()
}

// decide makes in a draft the changes that are due.
func (a *agent) decide(r *round, p *plan) *plan {
	for len(a.postings) > 0 && r.start.Sub(a.postings[0].at) >= settleTime {
		post := a.postings[0]
		a.postings = a.postings[1:]
		stands := func(addr string) bool { return r.answered(addr) && r.records[addr].ID == post.holders[addr] }
		if post.plan.Era == p.Era && r.most(post.voters, stands) {
			p.settle(post.plan)
		}
	}
	a.propose(r, p)
	p.retire(time.Now().Add(-a.c.cfg.Handover).UnixNano())
	if a.c.cfg.From == nil || a.c.forsaken.Load() {
		p.From = max(p.From, closing)
	}
	judged := make(map[string]bool, len(r.addrs))
	for _, l := range slices.Backward(p.Lists) {
		for _, node := range l.Nodes {
			if l.Phase != closed && !judged[node.ID] {
				p.Nodes[node.ID], judged[node.ID] = a.judge(r, p, node.ID, l.Seq), true
			}
		}
	}
	return p
}

// propose adds the program's list once, and again only if another instance's
// has stood in its place for a whole handover, and a minute at least.
func (a *agent) propose(r *round, p *plan) {
	if len(p.Lists) > 0 {
		newest := p.Lists[len(p.Lists)-1]
		if newest.Fingerprint == a.members.fingerprint {
			a.proposed = true
			return
		}
		if a.proposed && time.Since(time.Unix(0, newest.Born)) < max(a.c.cfg.Handover, time.Minute) {
			return
		}
	}
	// A list without a majority would stop every instance.
	if r.most([]list{{Nodes: a.members.nodes}}, r.answered) {
		p.add(a.members.fingerprint, a.members.nodes, time.Now().UnixNano())
		a.proposed = true
		a.c.cfg.Logger.Info("cache: changing the list", "nodes", len(a.members.nodes))
	}
}

// judge returns a node's next state. seq is that of a list that has it.
func (a *agent) judge(r *round, p *plan, id string, seq uint64) nodeState {
	link, run := a.c.links.to(r.addrs[id]), ""
	if conn := link.conn.Load(); conn != nil {
		run = *conn.run.Load()
	}
	state, known := p.Nodes[id]
	if !known {
		// The count starts above any that a forgotten node of this ID had.
		state = nodeState{Phase: phase(seq << 32), Run: run}
	}
	// Without a hold, those who can reach it would open it before a waiting write could pass it by.
	now := time.Now().Unix()
	hold := max(state.Hold, now+2)
	switch {
	case state.Phase.is(opening), state.Phase.is(open):
		if state.Run == "" || run != "" && run != state.Run || a.c.doubts.has(p.Era, id, state.Phase) {
			state.Phase, state.Hold = state.Phase.reach(closing), hold
		}
	case link.failure.Load() != nil:
		state.Hold = hold
	case state.Phase.is(closed) && run != "" && now >= state.Hold:
		state = nodeState{Phase: state.Phase + 1, Run: run, Hold: state.Hold}
	}
	return state
}

// publish gives the calls a new lease.
func (a *agent) publish(r *round, outage error) {
	v := a.c.lease.Load().view
	if v.digest != a.plan.digest || !maps.Equal(v.addrs, r.addrs) {
		v = a.c.newView(a.plan, r.addrs, v)
		a.c.links.keep(a.reach(r.addrs))
		a.c.doubts.prune(a.plan)
		maps.DeleteFunc(a.given, func(id, _ string) bool { return r.addrs[id] == "" })
	}
	l := newLease(v)
	l.until, l.members, l.err, l.idle = a.until, a.members, outage, false
	if v.err != nil {
		l.until, l.err = time.Time{}, v.err
	}
	a.c.publish(l)
}
