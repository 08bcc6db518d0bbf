package ownership

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sharding/sharding"
)

const (
	nowhere = -1
	// maxNewReleaseShares is the most, in fair shares, that a member is given for
	// being of the new release.
	maxNewReleaseShares = 2
	// leastGain is the part of a fair share by which a plan must relieve the
	// busiest member to be worth its moves.
	leastGain = 0.02
	// evenEnough is the unevenness below which no costlier plan is tried.
	evenEnough = 1.05
)

// A placement is where slots should end up, among the active members of a table.
type placement struct {
	members []tableMember
	active  []int     // indexes of members
	targets []int     // by slot: one of active, or nowhere
	loads   []float64 // by slot
	byLoad  bool
	fair    float64 // the load for one unit of weight
}

// newPlacement needs an active member. Nil loads count each slot alike.
func newPlacement(t *table, loads []float64) *placement {
	p := &placement{members: t.members, targets: make([]int, len(t.slots)), loads: loads, byLoad: loads != nil}
	var weights, heaviest float64
	for i, s := range t.members {
		if s.active() {
			p.active = append(p.active, i)
			weights, heaviest = weights+p.weight(i), max(heaviest, p.weight(i))
		}
	}
	for slot, l := range t.slots {
		p.targets[slot] = nowhere
		if c := l.last(); c.exists() && t.members[c.member].active() {
			p.targets[slot] = c.member
		}
	}
	if p.byLoad {
		clip(p.loads, weights/heaviest)
	} else {
		p.loads = slices.Repeat([]float64{1}, len(t.slots))
	}
	p.fair = sum(p.loads) / weights
	return p
}

