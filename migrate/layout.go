package migrate

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// slotsOf returns layout as a table that stores one copy of each slot.
func slotsOf(layout sharding.Rebalancer) (*sharding.Slots, error) {
	slots, ok := layout.(*sharding.Slots)
	if !ok || slots == nil {
		return nil, fmt.Errorf("%w layout: need a *sharding.Slots, have %T", ErrInvalid, layout)
	}
	if n := slots.Replicas(); n != 1 {
		return nil, fmt.Errorf("%w layout: need one owner per slot, have %d", ErrInvalid, n)
	}
	return slots, nil
}

// ownersOf returns each slot's owner.
func ownersOf(layout *sharding.Slots) ([]string, error) {
	owners := make([]string, 0, layout.Len())
	for r := range layout.Ranges() {
		if len(r.Owners) != 1 {
			return nil, fmt.Errorf("%w layout: need one owner per slot, and slot %d has %d", ErrInvalid, r.First, len(r.Owners))
		}
		for range r.Last - r.First + 1 {
			owners = append(owners, r.Owners[0])
		}
	}
	return owners, nil
}

// slotsByOwner returns the slots of each node that has any, in ascending order.
func slotsByOwner(layout *sharding.Slots) map[string][]int {
	owned := map[string][]int{}
	for r := range layout.Ranges() {
		slots := owned[r.Owners[0]]
		for slot := r.First; slot <= r.Last; slot++ {
			slots = append(slots, slot)
		}
		owned[r.Owners[0]] = slots
	}
	return owned
}

// A route is a plan reduced to what a mover needs.
type route struct {
	from, to           *sharding.Slots
	oldOwner, newOwner []string // by slot
}

func newRoute(plan *sharding.Plan) (r route, err error) {
	if plan == nil {
		return r, fmt.Errorf("%w plan: nil", ErrInvalid)
	}
	if r.from, err = slotsOf(plan.From); err != nil {
		return r, err
	}
	if r.to, err = slotsOf(plan.To); err != nil {
		return r, err
	}
	if r.from.Scheme() != r.to.Scheme() {
		return r, fmt.Errorf("%w plan: it changes the slot scheme from %q to %q", ErrInvalid, r.from.Scheme(), r.to.Scheme())
	}
	if r.oldOwner, err = ownersOf(r.from); err != nil {
		return r, err
	}
	r.newOwner, err = ownersOf(r.to)
	return r, err
}

// remaining returns what takes current to the plan's end: one move for each
// pair of nodes.
func (r route) remaining(current *sharding.Slots) ([]topology.Move, error) {
	if current.Scheme() != r.to.Scheme() {
		return nil, fmt.Errorf("%w plan: its slot scheme is %q, and the topology's %q", ErrInvalid, r.to.Scheme(), current.Scheme())
	}
	owners, err := ownersOf(current)
	if err != nil {
		return nil, err
	}
	var moves []topology.Move
	index := map[[2]string]int{}
	for slot, owner := range owners {
		if owner == r.newOwner[slot] {
			continue
		}
		if owner != r.oldOwner[slot] {
			return nil, fmt.Errorf("%w: slot %d is on %q, not %q", ErrStalePlan, slot, owner, r.oldOwner[slot])
		}
		pair := [2]string{owner, r.newOwner[slot]}
		i, ok := index[pair]
		if !ok {
			i, index[pair] = len(moves), len(moves)
			moves = append(moves, topology.Move{From: pair[0], To: pair[1], Phase: topology.Copying})
		}
		moves[i].Slots = append(moves[i].Slots, slot)
	}
	return moves, nil
}

func nodesByID(layout *sharding.Slots) map[string]sharding.Node {
	nodes := map[string]sharding.Node{}
	for _, node := range layout.Nodes() {
		nodes[node.ID] = node
	}
	return nodes
}

// joined returns current with the nodes that the plan adds or edits. Other
// nodes stay as they are, since their addresses may have changed meanwhile.
func (r route) joined(current *sharding.Slots) (*sharding.Slots, error) {
	planned, nodes := nodesByID(r.from), current.Nodes()
	for _, node := range r.to.Nodes() {
		old, existed := planned[node.ID]
		switch i := slices.IndexFunc(nodes, func(n sharding.Node) bool { return n.ID == node.ID }); {
		case i < 0 && existed:
			return nil, fmt.Errorf("%w: node %q has left", ErrStalePlan, node.ID)
		case i < 0:
			nodes = append(nodes, node)
		case node != old:
			nodes[i] = node
		}
	}
	return current.WithNodes(nodes)
}

// left returns current without the nodes that the plan removes.
func (r route) left(current *sharding.Slots, underWay []topology.Move) (*sharding.Slots, error) {
	leaving := nodesByID(r.from)
	for _, node := range r.to.Nodes() {
		delete(leaving, node.ID)
	}
	leaves := func(id string) bool { _, ok := leaving[id]; return ok }
	for _, move := range underWay {
		if leaves(move.From) || leaves(move.To) {
			return nil, fmt.Errorf("%w: a node that it removes is part of %s", ErrStalePlan, describe(move))
		}
	}
	next, err := current.WithNodes(slices.DeleteFunc(current.Nodes(), func(n sharding.Node) bool { return leaves(n.ID) }))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStalePlan, err)
	}
	return next, nil
}

func describe(move topology.Move) string {
	return fmt.Sprintf("move %d (%d slots from %q to %q)", move.Epoch, len(move.Slots), move.From, move.To)
}
