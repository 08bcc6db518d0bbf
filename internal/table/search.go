package table

import "slices"

// This file finds a flow's chains of even swaps, many in one pass, as Dinic's
// algorithm does. Only shortest chains are used, which is what keeps two swaps
// in the same row from spoiling each other.

// Levels other than a distance from the vertices with an excess.
const (
	unreached = -1
	exhausted = -2
)

const noRow = -1

// survey sets the levels, and reports whether it reached a vertex that lacks copies.
func (f *flow) survey() bool {
	var queue []int
	lacking, found := 0, 0
	for v, excess := range f.excess {
		f.level[v] = unreached
		if excess > 0 {
			f.level[v] = 0
			queue = append(queue, v)
		} else if excess < 0 {
			lacking++
		}
	}
	f.restart()
	for i := 0; i < len(queue) && found < lacking; {
		_, to, ok := f.nextEdge(queue[i], unreached)
		if !ok {
			i++
			continue
		}
		f.level[to] = f.level[queue[i]] + 1
		queue = append(queue, to)
		if f.excess[to] < 0 {
			found++
		}
	}
	return found > 0
}

// drain sends all it can along the surveyed levels.
func (f *flow) drain() {
	f.restart()
	for v := range f.excess {
		for f.excess[v] > 0 && f.level[v] == 0 {
			f.push(v)
		}
	}
}

// push sends one unit from a vertex to one that lacks it, or marks it exhausted.
func (f *flow) push(from int) bool {
	for {
		row, to, ok := f.nextEdge(from, f.level[from]+1)
		if !ok {
			f.level[from] = exhausted
			return false
		}
		if f.excess[to] < 0 || f.push(to) {
			f.send(row, from, to)
			return true
		}
	}
}

// nextEdge finds a vertex of the given level that can take a unit. It resumes
// where the last call for the same vertex stopped.
func (f *flow) nextEdge(from, level int) (row int32, to int, ok bool) {
	cursor, price := &f.cursor[from], f.price[from]
	if from == f.bank {
		for ; *cursor < f.bank; *cursor++ {
			if to := *cursor; f.level[to] == level && f.price[to] == price && f.target[to] > f.bands[to].low {
				return noRow, to, true
			}
		}
		return noRow, 0, false
	}
	if f.level[f.bank] == level && f.price[f.bank] == price && f.target[from] < f.bands[from].high {
		return noRow, f.bank, true
	}
	// A stranger to the row costs 1, so must be that much cheaper than a home.
	byCost := [2]*pool{f.pools[poolKey{level, price - 1}], f.pools[poolKey{level, price}]}
	for ; *cursor < len(f.held[from]); *cursor++ {
		row := f.held[from][*cursor]
		if to, ok := f.taker(row, uint16(from), level, byCost); ok {
			return row, int(to), true
		}
	}
	return noRow, 0, false
}

func (f *flow) taker(row int32, from uint16, level int, byCost [2]*pool) (uint16, bool) {
	if !f.mayLeave(row, from) {
		return 0, false
	}
	listed := f.homes[row]
	if f.choices != nil {
		listed = f.choices[row]
	}
	for _, to := range listed {
		if f.level[to] == level && f.evenSwap(row, from, to) {
			return to, true
		}
	}
	if strangers := byCost[cost(f.homes[row], from)]; strangers != nil {
		return f.stranger(strangers, f.rows[row], from, level)
	}
	return 0, false
}

// A pool lists the nodes of one level and price, grouped by zone. A row rules
// out only a few nodes and zones, so finding a taker does not depend on how
// many there are. Nodes that have left the level are dropped when met.
type (
	pool    [][]uint16
	poolKey struct{ level, price int }
)

func (f *flow) restart() {
	clear(f.cursor)
	if f.choices != nil {
		return
	}
	f.pools = map[poolKey]*pool{}
	for zone, members := range f.zones.members {
		for _, node := range members {
			key := poolKey{f.level[node], f.price[node]}
			p := f.pools[key]
			if p == nil {
				p = new(pool)
				f.pools[key] = p
			}
			if len(*p) == 0 || f.zones.of[(*p)[len(*p)-1][0]] != zone {
				*p = append(*p, nil)
			}
			last := &(*p)[len(*p)-1]
			*last = append(*last, node)
		}
	}
}

func (f *flow) stranger(p *pool, owners []uint16, from uint16, level int) (uint16, bool) {
	for g := len(*p) - 1; g >= 0; g-- {
		group := &(*p)[g]
		if !f.zones.allowsShift(f.spreads[len(owners)], owners, f.zones.of[from], f.zones.of[(*group)[0]]) {
			continue
		}
		for i := len(*group) - 1; i >= 0; i-- {
			if node := (*group)[i]; f.level[node] != level {
				*group = slices.Delete(*group, i, i+1)
			} else if !slices.Contains(owners, node) {
				return node, true
			}
		}
		if len(*group) == 0 {
			*p = slices.Delete(*p, g, g+1)
		}
	}
	return 0, false
}
