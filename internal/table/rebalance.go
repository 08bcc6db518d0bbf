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
	c := newPlanner(nodes, current)
	rows := c.bestDraft().rows
	unchanged := func(owners []uint16, p Partition) bool { return !p.LeaderLeft && slices.Equal(owners, p.Owners) }
	if !slices.EqualFunc(rows, current, unchanged) {
		c.joinRuns(rows)
		c.scatterSuccessors(rows)
	}
	return fromRows(rows)
}

// A planner is one call of Rebalance.
type planner struct {
	*quotas
	nodes   []Node
	spreads []spread   // by number of copies
	wanted  []int      // by row: the number of copies
	homes   [][]uint16 // by row: the nodes that have its data
	leaders [][]uint16 // by row: its leader, if that is still a member
	rand    *rand.Rand
}

func newPlanner(nodes []Node, current []Partition) *planner {
	c := &planner{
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
func (c *planner) bestDraft() draft {
	const maxRetries, retryCopies = 200, 100_000
	best := c.draft(nil)
	ideal := draft{transfers: best.transfers}
	for retry := range min(maxRetries, 1+retryCopies/(c.total+len(c.nodes))) {
		if !ideal.beats(best) {
			return best
		}
		var pins [][]uint16
		if retry%2 == 0 {
			pins = c.placeLeaders()
		}
		if next := c.draft(pins); next.beats(best) {
			best = next
		}
	}
	// Where balance is out of reach, move nothing that brings it no closer.
	if idle := c.finish(c.startRows(c.wanted, nil, c.copies)); idle.beats(best) {
		return idle
	}
	return best
}

func (d draft) beats(other draft) bool {
	return cmp.Or(d.misfit-other.misfit, d.transfers-other.transfers) < 0
}

// draft gives each row a copy on its pin, if there are pins.
func (c *planner) draft(pins [][]uint16) draft {
	f := c.newFlow(c.startRows(c.wanted, pins, c.copies), c.homes, c.copies)
	f.pinned = pins != nil
	c.spareLeaders(f.held)
	f.solve()
	return c.finish(f.rows)
}

func (c *planner) finish(rows [][]uint16) draft {
	d := draft{rows: rows, misfit: misfit(rows, c.copies) + misfit(c.elect(rows), c.leads)}
	for row, owners := range rows {
		d.transfers += newcomers(c.homes[row], owners)
	}
	return d
}

// misfit returns by how many copies the nodes miss their bands.
func misfit(rows [][]uint16, bands []band) int {
	missed := 0
	for node, count := range tally(rows, len(bands)) {
		missed += max(count-bands[node].high, bands[node].low-count, 0)
	}
	return missed
}

func newcomers(homes, owners []uint16) int {
	count := 0
	for _, node := range owners {
		count += cost(homes, node)
	}
	return count
}

// placeLeaders picks balanced leaders, on nodes that have the data if it can.
func (c *planner) placeLeaders() [][]uint16 {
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
