package lanes

import (
	"fmt"
	"math/bits"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
)

const (
	maxLanes = 1 << 16
	// laneMultiplier scatters the hashes that a layout keeps together, whether
	// by range or by remainder, over all lanes. It is frozen.
	laneMultiplier = 0xd1342543de82ef95
)

// A placement gives each key a lane.
type placement struct {
	total     int
	perNode   int
	layout    sharding.Partitioner // may be nil
	firstLane map[string]int       // by node ID
}

func newPlacement(perNode int, layout sharding.Partitioner) (placement, error) {
	nodes := make([]sharding.Node, 1)
	if layout != nil {
		if err := panics.Catch(func() error { nodes = layout.Nodes(); return nil }); err != nil {
			return placement{}, fmt.Errorf("%w: Layout: %w", ErrInvalid, err)
		}
	}
	if len(nodes) == 0 {
		return placement{}, fmt.Errorf("%w: Layout has no nodes, or is a nil pointer", ErrInvalid)
	}
	if most := maxLanes / len(nodes); perNode > most {
		return placement{}, fmt.Errorf("%w: Lanes is %d, above the limit of %d (%d for all nodes together)",
			ErrInvalid, perNode, most, maxLanes)
	}
	firstLane := make(map[string]int, len(nodes))
	for i, node := range nodes {
		firstLane[node.ID] = i * perNode
	}
	return placement{total: len(nodes) * perNode, perNode: perNode, layout: layout, firstLane: firstLane}, nil
}

// withinNode picks one of a node's lanes, given the XXH64 of a key.
func (p *placement) withinNode(hash uint64) int {
	lane, _ := bits.Mul64(hash*laneMultiplier, uint64(p.perNode))
	return int(lane)
}

// firstOfOwner returns the first lane of the node that owns key.
func (p *placement) firstOfOwner(key string) (int, error) {
	owner := p.layout.Locate(key)
	first, ok := p.firstLane[owner]
	if !ok {
		return 0, fmt.Errorf("%w: %w: %q, which Layout gives as the owner of %q", ErrInvalid, sharding.ErrUnknownNode, owner, key)
	}
	return first, nil
}
