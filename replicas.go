package sharding

import (
	"cmp"
	"slices"
	"sync"
)

// zoning numbers the zones of a list of nodes.
type zoning struct {
	of    []uint16 // by node
	sizes []int    // by zone
	// width[r] is the number of zones with more than r nodes: those that can
	// supply a replica in round r.
	width []int
}

func newZoning(nodes []Node) zoning {
	z := zoning{of: make([]uint16, len(nodes))}
	numbers := map[string]int{}
	for i, node := range nodes {
		zone, known := numbers[node.Zone]
		if !known {
			zone, z.sizes = len(z.sizes), append(z.sizes, 0)
			numbers[node.Zone] = zone
		}
		if z.sizes[zone] == len(z.width) {
			z.width = append(z.width, 0)
		}
		z.of[i] = uint16(zone)
		z.width[z.sizes[zone]]++
		z.sizes[zone]++
	}
	return z
}

func (z *zoning) single() bool { return z.width[0] == 1 }

// A picker chooses replicas from nodes offered in order of preference. They
// are dealt in rounds, in each of which a zone supplies its next best node.
type picker struct {
	members       *members
	count, wanted int
	lastRound     int
	lastPlaces    int // still free in lastRound
	few           [8]pick
	many          *pickTally // in place of few, which is searched linearly
}

type pick struct{ node, zone, round uint16 }

type pickTally struct {
	picks   [maxNodes]pick
	taken   [maxNodes]bool
	perZone [maxNodes]uint16
}

var pickTallies = sync.Pool{New: func() any { return new(pickTally) }}

func (p *picker) start(m *members, n int) {
	p.members, p.wanted = m, min(n, len(m.ids))
	p.lastPlaces = p.wanted
	for width := m.zones.width; p.lastPlaces > width[p.lastRound]; p.lastRound++ {
		p.lastPlaces -= width[p.lastRound]
	}
	if p.wanted > len(p.few) {
		p.many = pickTallies.Get().(*pickTally)
	}
}

func (p *picker) done() bool { return p.count == p.wanted }

// roundFor returns the round in which node would be picked, if it would be.
func (p *picker) roundFor(node int) (round int, wanted bool) {
	zone := p.members.zones.of[node]
	if p.many != nil {
		if p.many.taken[node] {
			return 0, false
		}
		round = int(p.many.perZone[zone])
	} else {
		for _, earlier := range p.few[:p.count] {
			if int(earlier.node) == node {
				return 0, false
			}
			if earlier.zone == zone {
				round++
			}
		}
	}
	return round, p.hasPlace(round)
}

// sated reports whether a zone can supply no further replica.
func (p *picker) sated(zone uint16) bool {
	round := 0
	if p.many != nil {
		round = int(p.many.perZone[zone])
	} else {
		for _, earlier := range p.few[:p.count] {
			if earlier.zone == zone {
				round++
			}
		}
	}
	return round == p.members.zones.sizes[zone] || !p.hasPlace(round)
}

func (p *picker) hasPlace(round int) bool {
	return round < p.lastRound || round == p.lastRound && p.lastPlaces > 0
}

func (p *picker) wants(node int) bool {
	_, wanted := p.roundFor(node)
	return wanted
}

func (p *picker) offer(node int) {
	round, wanted := p.roundFor(node)
	if !wanted {
		return
	}
	if round == p.lastRound {
		p.lastPlaces--
	}
	chosen := pick{node: uint16(node), zone: p.members.zones.of[node], round: uint16(round)}
	if p.many != nil {
		p.many.picks[p.count], p.many.taken[node] = chosen, true
		p.many.perZone[chosen.zone]++
	} else {
		p.few[p.count] = chosen
	}
	p.count++
}

// finish appends the picks, round by round.
func (p *picker) finish(dst []string) []string {
	picks := p.few[:]
	if p.many != nil {
		picks = p.many.picks[:]
	}
	picks = picks[:p.count]
	// With one round, or one zone, the order of preference is already right.
	if p.lastRound > 0 && !p.members.zones.single() {
		slices.SortStableFunc(picks, func(a, b pick) int { return cmp.Compare(a.round, b.round) })
	}
	for _, chosen := range picks {
		dst = append(dst, p.members.ids[chosen.node])
	}
	if p.many != nil {
		for _, chosen := range picks {
			p.many.taken[chosen.node], p.many.perZone[chosen.zone] = false, 0
		}
		pickTallies.Put(p.many)
	}
	return dst
}
