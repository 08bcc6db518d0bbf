package table

import "slices"

const vacant = -1

// joinRuns chooses again which of the single-copy partitions move, and where,
// so that they form few runs. Each node keeps its number of them.
func (c *planner) joinRuns(rows [][]uint16) {
	s := strip{surplus: make([]int, len(c.nodes))}
	var singles [][]uint16
	for row, owners := range rows {
		if len(owners) > 1 {
			continue
		}
		singles = append(singles, owners)
		s.surplus[owners[0]]--
		home := vacant
		if homes := c.homes[row]; len(homes) > 0 {
			home = int(homes[max(slices.Index(homes, owners[0]), 0)])
			s.surplus[home]++
		}
		s.owners = append(s.owners, home)
	}
	s.releaseRuns()
	s.releaseEnds()
	s.fill()
	for i, owners := range singles {
		owners[0] = uint16(s.owners[i])
	}
}

// A strip is a single-copy table under repair.
type strip struct {
	owners  []int
	surplus []int // by node; negative if it lacks partitions
}

type run struct{ start, end, owner int }

func (r run) len() int { return r.end - r.start }

func (s *strip) runs() []run {
	var runs []run
	for i, owner := range s.owners {
		if i == 0 || owner != s.owners[i-1] {
			runs = append(runs, run{start: i, owner: owner})
		}
		runs[len(runs)-1].end = i + 1
	}
	return runs
}

// surplusAt is 0 for a vacant partition and beyond the ends.
func (s *strip) surplusAt(i int) int {
	if i < 0 || i >= len(s.owners) || s.owners[i] == vacant {
		return 0
	}
	return s.surplus[s.owners[i]]
}

// release vacates partitions from i on, in one direction, while their owner has a surplus.
func (s *strip) release(i, direction int) {
	for owner := s.owners[i]; s.surplusAt(i) > 0 && s.owners[i] == owner; i += direction {
		s.owners[i] = vacant
		s.surplus[owner]--
	}
}

// claim gives a node the vacant partitions from i on, in one direction, while it lacks any.
func (s *strip) claim(node, i, direction int) {
	for ; i >= 0 && i < len(s.owners) && s.owners[i] == vacant && s.surplus[node] < 0; i += direction {
		s.owners[i] = node
		s.surplus[node]++
	}
}

// releaseRuns gives up whole runs, the shortest first, which adds no boundary.
func (s *strip) releaseRuns() {
	runs := s.runs()
	slices.SortStableFunc(runs, func(a, b run) int { return a.len() - b.len() })
	for _, r := range runs {
		if r.len() <= s.surplusAt(r.start) {
			s.release(r.start, +1)
		}
	}
}

// releaseEnds cuts what is left of each surplus from the end of one run: beside
// a gap or a receiver, or else beside a node that will cut there too.
func (s *strip) releaseEnds() {
	receptive := func(i int) bool { return s.owners[i] == vacant || s.surplusAt(i) < 0 }
	for _, cutBetween := range []func(left, right int) bool{
		func(left, right int) bool { return receptive(left) || receptive(right) },
		func(left, right int) bool { return s.surplusAt(left) > 0 && s.surplusAt(right) > 0 },
	} {
		for _, r := range s.runs() {
			if r.start > 0 && cutBetween(r.start-1, r.start) {
				s.release(r.start-1, -1)
				s.release(r.start, +1)
			}
		}
	}
	for _, r := range s.runs() {
		s.release(r.end-1, -1)
	}
}

// fill lets runs grow into the gaps beside them, then deals out the rest in order.
func (s *strip) fill() {
	for _, r := range s.runs() {
		if r.owner != vacant {
			s.claim(r.owner, r.start-1, -1)
			s.claim(r.owner, r.end, +1)
		}
	}
	node := 0
	for i := range s.owners {
		for s.owners[i] == vacant {
			if s.surplus[node] == 0 {
				node++
			}
			s.claim(node, i, +1)
		}
	}
}
