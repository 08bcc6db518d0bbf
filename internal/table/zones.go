package table

import "slices"

// zones groups nodes by failure domain, in the order of their first members.
type zones struct {
	of      []int // by node
	members [][]uint16
}

func groupZones(nodes []Node) zones {
	z := zones{of: make([]int, len(nodes))}
	numbers := map[int]int{}
	for i, node := range nodes {
		number, known := numbers[node.Zone]
		if !known {
			number = len(z.members)
			numbers[node.Zone] = number
			z.members = append(z.members, nil)
		}
		z.of[i] = number
		z.members[number] = append(z.members[number], uint16(i))
	}
	return z
}

// A spread is the zone rule for one number of copies. Frozen.
type spread struct {
	limit int // a zone holds this many copies or one fewer, if it has the nodes
	spare int // how many zones hold limit copies
}

func (z *zones) spread(copies int) spread {
	for limit, below := 1, 0; ; limit++ {
		room := 0
		for zone := range z.members {
			room += z.clip(zone, limit)
		}
		if room >= copies {
			return spread{limit: limit, spare: copies - below}
		}
		below = room
	}
}

// spreadsUpTo is indexed by the number of copies.
func (z *zones) spreadsUpTo(copies int) []spread {
	spreads := make([]spread, copies+1)
	for i := range spreads {
		spreads[i] = z.spread(i)
	}
	return spreads
}

func (z *zones) clip(zone, copies int) int { return min(len(z.members[zone]), copies) }

// count returns how many of the owners are in a zone.
func (z *zones) count(owners []uint16, zone int) int {
	count := 0
	for _, node := range owners {
		if z.of[node] == zone {
			count++
		}
	}
	return count
}

// admits reports whether a partial list of owners can take one more in a zone
// and still be completed.
func (z *zones) admits(s spread, owners []uint16, zone int) bool {
	if held := z.count(owners, zone); held != s.limit-1 {
		return held < s.limit
	}
	full := 0
	for i, node := range owners {
		if z.count(owners[:i+1], z.of[node]) == s.limit {
			full++
		}
	}
	return full < s.spare
}

// allowsShift reports whether a full list of owners can move a copy between two zones.
func (z *zones) allowsShift(s spread, owners []uint16, from, to int) bool {
	return from == to || z.count(owners, to) < s.limit && z.count(owners, from) >= s.limit
}

// allowsSwap reports whether a full list of owners can replace one of them.
func (z *zones) allowsSwap(s spread, owners []uint16, from, to uint16) bool {
	return !slices.Contains(owners, to) && z.allowsShift(s, owners, z.of[from], z.of[to])
}
