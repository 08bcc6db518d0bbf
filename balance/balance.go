// Package balance makes the choices that belong to one request: which node of
// several may serve it, and whether to turn it away. A [Pool] joins them to a
// changing list of nodes.
//
// The answers depend on load, health or chance, so nothing here is a
// [sharding.Partitioner] and none of it may place stored data. Every type is
// safe for concurrent use.
package balance

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/sharding/sharding"
)

// Errors of this package. A fault in a list of nodes wraps ErrInvalid and the
// error that package sharding has for it.
var (
	ErrInvalid     = errors.New("balance: invalid argument")
	ErrUnavailable = errors.New("balance: unavailable")
	ErrOverloaded  = errors.New("balance: overloaded")
	ErrClosed      = errors.New("balance: the pool is closed")
)

var errNoLayout = fmt.Errorf("%w: the layout is nil or a zero value", ErrInvalid)

// weightsOf checks nodes and returns their weights, in order.
func weightsOf(nodes []sharding.Node) ([]float64, error) {
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, sharding.ErrNoNodes)
	}
	weights := make([]float64, len(nodes))
	seen := make(map[string]bool, len(nodes))
	var total float64
	for i, node := range nodes {
		weights[i] = cmp.Or(node.Weight, 1)
		total += weights[i]
		switch {
		case node.ID == "":
			return nil, fmt.Errorf("%w: %w: node %d has no ID", ErrInvalid, sharding.ErrInvalidNode, i)
		case seen[node.ID]:
			return nil, fmt.Errorf("%w: %w: %q", ErrInvalid, sharding.ErrDuplicateNode, node.ID)
		case !(weights[i] > 0) || math.IsInf(total, 1):
			return nil, fmt.Errorf("%w: %w: %v for node %q", ErrInvalid, sharding.ErrInvalidWeight, node.Weight, node.ID)
		}
		seen[node.ID] = true
	}
	return weights, nil
}
