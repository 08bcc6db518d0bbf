package sqlschema

import "slices"

// Order returns the tables with parents before their children, and reports which
// of them are in a cycle of foreign keys, where no order satisfies every key. A
// table that refers to itself is. The tables of a cycle are together, after all
// that any of them refers to. Parents that are not among the tables are ignored.
func Order[T comparable](tables []T, parents func(T) []T) (ordered []T, cyclic map[T]bool) {
	// Tarjan's algorithm, which finishes a component after those that it reaches.
	const unvisited = 0
	finished := len(tables) + 1
	visit := make(map[T]int, len(tables))
	for _, t := range tables {
		visit[t] = unvisited
	}
	cyclic = map[T]bool{}
	var open []T
	var search func(T) int
	search = func(t T) (earliest int) {
		open = append(open, t)
		depth := len(open)
		visit[t], earliest = depth, depth
		own := parents(t)
		for _, parent := range own {
			reached, listed := visit[parent]
			if !listed {
				continue
			}
			if reached == unvisited {
				reached = search(parent)
			}
			earliest = min(earliest, reached)
		}
		if earliest < depth {
			return earliest
		}
		component := open[depth-1:]
		for _, member := range component {
			visit[member] = finished
			if len(component) > 1 || slices.Contains(own, t) {
				cyclic[member] = true
			}
		}
		ordered, open = append(ordered, component...), open[:depth-1]
		return finished
	}
	for _, t := range tables {
		if visit[t] == unvisited {
			search(t)
		}
	}
	return ordered, cyclic
}
