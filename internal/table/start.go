package table

import (
	"math/rand/v2"
	"slices"
)

func (c *planner) newFlow(rows, homes [][]uint16, bands []band) *flow {
	held := rowsByNode(rows, len(c.nodes), nil)
	for _, list := range held {
		shuffle(c.rand, list)
	}
	return &flow{zones: c.zones, spreads: c.spreads, bands: bands, rand: c.rand, rows: rows, homes: homes, held: held}
}

// rowsByNode reuses an earlier result, if it is given one.
func rowsByNode(rows [][]uint16, nodes int, held [][]int32) [][]int32 {
	if held == nil {
		held = make([][]int32, nodes)
		for node, count := range tally(rows, nodes) {
			held[node] = make([]int32, count)
		}
	}
	for node := range held {
		held[node] = held[node][:0]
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
func (c *planner) startRows(wanted []int, pins [][]uint16, bands []band) [][]uint16 {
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
func (c *planner) shortRows(rows [][]uint16) []int {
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

func (c *planner) fits(owners []uint16, copies int, node uint16) bool {
	return !slices.Contains(owners, node) && c.zones.admits(c.spreads[copies], owners, c.zones.of[node])
}

// anyFit draws by zone, so that a small zone that must have a copy is soon found.
func (c *planner) anyFit(owners []uint16, copies int) uint16 {
	for {
		members := c.zones.members[c.rand.IntN(len(c.zones.members))]
		if node := members[c.rand.IntN(len(members))]; c.fits(owners, copies, node) {
			return node
		}
	}
}
