package table

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// A Partition is what a change of members leaves of one row of a table.
type Partition struct {
	Owners     []uint16 // the survivors in order, as indexes of the new nodes; may be empty
	LeaderLeft bool     // Owners[0] was a follower
	Copies     int      // how many owners it is to have
}

// Rebalance returns a table in which every node has the floor or ceiling of its
// quotas and as few copies as possible are new. It is deterministic but not
// frozen: a later release may choose another such table.
func Rebalance(nodes []Node, current []Partition) *Table {
	c := newChange(nodes, current)
	rows := c.bestDraft().rows
	unchanged := func(owners []uint16, p Partition) bool { return !p.LeaderLeft && slices.Equal(owners, p.Owners) }
	if !slices.EqualFunc(rows, current, unchanged) {
		c.joinRuns(rows)
		c.scatterHeirs(rows)
	}
	return fromRows(rows)
}

// A change is one call of Rebalance.
type change struct {
	*quotas
	nodes   []Node
	spreads []spread   // by number of copies
	wanted  []int      // by row: the number of copies
	homes   [][]uint16 // by row: the nodes that have its data
	leaders [][]uint16 // by row: its leader, if that is still a member
	rand    *rand.Rand
}

func newChange(nodes []Node, current []Partition) *change {
	c := &change{
		nodes: nodes, wanted: make([]int, len(current)), rand: rand.New(rand.NewPCG(1, uint64(len(nodes)))),
		homes: make([][]uint16, len(current)), leaders: make([][]uint16, len(current)),
	}
	partitionsWith := map[int]int{}
	for row, p := range current {
		partitionsWith[p.Copies]++
		c.wanted[row], c.homes[row] = p.Copies, p.Owners
		if len(p.Owners) > 0 && !p.LeaderLeft {
			c.leaders[row] = p.Owners[:1]
		}
	}
	c.quotas = newQuotas(nodes, partitionsWith)
	c.spreads = c.zones.spreadsUpTo(slices.Max(c.wanted))
	return c
}

// A draft is a table whose copies and leaders are settled.
type draft struct {
	rows              [][]uint16
	misfit, transfers int
}

// bestDraft places the copies and then elects leaders among them. With equal
// numbers of copies and no capped quota, balanced copies always allow balanced
// leaders. Otherwise they may not, and the two together are no flow problem, so
// it tries further drafts, half of them with the leaders placed first.
func (c *change) bestDraft() draft {
	const maxRetries, retryCopies = 200, 100_000
	best := c.draft(nil)
	ideal := draft{transfers: best.transfers}
	compare := func(a, b draft) int { return cmp.Or(a.misfit-b.misfit, a.transfers-b.transfers) }
	for retry := range min(maxRetries, 1+retryCopies/(c.total+len(c.nodes))) {
		if compare(best, ideal) <= 0 {
			break
		}
		var pins [][]uint16
		if retry%2 == 0 {
			pins = c.placeLeaders()
		}
		if next := c.draft(pins); compare(next, best) < 0 {
			best = next
		}
	}
	return best
}

// draft gives each row a copy on its pin, if there are pins.
func (c *change) draft(pins [][]uint16) draft {
	d := draft{rows: c.startRows(c.wanted, pins, c.copies)}
	f := c.newFlow(d.rows, c.homes, c.copies)
	f.pinned = pins != nil
	c.spareLeaders(f.held)
	d.misfit = f.solve()
	d.misfit += c.elect(d.rows)
	for row, owners := range d.rows {
		d.transfers += newcomers(c.homes[row], owners)
	}
	return d
}

func newcomers(homes, owners []uint16) int {
	count := 0
	for _, node := range owners {
		count += cost(homes, node)
	}
	return count
}

// placeLeaders picks balanced leaders, on nodes that have the data if it can.
func (c *change) placeLeaders() [][]uint16 {
	single := slices.Repeat([]int{1}, len(c.homes))
	rows := c.startRows(single, nil, c.leads)
	c.newFlow(rows, c.homes, c.leads).solve()
	leads, _ := c.round(tally(rows, len(c.nodes)))
	exact := make([]band, len(leads))
	for node, count := range leads {
		exact[node] = band{count, count}
	}
	rows = c.startRows(single, nil, exact)
	c.newFlow(rows, c.homes, exact).solve()
	return rows
}

func (c *change) newFlow(rows, homes [][]uint16, bands []band) *flow {
	held := rowsByNode(rows, len(c.nodes))
	for _, list := range held {
		shuffle(c.rand, list)
	}
	return &flow{zones: c.zones, spreads: c.spreads, bands: bands, rand: c.rand, rows: rows, homes: homes, held: held}
}

func rowsByNode(rows [][]uint16, nodes int) [][]int32 {
	held := make([][]int32, nodes)
	for node, count := range tally(rows, nodes) {
		held[node] = make([]int32, 0, count)
	}
	for row, owners := range rows {
		for _, node := range owners {
			held[node] = append(held[node], int32(row))
		}
	}
	return held
}

// startRows returns rows that obey the zone rule and keep all the copies it
// lets them. The gaps go to nodes with room, where one is found quickly.
func (c *change) startRows(wanted []int, pins [][]uint16, bands []band) [][]uint16 {
	total := 0
	for _, copies := range wanted {
		total += copies
	}
	rows, cells := make([][]uint16, len(wanted)), make([]uint16, total)
	for row, copies := range wanted {
		owners := cells[:0:copies]
		cells = cells[copies:]
		if pins != nil {
			owners = append(owners, pins[row]...)
		}
		for _, node := range c.homes[row] {
			if len(owners) < copies && c.fits(owners, copies, node) {
				owners = append(owners, node)
			}
		}
		rows[row] = owners
	}
	var room deck
	for node, count := range tally(rows, len(c.nodes)) {
		room.add(uint16(node), bands[node].high-count)
	}
	for _, row := range c.shortRows(rows) {
		for copies := wanted[row]; len(rows[row]) < copies; {
			node, ok := room.draw(c.rand, func(node uint16) bool { return c.fits(rows[row], copies, node) })
			if !ok {
				node = c.anyFit(rows[row], copies)
			}
			rows[row] = append(rows[row], node)
		}
	}
	return rows
}

// shortRows lists the rows with gaps. Those without a leader come first, while
// the nodes with room are still a fair sample of those that need leaderships.
func (c *change) shortRows(rows [][]uint16) []int {
	var leaderless, led []int
	for row, owners := range rows {
		switch {
		case len(owners) == cap(owners):
		case c.leaders[row] == nil:
			leaderless = append(leaderless, row)
		default:
			led = append(led, row)
		}
	}
	return append(shuffle(c.rand, leaderless), shuffle(c.rand, led)...)
}

func shuffle[T any](r *rand.Rand, list []T) []T {
	r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func (c *change) fits(owners []uint16, copies int, node uint16) bool {
	return !slices.Contains(owners, node) && c.zones.admits(c.spreads[copies], owners, c.zones.of[node])
}

// anyFit draws by zone, so that a small zone that must have a copy is soon found.
func (c *change) anyFit(owners []uint16, copies int) uint16 {
	for {
		members := c.zones.members[c.rand.IntN(len(c.zones.members))]
		if node := members[c.rand.IntN(len(members))]; c.fits(owners, copies, node) {
			return node
		}
	}
}
