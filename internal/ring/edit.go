package ring

import "slices"

// An Edit is the difference between two rings.
type Edit[T Token] struct {
	// Removed are points of the old ring and Added are points of the new, both sorted.
	Removed, Added []Point[T]
	// Renumbered is the new number of each old node that keeps a point. It must keep their order.
	Renumbered []uint16
}

// nextToken returns the lowest token at which e changes a point. There must be one.
func (e *Edit[T]) nextToken() T {
	if len(e.Added) == 0 || len(e.Removed) > 0 && e.Removed[0].Token < e.Added[0].Token {
		return e.Removed[0].Token
	}
	return e.Added[0].Token
}

// cutAt splits off the leading points that lie at token.
func cutAt[T Token](points []Point[T], token T) (at, rest []Point[T]) {
	n := 0
	for n < len(points) && points[n].Token == token {
		n++
	}
	return points[:n], points[n:]
}

// A splice is the change at one token.
type splice struct {
	cell   int
	at     int // the number of old points before it
	gained int // negative if points are lost
}

// Edited returns the ring after e. It sorts nothing, and copies the cells that e leaves alone.
func (r *Ring[T]) Edited(e Edit[T]) *Ring[T] {
	points, splices := r.merge(e)
	// Edits add up, and lookups slow down as the cells fill.
	if ideal := cellsFor(len(points)); max(ideal-len(r.cells), len(r.cells)-ideal) > ideal/16 {
		return indexed(points)
	}
	edited := &Ring[T]{cells: slices.Clone(r.cells), points: points}
	shift := 0 // the points gained before cell i
	for i := 0; i < len(r.cells); {
		for ; len(splices) > 0 && splices[0].cell < i; splices = splices[1:] {
			shift += splices[0].gained
		}
		unchanged := len(r.points)
		if len(splices) > 0 {
			unchanged = splices[0].at
		}
		// The last cell is always described anew, as it wraps around.
		shifted := shiftCells(edited.cells[i:len(r.cells)-1], unchanged-lanes, shift, e.Renumbered)
		if shifted == 0 {
			edited.describe(i, int(r.cells[i].first)+shift)
		}
		i += max(shifted, 1)
	}
	return edited
}

// shiftCells updates the cells that start at or before a point, and returns their number.
func shiftCells(cells []cell, last, shift int, renumbered []uint16) int {
	for i := range cells {
		c := &cells[i]
		if int(c.first) > last {
			return i
		}
		c.first += uint32(shift)
		n := &c.nodes
		n[0], n[1], n[2] = renumbered[n[0]], renumbered[n[1]], renumbered[n[2]]
		n[3], n[4], n[5] = renumbered[n[3]], renumbered[n[4]], renumbered[n[5]]
	}
	return len(cells)
}

// merge returns the points after e, and its splices in order.
func (r *Ring[T]) merge(e Edit[T]) ([]Point[T], []splice) {
	points := make([]Point[T], 0, len(r.points)-len(e.Removed)+len(e.Added))
	splices := make([]splice, 0, len(e.Removed)+len(e.Added))
	next := 0
	for len(e.Removed)+len(e.Added) > 0 {
		token := e.nextToken()
		at := r.rank(token)
		points = appendRenumbered(points, r.points[next:at], e.Renumbered)

		var removed, added []Point[T]
		removed, e.Removed = cutAt(e.Removed, token)
		added, e.Added = cutAt(e.Added, token)
		splices = append(splices, splice{cell: int(r.position(token) >> 32), at: at, gained: len(added) - len(removed)})

		start := len(points)
		for next = at; next < len(r.points) && r.points[next].Token == token; next++ {
			if len(removed) > 0 && r.points[next] == removed[0] {
				removed = removed[1:]
			} else {
				points = appendRenumbered(points, r.points[next:next+1], e.Renumbered)
			}
		}
		if points = append(points, added...); len(points) > start+1 {
			slices.SortFunc(points[start:], compare)
		}
	}
	return appendRenumbered(points, r.points[next:], e.Renumbered), splices
}

func appendRenumbered[T Token](dst, points []Point[T], renumbered []uint16) []Point[T] {
	out := dst[len(dst):][:len(points)]
	for i, p := range points {
		out[i] = Point[T]{Token: p.Token, Node: uint32(renumbered[p.Node])}
	}
	return dst[:len(dst)+len(points)]
}

// rank returns the number of points before token.
func (r *Ring[T]) rank(token T) int {
	if token > r.points[len(r.points)-1].Token {
		return len(r.points)
	}
	return r.Search(token)
}
