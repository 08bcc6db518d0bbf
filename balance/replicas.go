package balance

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sharding/sharding"
)

// A buffer passed to an interface method escapes, so replica lists are pooled.
var replicaLists = sync.Pool{New: func() any { return new([]string) }}

// firstReplica returns the first node of key's replica list that accept takes.
// It asks the layout for little more of the list than it needs. If the layout
// has no lists, the owner is the only replica.
func firstReplica(layout sharding.Partitioner, key string, accept func(id string) bool) (string, bool) {
	if owner := layout.Locate(key); accept(owner) {
		return owner, true
	}
	replicator, ok := layout.(sharding.Replicator)
	if !ok {
		return "", false
	}
	list := replicaLists.Get().(*[]string)
	defer replicaLists.Put(list)
	for tried, n := 1, 4; ; tried, n = n, 4*n {
		*list = replicator.AppendReplicas((*list)[:0], key, n)
		for _, id := range (*list)[tried:] {
			if accept(id) {
				return id, true
			}
		}
		if len(*list) < n {
			return "", false
		}
	}
}

// unpinned leaves out a layout's pins, and the nodes that are dedicated to them.
func unpinned(layout sharding.Partitioner) sharding.Partitioner {
	if pinned, ok := layout.(*sharding.Pinned); ok {
		return pinned.Base()
	}
	return layout
}

func listsReplicas(layout sharding.Partitioner) bool {
	_, ok := unpinned(layout).(sharding.Replicator)
	return ok
}

func listsEveryNode(layout sharding.Partitioner) bool {
	switch layout.(type) {
	case *sharding.Ring, *sharding.Rendezvous:
		return true
	}
	return false
}

// newStandIns returns the order in which nodes take a key once its replica list
// has run out. Rendezvous gives every process the same order, and spreads one
// node's keys over all the others.
func newStandIns(nodes []sharding.Node) (sharding.Partitioner, error) {
	weights, err := weightsOf(nodes)
	if err != nil {
		return nil, err
	}
	// Another package's layout may have weights on any scale.
	const lightest = 1e-6
	heaviest, scaled := slices.Max(weights), make([]sharding.Node, len(nodes))
	for i, node := range nodes {
		scaled[i] = sharding.Node{ID: node.ID, Weight: max(weights[i]/heaviest, lightest)}
	}
	ranking, err := sharding.NewRendezvous(scaled)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return ranking, nil
}
