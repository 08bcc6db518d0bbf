package table

// A partition's heir is its second owner, who leads it if the leader fails. An
// heir's crowding is what it inherits from one leader, over its weighted share.
const (
	worthTrading  = 1.2 // crowding at which to look for trades that cost nothing
	worthRotating = 1.4 // crowding at which to spend leader changes
	leastShare    = 10  // smaller shares count as this, since their ratios mean little
)

// An estate is a table whose heirs are being evened.
type estate struct {
	*change
	rows     [][]uint16
	led      [][][]uint16 // by node: the rows it leads that have followers
	eligible []float64    // by node: the weight of those that may follow it
}

// scatterHeirs evens the heirs without costing a transfer. Reordering followers
// is usually enough, but with two copies there is no order to choose.
func (c *change) scatterHeirs(rows [][]uint16) {
	const rounds = 40
	e := &estate{change: c, rows: rows, eligible: c.eligibleWeights()}
	worst := e.orderHeirs()
	improve := func(above float64, round func(*trader) bool) {
		for i := 0; i < rounds && worst > above; i++ {
			improved := round(newTrader(e))
			if worst = e.orderHeirs(); !improved {
				return
			}
		}
	}
	improve(worthTrading, (*trader).tradeCopies)
	improve(worthRotating, (*trader).rotateLeaders)
}

func (c *change) eligibleWeights() []float64 {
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

func (e *estate) crowding(leader, heir uint16, inherited int) float64 {
	share := float64(len(e.led[leader])) * float64(e.nodes[heir].Weight) / e.eligible[leader]
	return float64(inherited) / max(share, leastShare)
}

// orderHeirs reorders followers while that helps, and returns the worst crowding.
func (e *estate) orderHeirs() (worst float64) {
	e.led = make([][][]uint16, len(e.nodes))
	for _, owners := range e.rows {
		if len(owners) > 1 {
			e.led[owners[0]] = append(e.led[owners[0]], owners)
		}
	}
	inherited := make([]int, len(e.nodes))
	for _, rows := range e.led {
		for _, owners := range rows {
			inherited[owners[1]]++
		}
		for changed := true; changed; {
			changed = e.reorder(rows, inherited)
		}
		for _, owners := range rows {
			worst = max(worst, e.crowding(owners[0], owners[1], inherited[owners[1]]))
			inherited[owners[1]] = 0
		}
	}
	return worst
}

func (c *change) reorder(rows [][]uint16, inherited []int) (changed bool) {
	for _, owners := range rows {
		for i := 2; i < len(owners); i++ {
			heir, other := owners[1], owners[i]
			if lessPerWeight(inherited[other]+1, c.nodes[other], inherited[heir], c.nodes[heir]) {
				owners[1], owners[i] = other, heir
				inherited[heir]--
				inherited[other]++
				changed = true
			}
		}
	}
	return changed
}
