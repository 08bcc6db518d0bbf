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

// A neighbour is the grant before or after one of this run's, in a slot's line.
type neighbour struct {
	run   string // empty if there is none
	node  sharding.Node
	grant Grant
}

func (t *table) neighbour(slot int, c claim) neighbour {
	if !c.exists() {
		return neighbour{}
	}
	return neighbour{run: t.seats[c.seat].Run, node: t.seats[c.seat].Node, grant: Grant{Slot: slot, Token: c.token}}
}

// around returns a run's claim in a line, with those before and after it.
func (t *table) around(l line, run string) (before, own, after claim) {
	switch {
	case l.next.exists() && t.seats[l.next.seat].Run == run:
		return l.owner, l.next, claim{}
	case l.owner.exists() && t.seats[l.owner.seat].Run == run:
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
	if r.ctx.Err() != nil || len(t.lines) != len(r.holdings) {
		r.stopLocked(errGivenUp)
		return
	}
	r.heirs = map[string]bool{}
	for slot, l := range t.lines {
		before, own, after := t.around(l, r.id)
		h := r.holdings[slot]
		dropped, added := h != nil && h.grant.Token != own.token, own.exists() && (h == nil || h.grant.Token != own.token)
		if dropped && !r.ended[h.grant] || added && own.token <= r.adopted.epoch {
			r.stopLocked(errGivenUp)
			return
		}
		if dropped {
			delete(r.ended, h.grant)
			h, r.held = nil, r.held-1
		}
		if added {
			h, r.held = r.newHolding(Grant{Slot: slot, Token: own.token}, t.neighbour(slot, before)), r.held+1
		}
		if r.holdings[slot] = h; h != nil {
			h.place(before.exists(), t.neighbour(slot, after))
		}
	}
	r.adopted = t
	r.reconcile()
	poke(r.errands)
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
	heirless := !r.adopted.hasActive()
	for _, h := range r.holdings {
		if h != nil && (r.unhealthy || heirless || !h.promised) {
			h.dismiss()
		}
	}
	r.retireIfDone()
	r.changed.fire()
}

// retireIfDone stops the run of a member that is leaving, once the table has its
// heirs in its place and no longer counts on it to watch. It needs r.mu.
func (r *run[S]) retireIfDone() {
	if !r.leaving || r.held > len(r.ended) && r.term.holds() {
		return
	}
	own := r.adopted.seatOf(r.id)
	counted := own >= 0 && r.adopted.seats[own].active()
	if !r.term.holds() || !counted && (r.held == 0 || !r.adopted.hasActive()) {
		r.stopLocked(ErrLeft)
	}
}

// attend reads the records of the peers that this run is in a handoff with. The
// two sides speak through their own records, so no handoff waits for the planner
// or contends for the table.
func (r *run[S]) attend() {
	known, progressed := roll{}, r.clock.now()
	for {
		peers, urgent := r.awaited()
		if r.consult(peers, known) {
			progressed = r.clock.now()
		}

		// Slow down for a peer that takes its time.
		quickest, slowest := 4*brisk, r.pace.poll
		if urgent {
			quickest, slowest = brisk, min(10*brisk, slowest)
		}
		pause := min(max((r.clock.now()-progressed)/16, quickest), slowest)
		var timer <-chan time.Time
		if len(peers) > 0 {
			timer = r.clock.after(pause)
		}
		select {
		case <-timer:
		case <-r.errands:
			progressed = r.clock.now()
		case <-r.ctx.Done():
			return
		}
	}
}

// consult hears from peers, a few at once, and says if that led anywhere. It keeps
// their reports in known.
func (r *run[S]) consult(peers map[string]bool, known roll) bool {
	maps.DeleteFunc(known, func(peer string, _ *report) bool { return !peers[peer] })
	var progress atomic.Bool
	var reads sync.WaitGroup
	runs, reading := slices.Collect(maps.Keys(peers)), make(permits, 8)
	reports := make([]*report, len(runs))
	for i, peer := range runs {
		reading.take(nil)
		spawn(&reads, func() {
			defer reading.give()
			r.complain(r.call(r.ctx, func(ctx context.Context) (err error) {
				if reports[i], err = readReport(ctx, r.store, memberPrefix+peer, known[peer]); err == nil && r.hear(peer, reports[i]) {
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

// awaited returns the peers whose word a holding waits for. It is urgent if a
// slot may be unserved until that is heard.
func (r *run[S]) awaited() (peers map[string]bool, urgent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	peers = map[string]bool{}
	maps.Copy(peers, r.heirs)
	for g := range r.ready {
		peers[r.holdings[g.Slot].from.run] = true
	}
	return peers, len(r.ready) > 0
}

// hear acts on a peer's report, which is nil if it is dead, and says if that led anywhere.
func (r *run[S]) hear(peer string, rep *report) (progress bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.ready {
		if h := r.holdings[g.Slot]; h.from.run == peer && rep.ended(h.from.grant) {
			h.clear()
			progress = true
		}
	}
	if rep == nil {
		return progress
	}
	for g := range rep.Ready {
		if g.Slot >= len(r.holdings) {
			continue
		}
		if h := r.holdings[g.Slot]; h != nil && h.heir.grant == g && h.wanted.Err() == nil {
			h.dismiss()
			progress = true
		}
	}
	return progress
}
