package ownership

import (
	"context"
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
			if sound = sound && g.Token > r.epoch; !sound {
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
	r.holdings, r.epoch, r.heirless = listed, t.epoch, !t.hasActive()
	if !sound {
		r.stopLocked(errGivenUp)
	}
	r.reconcile()
	poke(r.errands)
}

// reconcile gives up what the member's state no longer allows. It needs r.mu.
func (r *run[S]) reconcile() {
	if r.leaving && (len(r.holdings) == 0 || !r.term.holds()) {
		r.stopLocked(ErrLeft)
	}
	if r.state() == Active {
		return
	}
	for _, h := range r.holdings {
		if r.unhealthy || r.heirless || !h.promised {
			h.dismiss()
		}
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
		for peer := range peers {
			r.complain(r.call(r.ctx, func(ctx context.Context) (err error) {
				if peers[peer], err = readReport(ctx, r.store, memberPrefix+peer, known[peer]); err == nil && r.hear(peer, peers[peer]) {
					progressed = r.clock.now()
				}
				return err
			}))
		}
		known = peers

		// Slow down for a peer that takes its time.
		pause := min(max((r.clock.now()-progressed)/16, brisk), r.pace.poll)
		if urgent {
			pause = min(pause, 10*brisk)
		}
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

// awaited returns the peers whose word a holding waits for. It is urgent if a
// slot may be unserved until that is heard.
func (r *run[S]) awaited() (peers roll, urgent bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	peers = roll{}
	for _, h := range r.holdings {
		switch {
		case h.wanted.Err() != nil:
		case h.promised && !h.isClear:
			peers[h.from.run], urgent = nil, true
		case h.heir.run != "":
			peers[h.heir.run] = nil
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
