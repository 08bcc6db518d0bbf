package table

import "slices"

// A Partition is what a change of members leaves of one row of a table.
type Partition struct {
	Owners     []uint16 // the survivors in order, as indexes of the new nodes; may be empty
	LeaderLeft bool     // Owners[0] was a follower
	Copies     int      // how many owners it is to have
}

// Rebalance returns a balanced table that keeps as many copies in place as it can.
func Rebalance(nodes []Node, current []Partition) *Table {
	room := make([]int, len(nodes))
	for _, n := range Contiguous(nodes, len(current), 1).leaders {
		room[n]++
	}
	rows := make([][]uint16, len(current))
	for p, c := range current {
		if len(c.Owners) > 0 && room[c.Owners[0]] > 0 {
			room[c.Owners[0]]--
			rows[p] = slices.Clone(c.Owners[:min(len(c.Owners), c.Copies)])
		}
	}
	t, next := new(Table), 0
	for p, row := range rows {
		if row == nil {
			for room[next] == 0 {
				next++
			}
			room[next]--
			row = []uint16{uint16(next)}
		}
		for n := uint16(0); len(row) < current[p].Copies; n++ {
			if !slices.Contains(row, n) {
				row = append(row, n)
			}
		}
		t.Append(row...)
	}
	return t
}
