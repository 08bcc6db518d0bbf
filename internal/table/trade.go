package table

import "slices"

// A trader tries random changes that leave every node's counts as they are, and
// keeps those that lower the sum of inherited²/weight over all leaders and heirs.
type trader struct {
	*estate
	inherited map[uint32]int // by pair
	trial     [2][]uint16
}

func pair(leader, heir uint16) uint32 { return uint32(leader)<<16 | uint32(heir) }

func newTrader(e *estate) *trader {
	t := &trader{estate: e, inherited: map[uint32]int{}}
	for _, owners := range e.rows {
		if len(owners) > 1 {
			t.inherited[pair(owners[0], owners[1])]++
		}
	}
	return t
}

// leastTries is the number of tries in a round, unless the change is larger.
const leastTries = 1 << 14

type placed struct {
	row  int32
	node uint16
}

// tradeCopies looks for trades between two rows that cost neither a transfer nor a leader change.
func (t *trader) tradeCopies() {
	var moved []placed
	for row, owners := range t.rows {
		for _, node := range owners {
			if len(owners) > 1 && !slices.Contains(t.homes[row], node) {
				moved = append(moved, placed{int32(row), node})
			}
		}
	}
	if len(moved) == 0 {
		return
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
		t.trade(a, b)
	}
}

func (t *trader) trade(a, b placed) {
	if !t.propose(0, a, b.node) || !t.propose(1, b, a.node) {
		return
	}
	oldA, oldB, newA, newB := t.rows[a.row], t.rows[b.row], t.trial[0], t.trial[1]
	// The same two nodes must lead, though each may lead the other row.
	leaderA, leaderB := oldA[0], oldB[0]
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		leaderA, leaderB = leaderB, leaderA
	}
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		return
	}
	lead(newA, leaderA)
	lead(newB, leaderB)
	dearer := func(homes [][]uint16, owners int) bool {
		price := func(row int32, list []uint16) int { return newcomers(homes[row], list[:min(owners, len(list))]) }
		return price(a.row, newA)+price(b.row, newB) > price(a.row, oldA)+price(b.row, oldB)
	}
	if dearer(t.homes, len(t.nodes)) || dearer(t.leaders, 1) {
		return
	}
	saved := t.withdraw(oldA) + t.withdraw(oldB)
	if spent := t.enterWithBestHeir(newA) + t.enterWithBestHeir(newB); spent < saved {
		copy(oldA, newA)
		copy(oldB, newB)
		return
	}
	t.withdraw(newA)
	t.withdraw(newB)
	t.enter(oldA)
	t.enter(oldB)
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

// rotateLeaders lets a crowded heir lead one of its rows, and hand one of its own
// to its heir, and so on, until the first leader gets a leadership back.
func (t *trader) rotateLeaders() {
	const longest = 4
	chain := make([][]uint16, 0, longest)
	for range leastTries {
		owners := t.rows[t.rand.IntN(len(t.rows))]
		if len(owners) == 1 || t.excess(owners[0], owners[1], t.inherited[pair(owners[0], owners[1])], crowded) == 0 {
			continue
		}
		first, gain := owners[0], 0.0
		for chain = chain[:0]; len(chain) < longest; {
			chain = append(chain, owners)
			gain += t.flip(owners)
			next := owners[0]
			if next == first || len(t.led[next]) == 0 {
				break
			}
			if owners = t.led[next][t.rand.IntN(len(t.led[next]))]; owners[0] != next {
				break
			}
		}
		if chain[len(chain)-1][0] == first && gain > 0 {
			continue
		}
		for _, owners := range chain {
			t.flip(owners)
		}
	}
}

// flip swaps a row's leader and heir, and returns how much that lowers the sum.
func (t *trader) flip(owners []uint16) float64 {
	saved := t.withdraw(owners)
	owners[0], owners[1] = owners[1], owners[0]
	return saved - t.enter(owners)
}

// step is what the next partition that an heir inherits adds to the sum.
func (t *trader) step(leader, heir uint16) float64 {
	return float64(2*t.inherited[pair(leader, heir)]+1) / float64(t.nodes[heir].Weight)
}

func (t *trader) withdraw(owners []uint16) float64 {
	t.inherited[pair(owners[0], owners[1])]--
	return t.step(owners[0], owners[1])
}

func (t *trader) enter(owners []uint16) float64 {
	step := t.step(owners[0], owners[1])
	t.inherited[pair(owners[0], owners[1])]++
	return step
}

func (t *trader) enterWithBestHeir(owners []uint16) float64 {
	for i := 2; i < len(owners); i++ {
		if t.step(owners[0], owners[i]) < t.step(owners[0], owners[1]) {
			owners[1], owners[i] = owners[i], owners[1]
		}
	}
	return t.enter(owners)
}
