package cache

import (
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding"
)

// A round is one reading of the servers' records.
type round struct {
	start   time.Time
	plan    *plan              // all that they and the agent know
	addrs   map[string]string  // by node ID
	records map[string]*record // by address; nil for a server that has not answered
	merged  map[uint64]bool    // the digests of their plans
}

// count returns how many of the nodes are at an address that ok accepts.
func (r *round) count(nodes []sharding.Node, ok func(addr string) bool) (n int) {
	for _, node := range nodes {
		if addr, known := r.addrs[node.ID]; known && ok(addr) {
			n++
		}
	}
	return n
}

// most reports whether ok accepts more than half of each list, which a change needs.
func (r *round) most(lists []list, ok func(addr string) bool) bool {
	for _, l := range lists {
		if 2*r.count(l.Nodes, ok) <= len(l.Nodes) {
			return false
		}
	}
	return true
}

// half reports whether ok accepts half of each list, which is enough to see every change.
func (r *round) half(lists []list, ok func(addr string) bool) bool {
	for _, l := range lists {
		if 2*r.count(l.Nodes, ok) < len(l.Nodes) {
			return false
		}
	}
	return len(lists) > 0
}

func (r *round) answered(addr string) bool { return r.records[addr] != nil }

func (r *round) complete(addr string) bool {
	return r.answered(addr) && r.records[addr].Complete && r.records[addr].plan.Era == r.plan.Era
}

// informed reports whether the round has seen every settled change. An agent
// whose lease still runs knew them all before, so it can do with records that
// were evicted and have been made anew.
func (a *agent) informed(r *round) bool {
	if a.leasedEra == r.plan.Era && time.Now().Before(a.until) {
		return r.half(r.plan.voters(), r.answered)
	}
	return r.half(r.plan.voters(), r.complete)
}

// read polls every server that the plan names, and those that their records do.
func (a *agent) read() *round {
	r := &round{start: time.Now(), plan: a.plan, records: map[string]*record{}, merged: map[uint64]bool{}}
	for {
		r.addrs = a.addresses(r.plan)
		var fresh []*link
		for addr := range a.reach(r.addrs) {
			if _, asked := r.records[addr]; !asked {
				r.records[addr] = nil
				fresh = append(fresh, a.c.links.to(addr))
			}
		}
		if len(fresh) == 0 {
			return r
		}
		a.poll(r, fresh)
	}
}

// poll waits for no server that is down, and for a slow one only if it must.
func (a *agent) poll(r *round, links []*link) {
	type answer struct {
		addr   string
		record *record
	}
	answers, awaited := make(chan answer, len(links)), map[string]bool{}
	for _, l := range links {
		if !l.polling.CompareAndSwap(false, true) {
			continue
		}
		// After a rest, what it knows of failures may be out of date.
		if l.failure.Load() == nil || r.start.Sub(a.lastRound) > 2*leaseTime {
			awaited[l.addr] = true
		}
		go func() {
			record := l.poll()
			l.polling.Store(false)
			answers <- answer{l.addr, record}
		}()
	}
	patience := time.NewTimer(leaseTime / 5)
	defer patience.Stop()
	for late := false; len(awaited) > 0 && (!late || !a.informed(r)); {
		select {
		case got := <-answers:
			delete(awaited, got.addr)
			if r.records[got.addr] = got.record; got.record != nil && !r.merged[got.record.plan.digest] {
				r.plan, r.merged[got.record.plan.digest] = merge(r.plan, got.record.plan), true
			}
		case <-patience.C:
			late = true
		case <-a.c.closed:
			return
		}
	}
}

// write stores p on the servers that answered. It returns the IDs of the records
// that hold p, by address, and whether another instance got in its way. Only an
// informed agent may call a record complete.
func (a *agent) write(r *round, p *plan, informed bool) (holders map[string]uint64, conflict bool) {
	type outcome struct {
		addr string
		held bool
	}
	holders = map[string]uint64{}
	packed, outcomes, sent := sync.OnceValue(func() []byte { return pack(p) }), make(chan outcome, len(r.records)), 0
	for addr, old := range r.records {
		complete := informed || r.complete(addr)
		switch {
		case old == nil:
		case old.plan.digest == p.digest && old.Complete == complete:
			holders[addr] = old.ID
		default:
			sent++
			go func() { outcomes <- outcome{addr, a.c.links.to(addr).replace(old, old.with(p, packed(), complete))} }()
		}
	}
	for range sent {
		if got := <-outcomes; got.held {
			holders[got.addr] = r.records[got.addr].ID
		} else {
			conflict = true
		}
	}
	return holders, conflict
}

// outage returns why the plan cannot be changed, if too many servers are down.
func (a *agent) outage(r *round, voters []list) error {
	var cause error
	if r.most(voters, func(addr string) bool {
		failure := a.c.links.to(addr).failure.Load()
		if failure != nil {
			cause = *failure
		}
		return failure == nil
	}) {
		return nil
	}
	return fmt.Errorf("%w: half of the nodes or more are down, such as %w", ErrUnavailable, cause)
}
