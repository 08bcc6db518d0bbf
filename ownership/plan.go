package ownership

import (
	"maps"
	"slices"
	"time"
)

// deployTTLs is how many TTLs after the last change of members a mix of
// releases is taken to be no deploy but a canary, and is balanced like any other.
const deployTTLs = 12

// A planner works out the next table. It does no I/O. What it remembers bears on
// balance alone, so any member can take over from another.
type planner struct {
	ttl   time.Duration
	loads loads

	members      []tableMember // as last seen
	changedAt    time.Duration // when they were first seen
	needsBalance bool          // they have not been balanced since
}

// plan returns the table that should follow t, or nil if t should stay. live must
// have been read after t, since a run that it lacks is taken to be dead.
func (p *planner) plan(t *table, live reportSet, now time.Duration, wall time.Time) (*table, error) {
	next := t.updated(live)
	// The floor keeps tokens rising even if the store is emptied.
	next.epoch = max(t.epoch+1, uint64(max(0, wall.UnixMilli())))
	if !slices.Equal(p.members, next.members) {
		p.members, p.changedAt, p.needsBalance = next.members, now, true
	}
	sampled := p.loads.sample(live, len(next.slots), now, p.ttl)

	if next.hasActive() && (p.needsBalance || sampled || !next.same(t)) {
		place := newPlacement(next, p.loads.estimates())
		place.assign()
		deploying := place.mixedReleases() && now-p.changedAt < deployTTLs*p.ttl
		imbalanced := sampled && p.loads.staysImbalanced(place.shares())
		if !deploying && (p.needsBalance || imbalanced) {
			if err := place.even(); err != nil {
				return nil, err
			}
			place.spareBusy(next, live)
			p.needsBalance = false
		}
		if complete := next.grant(place.targets); !complete {
			p.needsBalance = true
		}
	}
	if next.same(t) {
		return nil, nil
	}
	return next, nil
}

func (t *table) same(other *table) bool {
	return slices.Equal(t.members, other.members) && slices.Equal(t.slots, other.slots)
}

// byAge returns the live runs, the oldest first.
func (t *table) byAge(live reportSet) []string {
	newcomers := maps.Clone(live)
	var order []string
	for _, s := range t.members {
		if newcomers[s.Run] != nil {
			order = append(order, s.Run)
			delete(newcomers, s.Run)
		}
	}
	return append(order, slices.Sorted(maps.Keys(newcomers))...)
}

// updated returns t with the members of live, and without the grants that have ended.
func (t *table) updated(live reportSet) *table {
	next := &table{slots: make([]assignment, len(t.slots))}
	indexOf := make(map[string]int, len(live))
	for i, run := range t.byAge(live) {
		next.members, indexOf[run] = append(next.members, tableMember{Run: run, profile: live[run].profile}), i
	}
	surviving := func(slot int, c claim) claim {
		if !c.exists() || live[t.members[c.member].Run].ended(Grant{Slot: slot, Token: c.token}) {
			return claim{}
		}
		return claim{member: indexOf[t.members[c.member].Run], token: c.token}
	}
	for slot, l := range t.slots {
		l = assignment{owner: surviving(slot, l.owner), next: surviving(slot, l.next)}
		if !l.owner.exists() {
			l = assignment{owner: l.next}
		}
		next.slots[slot] = l
	}
	return next
}

// grant queues each slot's target, and reports whether there was room for all.
// A grant is never withdrawn, since its holder may already be using it.
func (t *table) grant(targets []int) (complete bool) {
	complete = true
	for slot, target := range targets {
		switch l, c := &t.slots[slot], (claim{member: target, token: t.epoch}); {
		case !l.owner.exists():
			l.owner = c
		case l.last().member == target:
		case l.next.exists():
			complete = false
		default:
			l.next = c
		}
	}
	return complete
}
