package sharding

import (
	"cmp"
	"slices"

	"github.com/sharding/sharding/internal/ring"
)

// A stage is a ring without the zones of the earlier stages. A walk that needs
// a replica from a rare zone would pass thousands of other points first, so it
// goes on in the next stage once this one's own zones have supplied their share.
type stage struct {
	circle *ring.Ring[uint32]
	zones  []uint16 // those that the next stage lacks, the commonest first
}

// rarity is how many times fewer points a stage has, at least, than the one
// before. All the later stages so add a seventh to a ring's memory at most.
const rarity = 8

func (r *Ring) newStages() []stage {
	total := uint64(len(r.circle.Points()))
	points, commonestFirst := make([]uint64, len(r.zones.sizes)), make([]uint16, len(r.zones.sizes))
	for node, zone := range r.zones.of {
		points[zone] += r.pointCount(node)
		commonestFirst[zone] = zone
	}
	slices.SortStableFunc(commonestFirst, func(a, b uint16) int { return cmp.Compare(points[b], points[a]) })

	stages, passed := []stage{{circle: r.circle}}, make([]bool, len(points))
	for _, zone := range commonestFirst {
		// Among many equal zones the last few are a small part too, but none is rare.
		present := stages[len(stages)-1]
		if total*rarity <= uint64(len(present.circle.Points())) && points[zone]*2 <= points[present.zones[0]] {
			circle := ring.New(int(total), r.tokensOf(func(node int) uint64 {
				if passed[r.zones.of[node]] {
					return r.pointCount(node)
				}
				return 0
			}))
			stages = append(stages, stage{circle: circle})
		}
		last := &stages[len(stages)-1]
		last.zones, passed[zone] = append(last.zones, zone), true
		total -= points[zone]
	}
	if len(stages) == 1 {
		return nil
	}
	return stages
}

// appendByStages starts each stage at the token again. That changes no pick, as
// a node that was refused once is always refused.
func (r *Ring) appendByStages(dst []string, token uint32, n int) []string {
	var p picker
	p.start(&r.members, n)
	for _, s := range r.stages {
		if p.done() {
			break
		}
		points, i := s.circle.Points(), s.circle.Search(token)
		for _, zone := range s.zones {
			for ; !p.done() && !p.sated(zone); i++ {
				if i == len(points) {
					i = 0
				}
				p.offer(int(points[i].Node))
			}
			if p.done() {
				break
			}
		}
	}
	return p.finish(dst)
}
