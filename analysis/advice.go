package analysis

import (
	"math"
	"slices"

	"github.com/sharding/sharding"
)

const (
	// evenEnough is the PeakToMean at which advice stops.
	evenEnough = 1.1
	// minGain is the least relative fall in PeakToMean that is worth more keys.
	minGain    = 0.01
	maxAdvised = 256
	// A salted key is cut into parts of about this much of a node's share.
	partOfShare = 0.1
	maxWays     = 1024
)

// A Salting is keys to give to [sharding.Salts.Split], and the traffic that results.
type Salting struct {
	Keys    []SaltedKey // the most needed first
	Traffic Balance
}

// A SaltedKey is a key and the number of ways to split it.
type SaltedKey struct {
	Key  string
	Ways int
}

// A Pinning is keys to give to [sharding.Pinned.Pin], and the traffic that results.
type Pinning struct {
	Keys    []PinnedKey // the most needed first
	Traffic Balance
}

// A PinnedKey is a key and the ID of the node to pin it to.
type PinnedKey struct {
	Key, Node string
}

// floor is a lower bound: of the hottest j*n+1 keys, one of n nodes must hold j+1.
func (p *placement) floor(hottest []Key) float64 {
	total, largest := sum(p.traffic), slices.Max(p.shares)
	if total == 0 {
		return 0
	}
	floor := 1.0
	for j := 0; j*len(p.ids) < len(hottest); j++ {
		var together float64
		for _, key := range hottest[j*len(p.ids)-j:][:j+1] {
			together += key.Traffic
		}
		floor = max(floor, together/largest/total)
	}
	return floor
}

// hotKeys returns each node's keys that are worth treating one by one, the hottest first.
func (p *placement) hotKeys(hottest []Key, s *survey, rest float64) [][]Key {
	fair := sum(p.traffic) / float64(len(p.ids))
	least := fair / 50
	if rest == 0 {
		// Among few keys an ordinary one is a large part of a node, but no hot key.
		least = max(least, min(fair, 2*share(s.traffic, float64(s.keys))))
	}
	hot := make([][]Key, len(p.ids))
	for _, key := range hottest {
		if key.Traffic > least {
			node := p.indexOf[p.layout.Locate(key.Key)]
			hot[node] = append(hot[node], key)
		}
	}
	return hot
}

// relieve has treat move the traffic of the busiest node's hot keys, one by one,
// for as long as there are any. It returns how many of the treatments are worth
// making, and the traffic after those. treat reports whether it did anything.
func (p *placement) relieve(hot [][]Key, treat func(key Key, node int, traffic []float64) bool) (int, Balance) {
	hot = slices.Clone(hot)
	traffic, best := slices.Clone(p.traffic), p.traffic
	node, peak := p.busiest(traffic)
	worthwhile, lowest := 0, peak
	for made := 0; made < maxAdvised && lowest > evenEnough && hot != nil && len(hot[node]) > 0; {
		key := hot[node][0]
		if hot[node] = hot[node][1:]; !treat(key, node, traffic) {
			continue
		}
		made++
		if node, peak = p.busiest(traffic); peak <= lowest*(1-minGain) {
			worthwhile, lowest, best = made, peak, slices.Clone(traffic)
		}
	}
	return worthwhile, p.balance(best)
}

func (p *placement) salting(hot [][]Key) Salting {
	var keys []SaltedKey
	part := partOfShare * sum(p.traffic) / float64(len(p.ids))
	worthwhile, balance := p.relieve(hot, func(key Key, node int, traffic []float64) bool {
		ways := max(2, min(int(math.Ceil(key.Traffic/part)), len(p.ids), maxWays))
		salts, err := sharding.NewSalts().Split(key.Key, ways, p.layout)
		if err != nil { // this layout cannot spread it, as a KeyRange seldom can
			return false
		}
		traffic[node] = max(0, traffic[node]-key.Traffic)
		for _, stored := range salts.AppendReadKeys(nil, key.Key)[1:] {
			traffic[p.indexOf[p.layout.Locate(stored)]] += key.Traffic / float64(ways)
		}
		keys = append(keys, SaltedKey{key.Key, ways})
		return true
	})
	return Salting{Keys: keys[:worthwhile], Traffic: balance}
}

func (p *placement) pinning(hot [][]Key) Pinning {
	var keys []PinnedKey
	var takers []int // a dedicated node takes no one else's keys
	for _, node := range unpinned(p.layout).Nodes() {
		takers = append(takers, p.indexOf[node.ID])
	}
	worthwhile, balance := p.relieve(hot, func(key Key, node int, traffic []float64) bool {
		taker, lowest := node, traffic[node]/p.shares[node]
		if !slices.Contains(takers, node) {
			return false
		}
		for _, i := range takers {
			if load := (traffic[i] + key.Traffic) / p.shares[i]; load < lowest {
				taker, lowest = i, load
			}
		}
		if taker == node {
			return false
		}
		traffic[node], traffic[taker] = max(0, traffic[node]-key.Traffic), traffic[taker]+key.Traffic
		keys = append(keys, PinnedKey{key.Key, p.ids[taker]})
		return true
	})
	return Pinning{Keys: keys[:worthwhile], Traffic: balance}
}
