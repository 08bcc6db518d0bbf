package table

import (
	"cmp"
	"math/big"
	"slices"
)

// Everything in this file is frozen, because first tables depend on it.

// A band is an inclusive range of counts.
type band struct{ low, high int }

func (b band) clamp(count int) int { return min(max(count, b.low), b.high) }

// quotas says what each node should hold: the floor or ceiling of an exact share.
type quotas struct {
	zones      zones
	total      int        // copies in the table
	zoneCopies []band     // by zone: what the zone rule allows
	copies     []band     // by node
	leads      []band     // by node
	remainders []*big.Rat // by node: the share of copies less its floor
}

// newQuotas takes the number of partitions that have each number of copies.
func newQuotas(nodes []Node, partitionsWith map[int]int) *quotas {
	q := &quotas{zones: groupZones(nodes)}
	q.zoneCopies = make([]band, len(q.zones.members))
	partitions := 0
	for copies, count := range partitionsWith {
		partitions += count
		q.total += count * copies
		limit := q.zones.spread(copies).limit
		for zone := range q.zoneCopies {
			q.zoneCopies[zone].low += count * q.zones.clip(zone, limit-1)
			q.zoneCopies[zone].high += count * q.zones.clip(zone, limit)
		}
	}

	claims := make([]claim, len(nodes))
	none, all := new(big.Rat), big.NewRat(int64(partitions), 1)
	for i, node := range nodes {
		claims[i] = claim{weight: new(big.Rat).SetUint64(node.Weight), low: none, high: all}
	}
	for _, share := range divide(partitions, claims) {
		q.leads = append(q.leads, around(share))
	}
	// A bound on a zone is a bound on each member: its share of that many.
	for zone, members := range q.zones.members {
		local := make([]claim, len(members))
		for i, node := range members {
			local[i] = claims[node]
		}
		lows, highs := divide(q.zoneCopies[zone].low, local), divide(q.zoneCopies[zone].high, local)
		for i, node := range members {
			claims[node].low, claims[node].high = lows[i], highs[i]
		}
	}
	for _, share := range divide(q.total, claims) {
		copies := around(share)
		q.copies = append(q.copies, copies)
		q.remainders = append(q.remainders, new(big.Rat).Sub(share, big.NewRat(int64(copies.low), 1)))
	}
	return q
}

func around(share *big.Rat) band {
	floor := int(new(big.Int).Quo(share.Num(), share.Denom()).Int64())
	if share.IsInt() {
		return band{floor, floor}
	}
	return band{floor, floor + 1}
}

type claim struct{ weight, low, high *big.Rat }

// divide shares out total in proportion to weight, as far as the bounds allow.
// Each round settles the claims on whichever side is overstepped by more, since
// the rate can only move further that way (Bitran and Hax, 1981).
func divide(total int, claims []claim) []*big.Rat {
	shares := make([]*big.Rat, len(claims))
	settled := make([]bool, len(claims))
	left, weight := big.NewRat(int64(total), 1), new(big.Rat)
	for _, c := range claims {
		weight.Add(weight, c.weight)
	}
	for weight.Sign() > 0 {
		rate := new(big.Rat).Quo(left, weight)
		overstep := new(big.Rat)
		sides := make([]int, len(claims))
		for i, c := range claims {
			if settled[i] {
				continue
			}
			share := new(big.Rat).Mul(rate, c.weight)
			if shares[i], sides[i] = c.clamp(share); sides[i] != 0 {
				overstep.Add(overstep, share.Sub(share, shares[i]))
			}
		}
		if overstep.Sign() == 0 {
			break
		}
		for i, c := range claims {
			if sides[i] == overstep.Sign() {
				settled[i] = true
				left.Sub(left, shares[i])
				weight.Sub(weight, c.weight)
			}
		}
	}
	return shares
}

// clamp also says whether share was below (-1) or above (+1) the bounds.
func (c claim) clamp(share *big.Rat) (*big.Rat, int) {
	switch {
	case share.Cmp(c.low) < 0:
		return c.low, -1
	case share.Cmp(c.high) > 0:
		return c.high, +1
	}
	return share, 0
}

// round picks the floor or the ceiling for every node, such that a table with
// those counts exists. The leaderships are the wished ones unless a node would
// lead more than it holds.
func (q *quotas) round(wished []int) (leads, copies []int) {
	copies = q.roundCopies(wished)
	leads = make([]int, len(wished))
	unled := 0
	for node, wish := range wished {
		leads[node] = min(wish, copies[node])
		unled += wish - leads[node]
	}
	for node := range leads {
		if unled > 0 && leads[node] < min(q.leads[node].high, copies[node]) {
			leads[node]++
			unled--
		}
	}
	return leads, copies
}

func (q *quotas) roundCopies(wished []int) []int {
	copies, inZone, left := make([]int, len(wished)), make([]int, len(q.zoneCopies)), q.total
	var queue []int
	for node, quota := range q.copies {
		copies[node] = quota.low
		inZone[q.zones.of[node]] += quota.low
		left -= quota.low
		if quota.high > quota.low {
			queue = append(queue, node)
		}
	}
	urgency := func(node int) int {
		switch {
		case wished[node] > copies[node]:
			return 2
		case q.leads[node].high > copies[node]:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(queue, func(a, b int) int {
		return cmp.Or(urgency(b)-urgency(a), q.remainders[b].Cmp(q.remainders[a]))
	})
	raise := func(zoneLimit func(band) int) {
		for _, node := range queue {
			zone := q.zones.of[node]
			if left > 0 && copies[node] < q.copies[node].high && inZone[zone] < zoneLimit(q.zoneCopies[zone]) {
				copies[node]++
				inZone[zone]++
				left--
			}
		}
	}
	raise(func(b band) int { return b.low })
	raise(func(b band) int { return b.high })
	return copies
}
