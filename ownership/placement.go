package ownership

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sharding/sharding"
)

const (
	nowhere = -1
	// crowded is the most, in fair shares, that a member is given for being of the
	// new release.
	crowded = 2
	// leastGain is the part of a fair share by which a plan must relieve the
	// busiest member to be worth its moves.
	leastGain = 0.02
	// evenEnough is the unevenness below which no costlier plan is tried.
	evenEnough = 1.05
)

// A placement is where slots should end up, among the active members of a table.
type placement struct {
	seats   []seat
	active  []int     // indexes of seats
	targets []int     // by slot: one of active, or nowhere
	loads   []float64 // by slot
	byLoad  bool
	fair    float64 // the load for one unit of weight
}

// newPlacement needs an active member. Nil loads count each slot alike.
func newPlacement(t *table, loads []float64) *placement {
	p := &placement{seats: t.seats, targets: make([]int, len(t.lines)), loads: loads, byLoad: loads != nil}
	var weights, heaviest float64
	for i, s := range t.seats {
		if s.active() {
			p.active = append(p.active, i)
			weights, heaviest = weights+p.weight(i), max(heaviest, p.weight(i))
		}
	}
	for slot, l := range t.lines {
		p.targets[slot] = nowhere
		if c := l.last(); c.exists() && t.seats[c.seat].active() {
			p.targets[slot] = c.seat
		}
	}
	if p.byLoad {
		clip(p.loads, weights/heaviest)
	} else {
		p.loads = slices.Repeat([]float64{1}, len(t.lines))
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

func (p *placement) weight(seat int) float64 { return cmp.Or(p.seats[seat].Node.Weight, 1) }

// borne returns the load on each seat.
func (p *placement) borne() []float64 {
	borne := make([]float64, len(p.seats))
	for slot, target := range p.targets {
		if target != nowhere {
			borne[target] += p.loads[slot]
		}
	}
	return borne
}

// shares returns the load on each seat in fair shares.
func (p *placement) shares() []float64 {
	shares := p.borne()
	for seat := range shares {
		shares[seat] /= p.weight(seat) * p.fair
	}
	return shares
}

func (p *placement) unevenness() float64 { return slices.Max(p.shares()) }

// house gives each slot without a target, the heaviest first, to the member that
// it leaves least loaded, preferring the new release.
func (p *placement) house() {
	var homeless []int
	for slot, target := range p.targets {
		if target == nowhere {
			homeless = append(homeless, slot)
		}
	}
	slices.SortStableFunc(homeless, func(a, b int) int { return cmp.Compare(p.loads[b], p.loads[a]) })
	borne, preferred := p.borne(), p.newRelease()
	for _, slot := range homeless {
		level := func(seat int) float64 { return (borne[seat] + p.loads[slot]) / p.weight(seat) }
		byLevel := func(a, b int) int { return cmp.Compare(level(a), level(b)) }
		target := slices.MinFunc(preferred, byLevel)
		if borne[target] > 0 && level(target) > crowded*p.fair {
			target = slices.MinFunc(p.active, byLevel)
		}
		p.targets[slot] = target
		borne[target] += p.loads[slot]
	}
}

// newRelease returns the active members of the release that appeared last. One
// whose members are draining is passed over, as in a rollback.
func (p *placement) newRelease() []int {
	draining, appeared := map[string]bool{}, map[string]int{}
	for i, s := range slices.Backward(p.seats) {
		draining[s.Release] = draining[s.Release] || s.State == Draining
		appeared[s.Release] = i
	}
	merit := func(seat int) int {
		release := p.seats[seat].Release
		if draining[release] {
			return appeared[release] - len(p.seats)
		}
		return appeared[release]
	}
	best := merit(slices.MaxFunc(p.active, func(a, b int) int { return cmp.Compare(merit(a), merit(b)) }))
	return slices.DeleteFunc(slices.Clone(p.active), func(seat int) bool { return merit(seat) != best })
}

func (p *placement) mixedReleases() bool {
	return slices.ContainsFunc(p.active, func(seat int) bool { return p.seats[seat].Release != p.seats[p.active[0]].Release })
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

// replanned asks the root package's planner, which goes by weight alone if loads is nil.
func (p *placement) replanned(loads []float64) (*placement, error) {
	nodes, seatOf, owners := make([]sharding.Node, len(p.active)), map[string]int{}, make([][]string, len(p.seats))
	for i, seat := range p.active {
		id := strconv.Itoa(seat)
		nodes[i], seatOf[id], owners[seat] = sharding.Node{ID: id, Weight: p.weight(seat)}, seat, []string{id}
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
		next.targets[slot] = seatOf[plan.To.(*sharding.Slots).Owners(slot)[0]]
	}
	return &next, nil
}

// hasIdle reports whether a member has no slot, as when it is new.
func (p *placement) hasIdle() bool {
	return slices.ContainsFunc(p.active, func(seat int) bool { return !slices.Contains(p.targets, seat) })
}
