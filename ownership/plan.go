package ownership

import (
	"maps"
	"slices"
	"time"
)

// deployPatience is how many TTLs after the last change of members a mix of
// releases is taken to be no deploy but a canary, and is balanced like any other.
const deployPatience = 12

// A planner works out the next table. It does no I/O. What it remembers bears on
// balance alone, so any member can take over from another.
type planner struct {
	ttl   time.Duration
	loads loads

	seats     []seat        // as last seen
	changedAt time.Duration // when they were first seen
	unsettled bool          // they have not been balanced since
}

// plan returns the table that should follow t, or nil if t should stay. live must
// have been read after t, since a run that it lacks is taken to be dead.
func (p *planner) plan(t *table, live roll, now time.Duration, wall time.Time) (*table, error) {
	next := t.folded(live)
	// The floor keeps tokens rising even if the store is emptied.
	next.epoch = max(t.epoch+1, uint64(max(0, wall.UnixMilli())))
	if !slices.Equal(p.seats, next.seats) {
		p.seats, p.changedAt, p.unsettled = next.seats, now, true
	}
	sampled := p.loads.sample(live, len(next.lines), now, p.ttl)

	if next.hasActive() && (p.unsettled || sampled || !next.same(t)) {
		place := newPlacement(next, p.loads.estimates())
		place.house()
		deploying := place.mixedReleases() && now-p.changedAt < deployPatience*p.ttl
		lopsided := sampled && p.loads.staysLopsided(place.shares())
		if !deploying && (p.unsettled || lopsided) {
			if err := place.even(); err != nil {
				return nil, err
			}
			p.unsettled = false
		}
		if complete := next.grant(place.targets); !complete {
			p.unsettled = true
		}
	}
	if next.same(t) {
		return nil, nil
	}
	return next, nil
}

func (t *table) same(other *table) bool {
	return slices.Equal(t.seats, other.seats) && slices.Equal(t.lines, other.lines)
}

// succession returns the live runs, those with seats first.
func (t *table) succession(live roll) []string {
	newcomers := maps.Clone(live)
	var order []string
	for _, s := range t.seats {
		if newcomers[s.Run] != nil {
			order = append(order, s.Run)
			delete(newcomers, s.Run)
		}
	}
	return append(order, slices.Sorted(maps.Keys(newcomers))...)
}

// folded returns t with the members of live, and without the grants that have ended.
func (t *table) folded(live roll) *table {
	next := &table{lines: make([]line, len(t.lines))}
	seatOf := make(map[string]int, len(live))
	for i, run := range t.succession(live) {
		next.seats, seatOf[run] = append(next.seats, seat{Run: run, profile: live[run].profile}), i
	}
	carried := func(slot int, c claim) claim {
		if !c.exists() || live[t.seats[c.seat].Run].ended(Grant{Slot: slot, Token: c.token}) {
			return claim{}
		}
		return claim{seat: seatOf[t.seats[c.seat].Run], token: c.token}
	}
	for slot, l := range t.lines {
		l = line{owner: carried(slot, l.owner), next: carried(slot, l.next)}
		if !l.owner.exists() {
			l = line{owner: l.next}
		}
		next.lines[slot] = l
	}
	return next
}

// grant queues each slot's target, and reports whether there was room for all.
// A grant is never withdrawn, since its holder may already be using it.
func (t *table) grant(targets []int) (complete bool) {
	complete = true
	for slot, target := range targets {
		switch l, c := &t.lines[slot], (claim{seat: target, token: t.epoch}); {
		case !l.owner.exists():
			l.owner = c
		case l.last().seat == target:
		case l.next.exists():
			complete = false
		default:
			l.next = c
		}
	}
	return complete
}
