package table

import (
	"math"
	"slices"
)

// A partition's successor is its second owner, who leads it if the leader fails. An
// successor's crowding is what it inherits from one leader, over its weighted share.
const (
	uneven     = 1.2 // with two copies this is worth evening, as later changes inherit it
	crowded    = 1.4 // this is worth leader changes too
	leastShare = 16  // smaller shares count as this, since their ratios mean little
)

// A scatterer is a table whose successors are being evened.
type scatterer struct {
	*planner
	rows     [][]uint16
	led      [][]int32 // by node: the rows it leads that have followers
	eligible []float64 // by node: the weight of those that may follow it

	leastProgress float64 // the part of the excess that a round must remove to earn another
}

// scatterSuccessors evens the successors without costing a transfer. Reordering followers
// is usually enough, but with two copies there is no order to choose.
func (c *planner) scatterSuccessors(rows [][]uint16) {
	e := &scatterer{planner: c, rows: rows, led: make([][]int32, len(c.nodes)), eligible: c.eligibleWeights(), leastProgress: 0.1}
	tolerated := crowded
	if slices.Min(c.wanted) == 2 {
		tolerated, e.leastProgress = uneven, 0.02
	}
	if e.improve(tolerated, (*trader).tradeCopies) {
		e.improve(crowded, (*trader).rotateLeaders)
	}
}

// improve runs rounds while they pay, since zones and weights can force
// crowding. It reports whether any is left.
func (e *scatterer) improve(crowding float64, round func(*trader)) bool {
	excess := e.orderSuccessors(crowding)
	if excess == 0 {
		return false
	}
	t := newTrader(e)
	for before := math.Inf(1); excess > 0 && excess < before*(1-e.leastProgress); {
		t.recount()
		round(t)
		before, excess = excess, e.orderSuccessors(crowding)
	}
	return excess > 0
}

func (c *planner) eligibleWeights() []float64 {
	total, inZone := 0.0, make([]float64, len(c.zones.members))
	for i, node := range c.nodes {
		total += float64(node.Weight)
		inZone[c.zones.of[i]] += float64(node.Weight)
	}
	eligible := make([]float64, len(c.nodes))
	for i, node := range c.nodes {
		eligible[i] = total - float64(node.Weight)
		if c.spreads[len(c.spreads)-1].limit == 1 {
			eligible[i] = total - inZone[c.zones.of[i]]
		}
	}
	return eligible
}

// excess returns how many more partitions a successor inherits than a crowding allows.
func (e *scatterer) excess(leader, successor uint16, inherited int, crowding float64) float64 {
	share := float64(len(e.led[leader])) * float64(e.nodes[successor].Weight) / e.eligible[leader]
	return max(float64(inherited)-crowding*max(share, leastShare), 0)
}

// orderSuccessors reorders followers while that helps, and returns the total excess.
func (e *scatterer) orderSuccessors(crowding float64) (excess float64) {
	for node := range e.led {
		e.led[node] = e.led[node][:0]
	}
	for row, owners := range e.rows {
		if len(owners) > 1 {
			e.led[owners[0]] = append(e.led[owners[0]], int32(row))
		}
	}
	inherited := make([]int, len(e.nodes))
	for leader, rows := range e.led {
		for _, row := range rows {
			inherited[e.rows[row][1]]++
		}
		for changed := true; changed; {
			changed = e.reorder(rows, inherited)
		}
		for _, row := range rows {
			if successor := e.rows[row][1]; inherited[successor] > 0 {
				excess += e.excess(uint16(leader), successor, inherited[successor], crowding)
				inherited[successor] = 0
			}
		}
	}
	return excess
}

func (e *scatterer) reorder(rows []int32, inherited []int) (changed bool) {
	for _, row := range rows {
		owners := e.rows[row]
		for i := 2; i < len(owners); i++ {
			successor, other := owners[1], owners[i]
			if lessPerWeight(inherited[other]+1, e.nodes[other], inherited[successor], e.nodes[successor]) {
				owners[1], owners[i] = other, successor
				inherited[successor]--
				inherited[other]++
				changed = true
			}
		}
	}
	return changed
}
