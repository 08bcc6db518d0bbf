package table

import "slices"

// A partition's heir is its second owner, who leads it if the leader fails.
// Heirs are even when each leader's are in proportion to weight.

const (
	// An heir is crowded with this many times its share of a leader's partitions,
	crowding = 1.2
	// unless that share is too small for the ratio to mean much.
	leastShare = 10
)

// scatterHeirs evens the heirs without costing a transfer or a leader change.
// Reordering followers is usually enough, but with two copies there is no order
// to choose, and the copies that move must be traded between rows.
func (c *change) scatterHeirs(rows [][]uint16) {
	const rounds, patience = 40, 4
	var t *trader
	for round, idle := 0, 0; c.orderHeirs(rows) && round < rounds && idle < patience; round++ {
		if t == nil {
			t = &trader{change: c, rows: rows}
		}
		if t.round() {
			idle = 0
		} else {
			idle++
		}
	}
}

// orderHeirs reorders followers while that helps, and reports whether an heir is still crowded.
func (c *change) orderHeirs(rows [][]uint16) (crowded bool) {
	led := make([][][]uint16, len(c.nodes))
	for _, owners := range rows {
		if len(owners) > 1 {
			led[owners[0]] = append(led[owners[0]], owners)
		}
	}
	inherited, eligible := make([]int, len(c.nodes)), c.eligibleWeights()
	for leader, rows := range led {
		for _, owners := range rows {
			inherited[owners[1]]++
		}
		for c.reorder(rows, inherited) {
			continue
		}
		for _, owners := range rows {
			heir := owners[1]
			share := float64(len(rows)) * float64(c.nodes[heir].Weight) / eligible[leader]
			crowded = crowded || float64(inherited[heir]) > crowding*max(share, leastShare)
			inherited[heir] = 0
		}
	}
	return crowded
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

// eligibleWeights returns, by leader, the weight of the nodes that may follow it.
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

// A trader tries random trades of one copy each between two rows, and keeps
// those that lower the sum of inherited²/weight over all leaders and heirs.
type trader struct {
	*change
	rows      [][]uint16
	inherited map[uint32]int // by pair
	trial     [2][]uint16
}

type placed struct {
	row  int32
	node uint16
}

func pair(leader, heir uint16) uint32 { return uint32(leader)<<16 | uint32(heir) }

func (t *trader) round() (improved bool) {
	const leastTries = 4096
	t.inherited = map[uint32]int{}
	var moved []placed
	for row, owners := range t.rows {
		if len(owners) == 1 {
			continue
		}
		t.inherited[pair(owners[0], owners[1])]++
		for _, node := range owners {
			if !slices.Contains(t.homes[row], node) {
				moved = append(moved, placed{int32(row), node})
			}
		}
	}
	if len(moved) == 0 {
		return false
	}
	held := rowsByNode(t.rows, len(t.nodes))
	for try := range max(len(moved), leastTries) {
		// A new copy trades for free with another, or with a node that the row gave up.
		a, b := moved[try%len(moved)], moved[t.rand.IntN(len(moved))]
		if homes := t.homes[a.row]; len(homes) > 0 {
			if home := homes[t.rand.IntN(len(homes))]; len(held[home]) > 0 && !slices.Contains(t.rows[a.row], home) {
				b = placed{held[home][t.rand.IntN(len(held[home]))], home}
			}
		}
		improved = t.trade(a, b) || improved
	}
	return improved
}

func (t *trader) trade(a, b placed) bool {
	if !t.propose(0, a, b.node) || !t.propose(1, b, a.node) {
		return false
	}
	oldA, oldB, newA, newB := t.rows[a.row], t.rows[b.row], t.trial[0], t.trial[1]
	// The same two nodes must lead, though each may lead the other row.
	leaderA, leaderB := oldA[0], oldB[0]
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		leaderA, leaderB = leaderB, leaderA
	}
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		return false
	}
	lead(newA, leaderA)
	lead(newB, leaderB)
	dearer := func(homes [][]uint16, owners int) bool {
		price := func(row int32, list []uint16) int { return newcomers(homes[row], list[:min(owners, len(list))]) }
		return price(a.row, newA)+price(b.row, newB) > price(a.row, oldA)+price(b.row, oldB)
	}
	if dearer(t.homes, len(t.nodes)) || dearer(t.leaders, 1) {
		return false
	}
	saved := t.withdraw(oldA) + t.withdraw(oldB)
	if spent := t.enter(newA) + t.enter(newB); spent < saved {
		copy(oldA, newA)
		copy(oldB, newB)
		return true
	}
	t.withdraw(newA)
	t.withdraw(newB)
	t.inherited[pair(oldA[0], oldA[1])]++
	t.inherited[pair(oldB[0], oldB[1])]++
	return false
}

// propose writes into a trial row the result of giving a copy to another node.
func (t *trader) propose(trial int, from placed, to uint16) bool {
	owners := t.rows[from.row]
	at := slices.Index(owners, from.node)
	if at < 0 || len(owners) == 1 || !t.zones.allowsSwap(t.spreads[len(owners)], owners, from.node, to) {
		return false
	}
	t.trial[trial] = append(t.trial[trial][:0], owners...)
	t.trial[trial][at] = to
	return true
}

// step is what the next partition that an heir inherits adds to the sum.
func (t *trader) step(leader, heir uint16) float64 {
	return float64(2*t.inherited[pair(leader, heir)]+1) / float64(t.nodes[heir].Weight)
}

func (t *trader) withdraw(owners []uint16) float64 {
	t.inherited[pair(owners[0], owners[1])]--
	return t.step(owners[0], owners[1])
}

// enter picks the row's best heir and counts it.
func (t *trader) enter(owners []uint16) float64 {
	least := t.step(owners[0], owners[1])
	for i := 2; i < len(owners); i++ {
		if step := t.step(owners[0], owners[i]); step < least {
			least, owners[1], owners[i] = step, owners[i], owners[1]
		}
	}
	t.inherited[pair(owners[0], owners[1])]++
	return least
}
