package balance

import (
	"math/rand/v2"
	"slices"

	"github.com/sharding/sharding"
)

// Random picks nodes at random, in proportion to their weights. Unlike
// [RoundRobin], it shares nothing between callers.
type Random struct {
	nodes []sharding.Node
	ends  []float64 // running totals of the weights
}

// NewRandom returns a Random over nodes.
func NewRandom(nodes []sharding.Node) (*Random, error) {
	ends, err := weightsOf(nodes)
	if err != nil {
		return nil, err
	}
	for i := 1; i < len(ends); i++ {
		ends[i] += ends[i-1]
	}
	return &Random{nodes: slices.Clone(nodes), ends: ends}, nil
}

// Next returns the ID of a node.
func (r *Random) Next() string {
	i, _ := slices.BinarySearch(r.ends, rand.Float64()*r.ends[len(r.ends)-1])
	return r.nodes[i].ID
}
