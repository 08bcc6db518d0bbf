package sharding

import (
	"cmp"
	"iter"
)

// A Comparison says how two layouts place the same keys.
type Comparison struct {
	Keys, Moved   int // a key counts as often as it was given
	Before, After Balance
}

// A Balance says how evenly one layout spreads some keys.
type Balance struct {
	Keys map[string]int // by node ID
	// PeakToMean is the largest ratio of a node's keys to its weighted share:
	// 1 is perfect. It is 0 if there were no keys.
	PeakToMean float64
}

// Fraction returns the share of the keys that change owner.
func (c Comparison) Fraction() float64 { return float64(c.Moved) / float64(max(c.Keys, 1)) }

// Compare places keys with two layouts of any kind. It walks keys once and keeps
// none. Package analysis also weighs keys by their traffic, and gives advice.
func Compare(before, after Partitioner, keys iter.Seq[string]) Comparison {
	var c Comparison
	beforeKeys, afterKeys := map[string]int{}, map[string]int{}
	for key := range keys {
		from, to := before.Locate(key), after.Locate(key)
		beforeKeys[from]++
		afterKeys[to]++
		c.Keys++
		if from != to {
			c.Moved++
		}
	}
	c.Before, c.After = newBalance(before.Nodes(), beforeKeys, c.Keys), newBalance(after.Nodes(), afterKeys, c.Keys)
	return c
}

func newBalance(nodes []Node, keys map[string]int, total int) Balance {
	var totalWeight, peak float64
	for _, node := range nodes {
		weight, count := cmp.Or(node.Weight, 1), keys[node.ID]
		keys[node.ID] = count // lists the nodes that got none
		totalWeight += weight
		peak = max(peak, float64(count)/weight)
	}
	return Balance{Keys: keys, PeakToMean: peak * totalWeight / float64(max(total, 1))}
}
