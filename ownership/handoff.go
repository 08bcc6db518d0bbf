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

func (r *run[S]) has(t *table, c claim) bool { return c.exists() && t.seats[c.seat].Run == r.id }

// adopt starts a holding for each new grant in t, and forgets those that t has dropped.
func (r *run[S]) adopt(t *table) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	// A table that revives a grant, or drops one in use, was restored or replaced.
	sound := len(t.lines) == len(r.serving)
	listed := make(map[Grant]*holding[S], len(r.holdings))
	for slot, l := range t.lines {
		mine, before, after := l.owner, claim{}, l.next
		if r.has(t, l.next) {
			mine, before, after = l.next, l.owner, claim{}
		} else if !r.has(t, l.owner) {
			continue
		}
		g := Grant{Slot: slot, Token: mine.token}
		h := r.holdings[g]
		if h == nil {
			if sound = sound && g.Token > r.adopted.epoch; !sound {
				break
			}
			h = r.newHolding(g, t.neighbour(slot, before))
		}
		if listed[g], h.heir = h, t.neighbour(slot, after); !before.exists() {
			h.clear()
		}
	}
	for g, h := range r.holdings {
		sound = sound && (h.ended || listed[g] != nil)
	}
	r.holdings, r.adopted = listed, t
	if !sound {
		r.stopLocked(errGivenUp)
	}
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
	heirless, over := !r.adopted.hasActive(), true
	for _, h := range r.holdings {
		if r.unhealthy || heirless || !h.promised {
			h.dismiss()
		}
		over = over && h.ended && heirless // an heir must be in the table, for others to find it
	}
	// Others count on this run to watch for as long as the table calls it active.
	own := r.adopted.seatOf(r.id)
	if r.leaving && (over && (own < 0 || !r.adopted.seats[own].active()) || !r.term.holds()) {
		r.stopLocked(ErrLeft)
	}
	r.changed.fire()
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
			r.review() // the last holding of a member that is leaving may have ended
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
	for _, h := range r.holdings {
		switch {
		case h.wanted.Err() != nil:
		case h.promised && !h.isClear:
			peers[h.from.run], urgent = true, true
		case h.heir.run != "":
			peers[h.heir.run] = true
		}
	}
	return peers, urgent
}

// hear acts on a peer's report, which is nil if it is dead, and says if that led anywhere.
func (r *run[S]) hear(peer string, rep *report) (progress bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.holdings {
		switch {
		case h.from.run == peer && !h.isClear && rep.ended(h.from.grant):
			h.clear()
			progress = true
		case h.heir.run == peer && h.wanted.Err() == nil && rep != nil && rep.Ready[h.heir.grant]:
			h.dismiss()
			progress = true
		}
	}
	return progress
}
