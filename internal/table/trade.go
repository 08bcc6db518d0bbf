package table

import "slices"

// A trader tries random changes that leave every node's counts as they are, and
// keeps those that lower the sum of inherited²/weight over all leaders and successors.
type trader struct {
	*scatterer
	inherited pairCounts // by leader and successor
	trial     [2][]uint16
	moved     []placed
	held      [][]int32 // by node: its rows when the round began
}

// pairCounts is a matrix while that is small, as a map is several times slower.
type pairCounts struct {
	nodes  int
	dense  []int32
	sparse map[uint32]int32
}

func newPairCounts(nodes int) pairCounts {
	if nodes <= 512 {
		return pairCounts{nodes: nodes, dense: make([]int32, nodes*nodes)}
	}
	return pairCounts{sparse: map[uint32]int32{}}
}

// add returns the new count.
func (p *pairCounts) add(a, b uint16, n int32) int {
	if p.dense == nil {
		return p.addSparse(uint32(a)<<16|uint32(b), n)
	}
	count := &p.dense[int(a)*p.nodes+int(b)]
	*count += n
	return int(*count)
}

func (p *pairCounts) addSparse(pair uint32, n int32) int {
	count := p.sparse[pair] + n
	if n != 0 {
		p.sparse[pair] = count
	}
	return int(count)
}

func (p *pairCounts) of(a, b uint16) int { return p.add(a, b, 0) }

func newTrader(e *scatterer) *trader {
	copies := len(e.spreads)
	return &trader{scatterer: e, inherited: newPairCounts(len(e.nodes)), trial: [2][]uint16{make([]uint16, copies), make([]uint16, copies)}}
}

// recount starts a round.
func (t *trader) recount() {
	clear(t.inherited.dense)
	clear(t.inherited.sparse)
	for _, owners := range t.rows {
		if len(owners) > 1 {
			t.inherited.add(owners[0], owners[1], 1)
		}
	}
}

// leastTries is the number of tries in a round, unless the change is larger.
const leastTries = 1 << 14

type placed struct {
	row  int32
	node uint16
}

// tradeCopies looks for trades between two rows that cost neither a transfer nor a leader change.
func (t *trader) tradeCopies() {
	moved := t.moved[:0]
	for row, owners := range t.rows {
		for _, node := range owners {
			if len(owners) > 1 && !slices.Contains(t.homes[row], node) {
				moved = append(moved, placed{int32(row), node})
			}
		}
	}
	if t.moved = moved; len(moved) == 0 {
		return
	}
	t.held = rowsByNode(t.rows, len(t.nodes), t.held)
	held := t.held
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
	if !t.mayGive(a, b.node) || !t.mayGive(b, a.node) || dearer(t.homes, a, b, b.node, a.node) {
		return
	}
	oldA, oldB := t.rows[a.row], t.rows[b.row]
	newA, newB := replaced(t.trial[0], oldA, a.node, b.node), replaced(t.trial[1], oldB, b.node, a.node)
	// The same two nodes must lead, though each may lead the other row.
	leaderA, leaderB := oldA[0], oldB[0]
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		leaderA, leaderB = leaderB, leaderA
	}
	if !slices.Contains(newA, leaderA) || !slices.Contains(newB, leaderB) {
		return
	}
	if dearer(t.leaders, placed{a.row, oldA[0]}, placed{b.row, oldB[0]}, leaderA, leaderB) {
		return
	}
	lead(newA, leaderA)
	lead(newB, leaderB)
	saved := t.withdraw(oldA) + t.withdraw(oldB)
	if spent := t.enterWithBestSuccessor(newA) + t.enterWithBestSuccessor(newB); spent < saved {
		copy(oldA, newA)
		copy(oldB, newB)
		return
	}
	t.withdraw(newA)
	t.withdraw(newB)
	t.enter(oldA)
	t.enter(oldB)
}

// dearer reports whether giving a and b to other nodes leaves more of the two away from home.
func dearer(homes [][]uint16, a, b placed, toA, toB uint16) bool {
	homesA, homesB := homes[a.row], homes[b.row]
	return cost(homesA, toA)+cost(homesB, toB) > cost(homesA, a.node)+cost(homesB, b.node)
}

func (t *trader) mayGive(from placed, to uint16) bool {
	owners := t.rows[from.row]
	return len(owners) > 1 && slices.Contains(owners, from.node) && t.zones.allowsSwap(t.spreads[len(owners)], owners, from.node, to)
}

// replaced writes into scratch the result of giving a copy to another node.
func replaced(scratch, owners []uint16, from, to uint16) []uint16 {
	for i, node := range owners {
		if scratch[i] = node; node == from {
			scratch[i] = to
		}
	}
	return scratch[:len(owners)]
}

// rotateLeaders lets a crowded successor lead one of its rows, and hand one of its own
// to its successor, and so on, until the first leader gets a leadership back.
func (t *trader) rotateLeaders() {
	const longest = 4
	chain := make([][]uint16, 0, longest)
	for range leastTries {
		owners := t.rows[t.rand.IntN(len(t.rows))]
		if len(owners) == 1 || t.excess(owners[0], owners[1], t.inherited.of(owners[0], owners[1]), crowded) == 0 {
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
			if owners = t.rows[t.led[next][t.rand.IntN(len(t.led[next]))]]; owners[0] != next {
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

// flip swaps a row's leader and successor, and returns how much that lowers the sum.
func (t *trader) flip(owners []uint16) float64 {
	saved := t.withdraw(owners)
	owners[0], owners[1] = owners[1], owners[0]
	return saved - t.enter(owners)
}

// step is what the next partition that a successor inherits adds to the sum.
func (t *trader) step(leader, successor uint16) float64 {
	return float64(2*t.inherited.of(leader, successor)+1) / float64(t.nodes[successor].Weight)
}

func (t *trader) withdraw(owners []uint16) float64 {
	t.inherited.add(owners[0], owners[1], -1)
	return t.step(owners[0], owners[1])
}

func (t *trader) enter(owners []uint16) float64 {
	step := t.step(owners[0], owners[1])
	t.inherited.add(owners[0], owners[1], 1)
	return step
}

func (t *trader) enterWithBestSuccessor(owners []uint16) float64 {
	for i := 2; i < len(owners); i++ {
		if t.step(owners[0], owners[i]) < t.step(owners[0], owners[1]) {
			owners[1], owners[i] = owners[i], owners[1]
		}
	}
	return t.enter(owners)
}
