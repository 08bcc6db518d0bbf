package table

import "slices"

// spareLeaders reorders what each node gives up: first the leaderships that it
// must lose anyway, then the copies it follows, and its other leaderships last.
func (c *planner) spareLeaders(held [][]int32) {
	var led, followed []int32
	for node, rows := range held {
		led, followed = led[:0], followed[:0]
		for _, row := range rows {
			if slices.Contains(c.leaders[row], uint16(node)) {
				led = append(led, row)
			} else {
				followed = append(followed, row)
			}
		}
		surplus := max(len(led)-c.leads[node].high, 0)
		held[node] = append(append(append(rows[:0], led[:surplus]...), followed...), led[surplus:]...)
	}
}

// elect moves a leader to the front of each row, changing as few as balance
// allows. It returns the leaders, as rows of one.
func (c *planner) elect(rows [][]uint16) [][]uint16 {
	elected, cells := make([][]uint16, len(rows)), make([]uint16, len(rows))
	counts := make([]int, len(c.nodes))
	seat := func(row int, node uint16) {
		elected[row] = append(cells[row:row], node)
		counts[node]++
	}
	for row, leader := range c.leaders {
		if len(leader) > 0 && slices.Contains(rows[row], leader[0]) {
			seat(row, leader[0])
		}
	}
	for row, owners := range rows {
		if elected[row] == nil {
			first := slices.IndexFunc(owners, func(node uint16) bool { return counts[node] < c.leads[node].high })
			seat(row, owners[max(first, 0)])
		}
	}
	f := c.newFlow(elected, c.leaders, c.leads)
	f.choices = rows
	f.solve()
	for row, owners := range rows {
		lead(owners, elected[row][0])
	}
	return elected
}

// lead moves one of the owners to the front and keeps the order of the others.
func lead(owners []uint16, node uint16) {
	copy(owners[1:], owners[:slices.Index(owners, node)])
	owners[0] = node
}
