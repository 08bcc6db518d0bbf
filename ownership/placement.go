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
		if s.State == Active {
			p.active = append(p.active, i)
			weights, heaviest = weights+p.weight(i), max(heaviest, p.weight(i))
		}
	}
	for slot, l := range t.lines {
		p.targets[slot] = nowhere
		if c := l.last(); c.exists() && t.seats[c.seat].State == Active {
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

// unevenness returns the busiest member's load in fair shares.
func (p *placement) unevenness() (peak float64) {
	for seat, load := range p.borne() {
		peak = max(peak, load/p.weight(seat)/p.fair)
	}
	return peak
}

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

// even has the root package's planner balance the targets, which must all be set.
func (p *placement) even() error {
	nodes := make([]sharding.Node, len(p.active))
	for i, seat := range p.active {
		nodes[i] = sharding.Node{ID: strconv.Itoa(seat), Weight: p.weight(seat)}
	}
	ranges := make([]sharding.SlotRange, len(p.targets))
	for slot, target := range p.targets {
		ranges[slot] = sharding.SlotRange{First: slot, Last: slot, Owners: []string{strconv.Itoa(target)}}
	}
	layout, err := sharding.NewSlotsFrom(nodes, ranges, sharding.WithSlotCount(len(ranges)))
	if err != nil {
		return err
	}
	var plan *sharding.Plan
	if p.byLoad {
		plan, _, err = layout.RebalanceByLoad(sharding.Usage{Loads: p.loads}, 1)
	} else {
		plan, err = layout.Rebalance(nodes)
	}
	if err != nil {
		return err
	}
	evened := *p
	evened.targets = make([]int, len(p.targets))
	for slot := range evened.targets {
		if evened.targets[slot], err = strconv.Atoi(plan.To.(*sharding.Slots).Owners(slot)[0]); err != nil {
			return err
		}
	}
	if !p.byLoad || p.hasIdle() || evened.unevenness() < p.unevenness()-leastGain {
		p.targets = evened.targets
	}
	return nil
}

// hasIdle reports whether a member has no slot, as when it is new.
func (p *placement) hasIdle() bool {
	return slices.ContainsFunc(p.active, func(seat int) bool { return !slices.Contains(p.targets, seat) })
}
