package compat

import (
	"fmt"
	"math"
	"slices"

	"github.com/sharding/sharding"
)

const (
	maxNodes  = 1<<16 - 1
	maxTokens = 1 << 24

	// unweighted is the maximum weight in a system that has no weights.
	unweighted = 1

	// whiteSpace left around an address would be hashed, and move every point.
	whiteSpace = " \t\r\n"
)

// members are the nodes of a layout, in the caller's order.
type members []sharding.Node

// newMembers checks and copies nodes. Weights are whole numbers, because no
// system that has weights could be configured with any other.
func newMembers(nodes []sharding.Node, maxWeight uint32) (members, error) {
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, sharding.ErrNoNodes)
	}
	if len(nodes) > maxNodes {
		return nil, invalid(sharding.ErrLimit, "%d nodes, at most %d", len(nodes), maxNodes)
	}
	seen := make(map[string]bool, len(nodes))
	for i, node := range nodes {
		switch w := node.Weight; {
		case node.ID == "":
			return nil, invalid(sharding.ErrInvalidNode, "node %d has an empty ID", i)
		case seen[node.ID]:
			return nil, invalid(sharding.ErrDuplicateNode, "ID %q", node.ID)
		case maxWeight == unweighted && w != 0 && w != 1:
			return nil, invalid(sharding.ErrInvalidWeight, "node %q has weight %v, but this layout has no weights", node.ID, w)
		case w < 0 || w > float64(maxWeight) || w != math.Trunc(w):
			return nil, invalid(sharding.ErrInvalidWeight, "node %q has weight %v, not a whole number from 1 to %d", node.ID, w, maxWeight)
		}
		seen[node.ID] = true
	}
	return slices.Clone(nodes), nil
}

func (m members) weight(index int) uint64 { return max(1, uint64(m[index].Weight)) }

func (m members) totalWeight() (total uint64) {
	for i := range m {
		total += m.weight(i)
	}
	return total
}

// labels returns the text that a ring hashes for each node, which label derives
// from its address. Two nodes with one label would have the same points.
func (m members) labels(label func(addr string) (string, error)) ([]string, error) {
	labels := make([]string, len(m))
	holders := make(map[string]string, len(m))
	for i, node := range m {
		text, err := label(node.Addr)
		if err != nil {
			return nil, invalid(sharding.ErrInvalidNode, "node %q has Addr %q: %v", node.ID, node.Addr, err)
		}
		if holder, taken := holders[text]; taken {
			return nil, invalid(sharding.ErrDuplicateNode, "nodes %q and %q both have Addr %q", holder, node.ID, node.Addr)
		}
		labels[i], holders[text] = text, node.ID
	}
	return labels, nil
}
