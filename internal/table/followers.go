package table

import (
	"cmp"
	"math/big"
	"math/bits"
	"slices"
)

// Everything in this file is frozen: docs/reference/tables.md specifies it.

// strides returns the fractional parts of the square roots of the first n
// primes, in 64 bits. The multiples of each cover the unit interval evenly, and
// independently of the others, where random numbers would clump.
func strides(n int) []uint64 {
	var out []uint64
	for k := int64(2); len(out) < n; k++ {
		if root := big.NewInt(k); root.ProbablyPrime(0) {
			root.Sqrt(root.Lsh(root, 128))
			out = append(out, root.Mod(root, new(big.Int).Lsh(big.NewInt(1), 64)).Uint64())
		}
	}
	return out
}

// drawFollowers completes rows that hold only their leaders, so that node i
// ends up with held[i] copies.
func drawFollowers(rows [][]uint16, z zones, leads, held []int, copies int) {
	d := newDrawer(z, leads, held, copies)
	order := make([]uint64, len(rows))
	for row := range order {
		order[row] = uint64(row)
	}
	// Interleaving the leaders spreads the forced choices at the end over them all.
	slices.SortFunc(order, func(a, b uint64) int { return cmp.Compare(a*d.strides[0], b*d.strides[0]) })
	turns := make([]uint64, len(leads))
	for node := 1; node < len(leads); node++ {
		turns[node] = turns[node-1] + uint64(leads[node-1])
	}
	for i, row := range order {
		leader := rows[row][0]
		rows[row] = d.complete(rows[row], turns[leader], len(rows)-i)
		turns[leader]++
	}
}

// A drawer never runs into a dead end, because it gives each row the floor or
// ceiling of what every node and zone has left per remaining row.
type drawer struct {
	zones        zones
	strides      []uint64 // by position in a row
	nodes, areas debts    // copies still to place, by node and by zone
	tickets      []int    // by node: follower copies still to place
	urn          urn      // the tickets of the nodes outside the current row
	seats        []uint16 // the nodes in the urn's order, which is by zone
	seatOf       []int    // by node
	firstSeat    []int    // by zone, and one past the last
	scratch      []int
}

func newDrawer(z zones, leads, held []int, copies int) *drawer {
	d := &drawer{
		zones: z, strides: strides(copies), seats: slices.Concat(z.members...), urn: make(urn, len(held)+1),
		tickets: make([]int, len(held)), seatOf: make([]int, len(held)), firstSeat: make([]int, len(z.members)+1),
	}
	inZone := make([]int, len(z.members))
	for seat, node := range d.seats {
		d.seatOf[node] = seat
		d.firstSeat[z.of[node]+1] = seat + 1
		d.tickets[node] = held[node] - leads[node]
		d.urn.add(seat, d.tickets[node])
		inZone[z.of[node]] += held[node]
	}
	d.nodes, d.areas = newDebts(held), newDebts(inZone)
	return d
}

func (d *drawer) complete(owners []uint16, turn uint64, rowsLeft int) []uint16 {
	leader := owners[0]
	d.urn.add(d.seatOf[leader], -d.tickets[leader])
	take := func(node uint16) {
		owners = append(owners, node)
		d.urn.add(d.seatOf[node], -d.tickets[node])
		d.tickets[node]--
	}
	for _, node := range d.nodes.atLeast(rowsLeft) {
		if node != int(leader) {
			take(uint16(node))
		}
	}
	for _, zone := range d.areas.atLeast(rowsLeft) {
		for d.zones.count(owners, zone) < d.areas.left[zone]/rowsLeft {
			take(d.drawInside(zone, turn*d.strides[len(owners)]))
		}
	}
	for len(owners) < len(d.strides) {
		take(d.drawOutside(d.fullZones(owners, rowsLeft), turn*d.strides[len(owners)]))
	}
	for _, node := range owners {
		d.urn.add(d.seatOf[node], d.tickets[node])
		d.nodes.left[node]--
		d.areas.left[d.zones.of[node]]--
	}
	return owners
}

// fullZones lists, in order, the owners' zones that must take no more of this row.
func (d *drawer) fullZones(owners []uint16, rowsLeft int) []int {
	full := d.scratch[:0]
	for _, node := range owners {
		if zone := d.zones.of[node]; d.zones.count(owners, zone)*rowsLeft >= d.areas.left[zone] {
			full = append(full, zone)
		}
	}
	d.scratch = full
	slices.Sort(full)
	return slices.Compact(full)
}

func (d *drawer) drawInside(zone int, fraction uint64) uint16 {
	first, count := d.ticketsOf(zone)
	return d.seats[d.urn.find(first+scale(fraction, count))]
}

func (d *drawer) drawOutside(zones []int, fraction uint64) uint16 {
	total := d.urn.before(len(d.seats))
	for _, zone := range zones {
		_, count := d.ticketsOf(zone)
		total -= count
	}
	ticket := scale(fraction, total)
	for _, zone := range zones {
		if first, count := d.ticketsOf(zone); ticket >= first {
			ticket += count
		}
	}
	return d.seats[d.urn.find(ticket)]
}

func (d *drawer) ticketsOf(zone int) (first, count int) {
	first = d.urn.before(d.firstSeat[zone])
	return first, d.urn.before(d.firstSeat[zone+1]) - first
}

// scale returns floor(fraction / 2^64 * n).
func scale(fraction uint64, n int) int {
	high, _ := bits.Mul64(fraction, uint64(n))
	return int(high)
}

// debts are counts that only fall, so few need a look to find the large ones.
type debts struct {
	left, initial []int
	largestFirst  []int
	found         []int
}

func newDebts(initial []int) debts {
	d := debts{left: slices.Clone(initial), initial: initial}
	for i := range initial {
		d.largestFirst = append(d.largestFirst, i)
	}
	slices.SortFunc(d.largestFirst, func(a, b int) int { return initial[b] - initial[a] })
	return d
}

// atLeast returns indexes in order, in a slice that the next call reuses.
func (d *debts) atLeast(count int) []int {
	d.found = d.found[:0]
	for _, i := range d.largestFirst {
		if d.initial[i] < count {
			break
		}
		if d.left[i] >= count {
			d.found = append(d.found, i)
		}
	}
	slices.Sort(d.found)
	return d.found
}

// An urn is a Fenwick tree of the number of tickets at each seat.
type urn []int

func (u urn) add(seat, tickets int) {
	for i := seat + 1; i < len(u); i += i & -i {
		u[i] += tickets
	}
}

func (u urn) before(seat int) int {
	tickets := 0
	for i := seat; i > 0; i -= i & -i {
		tickets += u[i]
	}
	return tickets
}

// find returns the seat that holds a ticket, counting both from 0.
func (u urn) find(ticket int) int {
	seat := 0
	for step := 1 << bits.Len(uint(len(u))); step > 0; step >>= 1 {
		if next := seat + step; next < len(u) && u[next] <= ticket {
			seat = next
			ticket -= u[next]
		}
	}
	return seat
}
