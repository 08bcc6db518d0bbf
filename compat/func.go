package compat

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
)

// A Func is a [sharding.Partitioner] made from a function such as [KafkaJava].
type Func struct {
	nodes members
	index func(key string, n int) int
}

// NewFunc returns the layout in which nodes[index(key, len(nodes))] owns a key.
// An index out of range is brought into it by floor modulus, so -1 is the last
// node. Weights are refused.
//
// index must be safe for concurrent use, must always give the same answers, and
// must not keep key.
func NewFunc(nodes []sharding.Node, index func(key string, n int) int) (*Func, error) {
	if index == nil {
		return nil, fmt.Errorf("%w: the index function is nil", ErrInvalid)
	}
	members, err := newMembers(nodes, unweighted)
	if err != nil {
		return nil, err
	}
	return &Func{nodes: members, index: index}, nil
}

// Locate returns the ID of the key's owner.
func (f *Func) Locate(key string) string {
	i := f.index(key, len(f.nodes))
	if uint(i) >= uint(len(f.nodes)) { // spares most lookups a second division
		i = floorMod(i, len(f.nodes))
	}
	return f.nodes[i].ID
}

// Nodes returns the nodes in the order given.
func (f *Func) Nodes() []sharding.Node { return slices.Clone(f.nodes) }