// clip lowers each load that is more than one of so many even shares. Such a slot
// has a member to itself, and must not hide unevenness among the others.
func clip(loads []float64, shares float64) {
	rest := sum(loads)
	for _, load := range slices.Backward(slices.Sorted(slices.Values(loads))) {
		if load*shares <= rest || shares <= 1 || load >= rest {
			for slot := range loads {
				loads[slot] = min(loads[slot], max(load, rest/shares))
			}
			return
		}
		rest, shares = rest-load, shares-1
	}
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

func (p *placement) weight(member int) float64 { return cmp.Or(p.members[member].Node.Weight, 1) }

// memberLoads returns the load on each member.
func (p *placement) memberLoads() []float64 {
	memberLoads := make([]float64, len(p.members))
	for slot, target := range p.targets {
		if target != nowhere {
			memberLoads[target] += p.loads[slot]
		}
	}
	return memberLoads
}

// shares returns the load on each member in fair shares.
func (p *placement) shares() []float64 {
	shares := p.memberLoads()
	for member := range shares {
		shares[member] /= p.weight(member) * p.fair
	}
	return shares
}

func (p *placement) unevenness() float64 { return slices.Max(p.shares()) }

// assign gives each slot without a target, the heaviest first, to the member that
// it leaves least loaded, preferring the new release.
func (p *placement) assign() {
	var unassigned []int
	for slot, target := range p.targets {
		if target == nowhere {
			unassigned = append(unassigned, slot)
		}
	}
	slices.SortStableFunc(unassigned, func(a, b int) int { return cmp.Compare(p.loads[b], p.loads[a]) })
	memberLoads, preferred := p.memberLoads(), p.newRelease()
	for _, slot := range unassigned {
		level := func(member int) float64 { return (memberLoads[member] + p.loads[slot]) / p.weight(member) }
		byLevel := func(a, b int) int { return cmp.Compare(level(a), level(b)) }
		target := slices.MinFunc(preferred, byLevel)
		if memberLoads[target] > 0 && level(target) > maxNewReleaseShares*p.fair {
			target = slices.MinFunc(p.active, byLevel)
		}
		p.targets[slot] = target
		memberLoads[target] += p.loads[slot]
	}
}

// newRelease returns the active members of the release that appeared last. One
// whose members are draining is passed over, as in a rollback.
func (p *placement) newRelease() []int {
	draining, appeared := map[string]bool{}, map[string]int{}
	for i, s := range slices.Backward(p.members) {
		draining[s.Release] = draining[s.Release] || s.State == Draining
		appeared[s.Release] = i
	}
	rank := func(member int) int {
		release := p.members[member].Release
		if draining[release] {
			return appeared[release] - len(p.members)
		}
		return appeared[release]
	}
	best := rank(slices.MaxFunc(p.active, func(a, b int) int { return cmp.Compare(rank(a), rank(b)) }))
	return slices.DeleteFunc(slices.Clone(p.active), func(member int) bool { return rank(member) != best })
}

func (p *placement) mixedReleases() bool {
	return slices.ContainsFunc(p.active, func(member int) bool { return p.members[member].Release != p.members[p.active[0]].Release })
}

// even balances the targets, which must all be set.
func (p *placement) even() error {
	if !p.byLoad {
		evened, err := p.replanned(nil)
		if err == nil {
			p.targets = evened.targets
		}
		return err
	}
	best, err := p.replanned(p.loads)
	// The root package makes only moves that help at once, so two heavy slots stay
	// together if everyone else is full of light ones. Spreading the heavy ones by
	// themselves gets past that.
	for heavy := p.fair / 2; err == nil && heavy > p.fair/32 && best.unevenness() > evenEnough; heavy /= 2 {
		loads := slices.Clone(p.loads)
		for slot, load := range loads {
			if load < heavy {
				loads[slot] = 0
			}
		}
		var other *placement
		if other, err = p.replanned(loads); err == nil {
			other, err = other.replanned(p.loads)
		}
		if err == nil && other.unevenness() < best.unevenness()-leastGain {
			best = other
		}
	}
	if err == nil && (p.hasIdle() || best.unevenness() < p.unevenness()-leastGain) {
		p.targets = best.targets
	}
	return err
}

// spareBusy keeps each slot that has a long call with its owner, if the owner has
// another slot of about the same load to give instead.
func (p *placement) spareBusy(t *table, live reportSet) {
	quiet := make([][]int, len(p.members)) // by owner, the slots that are staying
	var busy []int
	for slot, a := range t.slots {
		if !a.owner.exists() || a.next.exists() || !p.members[a.owner.member].active() {
			continue
		}
		owner := a.owner.member
		switch isBusy, stays := live[p.members[owner].Run].Busy[slot], p.targets[slot] == owner; {
		case isBusy && !stays:
			busy = append(busy, slot)
		case !isBusy && stays:
			quiet[owner] = append(quiet[owner], slot)
		}
	}
	drift := make([]float64, len(p.members)) // of each member's load from the plan
	for _, slot := range busy {
		owner, target := t.slots[slot].owner.member, p.targets[slot]
		i := slices.IndexFunc(quiet[owner], func(other int) bool {
			change, limit := p.loads[slot]-p.loads[other], leastGain/2*p.fair
			return drift[owner]+change <= limit*p.weight(owner) && drift[target]-change <= limit*p.weight(target)
		})
		if i >= 0 {
			other := quiet[owner][i]
			quiet[owner] = slices.Delete(quiet[owner], i, i+1)
			p.targets[slot], p.targets[other] = owner, target
			drift[owner] += p.loads[slot] - p.loads[other]
			drift[target] -= p.loads[slot] - p.loads[other]
		}
	}
}

// replanned asks the root package's planner, which goes by weight alone if loads is nil.
func (p *placement) replanned(loads []float64) (*placement, error) {
	nodes, indexOf, owners := make([]sharding.Node, len(p.active)), map[string]int{}, make([][]string, len(p.members))
	for i, member := range p.active {
		id := strconv.Itoa(member)
		nodes[i], indexOf[id], owners[member] = sharding.Node{ID: id, Weight: p.weight(member)}, member, []string{id}
	}
	ranges := make([]sharding.SlotRange, len(p.targets))
	for slot, target := range p.targets {
		ranges[slot] = sharding.SlotRange{First: slot, Last: slot, Owners: owners[target]}
	}
	layout, err := sharding.NewSlotsFrom(nodes, ranges, sharding.WithSlotCount(len(ranges)))
	if err != nil {
		return nil, err
	}
	var plan *sharding.Plan
	if loads != nil {
		plan, _, err = layout.RebalanceByLoad(sharding.Usage{Loads: loads}, 1)
	} else {
		plan, err = layout.Rebalance(nodes)
	}
	if err != nil {
		return nil, err
	}
	next := *p
	next.targets = make([]int, len(p.targets))
	for slot := range next.targets {
		next.targets[slot] = indexOf[plan.To.(*sharding.Slots).Owners(slot)[0]]
	}
	return &next, nil
}

// hasIdle reports whether a member has no slot, as when it is new.
func (p *placement) hasIdle() bool {
	return slices.ContainsFunc(p.active, func(member int) bool { return !slices.Contains(p.targets, member) })
}
