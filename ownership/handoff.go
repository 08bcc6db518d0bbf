package ownership

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
)

// A peerGrant is another run's grant for a slot, just before or after this run's.
type peerGrant struct {
	run   string // empty if there is none
	node  sharding.Node
	grant Grant
}

func (t *table) peerGrant(slot int, c claim) peerGrant {
	if !c.exists() {
		return peerGrant{}
	}
	return peerGrant{run: t.members[c.member].Run, node: t.members[c.member].Node, grant: Grant{Slot: slot, Token: c.token}}
}

// around returns a run's claim in an assignment, with those before and after it.
func (t *table) around(l assignment, run string) (before, own, after claim) {
	switch {
	case l.next.exists() && t.members[l.next.member].Run == run:
		return l.owner, l.next, claim{}
	case l.owner.exists() && t.members[l.owner.member].Run == run:
		return claim{}, l.owner, l.next
	}
	return l.owner, claim{}, claim{}
}

// adopt starts a holding for each new grant in t, and forgets those that t has
// dropped. A table that drops a grant in use, or revives one, was restored or
// replaced, and ends the run.
func (r *run[S]) adopt(t *table) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil || len(t.slots) != len(r.holdings) {
		r.stopLocked(errExpired)
		return
	}
	r.successors = map[string]bool{}
	for slot, l := range t.slots {
		before, own, after := t.around(l, r.id)
		h := r.holdings[slot]
		dropped, added := h != nil && h.grant.Token != own.token, own.exists() && (h == nil || h.grant.Token != own.token)
		if dropped && !r.ended[h.grant] || added && own.token <= r.adopted.epoch {
			r.stopLocked(errExpired)
			return
		}
		if dropped {
			delete(r.ended, h.grant)
			h, r.held = nil, r.held-1
		}
		if added {
			h, r.held = r.newHolding(Grant{Slot: slot, Token: own.token}, t.peerGrant(slot, before)), r.held+1
		}
		if r.holdings[slot] = h; h != nil {
			h.place(before.exists(), t.peerGrant(slot, after))
		}
	}
	r.adopted = t
	r.reconcile()
	wake(r.handoffs)
}

func (r *run[S]) review() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reconcile()
}

// reconcile gives up what the member's state no longer allows. It needs r.mu.
func (r *run[S]) reconcile() {
	if r.state() == Active {
		return
	}
	r.alone = !r.adopted.hasActive()
	for _, h := range r.holdings {
		switch {
		case h == nil:
		case r.unhealthy || !h.promised || h.ownerDelayed && !h.unblocked:
			h.release()
		default:
			h.handOn()
		}
	}
	r.stopIfLeft()
	r.changed.fire()
}

// stopIfLeft stops the run of a member that is leaving, once the table has its
// successors in its place and no longer counts on it to watch. It needs r.mu.
func (r *run[S]) stopIfLeft() {
	if !r.leaving || r.held > len(r.ended) && r.lease.holds() {
		return
	}
	own := r.adopted.indexOf(r.id)
	counted := own >= 0 && r.adopted.members[own].active()
	if !r.lease.holds() || !counted && (r.held == 0 || !r.adopted.hasActive()) {
		r.stopLocked(ErrLeft)
	}
}

// followHandoffs reads the records of the peers that this run is in a handoff with.
// Each side writes only its own record, so no handoff waits for the planner or
// contends for the table.
func (r *run[S]) followHandoffs() {
	known, progressed := reportSet{}, r.clock.now()
	for {
		peers, urgent := r.handoffPeers()
		if r.readPeers(peers, known) {
			progressed = r.clock.now()
		}

		// Slow down for a peer that takes its time.
		quickest, slowest := 4*handoffPoll, r.timing.poll
		if urgent {
			quickest, slowest = handoffPoll, min(10*handoffPoll, slowest)
		}
		pause := min(max((r.clock.now()-progressed)/16, quickest), slowest)
		var timer <-chan time.Time
		if len(peers) > 0 {
			timer = r.clock.after(pause)
		}
		select {
		case <-timer:
		case <-r.handoffs:
			progressed = r.clock.now()
		case <-r.ctx.Done():
			return
		}
	}
}

// readPeers reads and applies the peers' reports, a few at once, and keeps them in
// known. It reports whether any handoff advanced.
func (r *run[S]) readPeers(peers map[string]bool, known reportSet) bool {
	maps.DeleteFunc(known, func(peer string, _ *report) bool { return !peers[peer] })
	var progress atomic.Bool
	var reads sync.WaitGroup
	runs, reading := slices.Collect(maps.Keys(peers)), make(semaphore, 8)
	reports := make([]*report, len(runs))
	for i, peer := range runs {
		reading.acquire(nil)
		spawn(&reads, func() {
			defer reading.release()
			r.logFailure(r.call(r.ctx, func(ctx context.Context) (err error) {
				if reports[i], err = readReport(ctx, r.store, memberPrefix+peer, known[peer]); err == nil && r.applyReport(peer, reports[i]) {
					progress.Store(true)
				}
				return err
			}))
		})
	}
	reads.Wait()
	for i, peer := range runs {
		known[peer] = reports[i]
	}
	return progress.Load()
}

// handoffPeers returns the peers that this run is in a handoff with. Reading them
// is urgent if one may have closed a slot, which is then unserved until it is read.
func (r *run[S]) handoffPeers() (peers map[string]bool, urgent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	peers = map[string]bool{}
	maps.Copy(peers, r.successors)
	for g := range r.ready {
		peers[r.holdings[g.Slot].from.run] = true
	}
	return peers, len(r.ready) > 0
}

// applyReport acts on a peer's report, which is nil if the peer is dead, and
// reports whether any handoff advanced.
func (r *run[S]) applyReport(peer string, rep *report) (progress bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.ready {
		switch h := r.holdings[g.Slot]; {
		case h.from.run != peer:
		case rep.ended(h.from.grant):
			h.unblock()
			progress = true
		case rep.Delayed[g.Slot] && !h.ownerDelayed:
			h.ownerDelayed, progress = true, true
			close(h.delayed)
			if r.leaving { // it would only wait for the slot in order to hand it on
				h.release()
			}
		}
	}
	if rep == nil {
		return progress
	}
	for g := range rep.Ready {
		if h := r.precedes(g); h != nil && !h.successorReady {
			h.successorReady, progress = true, true
			h.handOn()
		}
	}
	for g := range rep.Ended {
		if h := r.precedes(g); h != nil {
			h.successorReady = false
		}
	}
	return progress
}

// precedes returns the holding whose successor has g, or nil. It needs r.mu.
func (r *run[S]) precedes(g Grant) *holding[S] {
	if g.Slot >= len(r.holdings) || r.holdings[g.Slot] == nil || r.holdings[g.Slot].successor.grant != g {
		return nil
	}
	return r.holdings[g.Slot]
}
