package migrate

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// A route is a plan reduced to what a mover needs. It leads through a cut to a
// table that has the boundaries of both ends, moves within that, and a second
// cut. Most plans need neither cut.
type route struct {
	from, to    *keyspace.Table
	start, goal *keyspace.Table // from and to, each with the boundaries of both
}

func newRoute(plan *sharding.Plan) (r route, err error) {
	if plan == nil {
		return r, fmt.Errorf("%w plan: nil", ErrInvalid)
	}
	if r.from, err = tableOf(plan.From); err != nil {
		return r, err
	}
	if r.to, err = tableOf(plan.To); err != nil {
		return r, err
	}
	if r.from.Kind() != r.to.Kind() {
		return r, fmt.Errorf("%w plan: it changes the slot scheme from %q to %q", ErrInvalid, r.from.Scheme(), r.to.Scheme())
	}
	if r.start, r.goal = r.from, r.to; r.from.SameKeys(r.to) {
		return r, nil
	}
	if r.start, err = r.from.Refine(r.to); err == nil {
		r.goal, err = r.to.Refine(r.from)
	}
	if err != nil {
		return r, fmt.Errorf("%w plan: %w", ErrInvalid, err)
	}
	return r, nil
}

// A remainder is what is left of a route.
type remainder struct {
	cuts bool
	// pairs has one move for each pair of nodes. Its slots are those that hold
	// the keys now, which a cut may yet divide.
	pairs []topology.Move
}

func (r route) remaining(current *keyspace.Table) (rest remainder, err error) {
	if err := current.SingleCopy(); err != nil {
		return rest, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	fine := current
	switch {
	case current.Kind() != r.to.Kind():
		return rest, fmt.Errorf("%w plan: its slot scheme is %q, and the topology's %q", ErrInvalid, r.to.Scheme(), current.Scheme())
	case current.SameOwners(r.to):
		return rest, nil
	case current.SameKeys(r.start):
	case current.SameKeys(r.from):
		if fine, err = current.Refine(r.to); err != nil {
			return rest, fmt.Errorf("%w plan: %w", ErrInvalid, err)
		}
	default:
		return rest, fmt.Errorf("%w: the layout has other slots, ranges or pins than the plan starts from", ErrStalePlan)
	}
	rest.cuts = fine != current || !fine.SameKeys(r.to)

	index := map[[2]string]int{}
	for partition, slot := range fine.Origins(current) {
		pair := [2]string{fine.Leader(partition), r.goal.Leader(partition)}
		if pair[0] == pair[1] {
			continue
		}
		if planned := r.start.Leader(partition); pair[0] != planned {
			return rest, fmt.Errorf("%w: slot %d is on %q, not %q", ErrStalePlan, slot, pair[0], planned)
		}
		i, ok := index[pair]
		if !ok {
			i, index[pair] = len(rest.pairs), len(rest.pairs)
			rest.pairs = append(rest.pairs, topology.Move{From: pair[0], To: pair[1], Phase: topology.Copying})
		}
		rest.pairs[i].Slots = append(rest.pairs[i].Slots, slot)
	}
	for i := range rest.pairs {
		rest.pairs[i].Slots = sortedUnion(rest.pairs[i].Slots)
	}
	return rest, nil
}

// takersBesides returns the other nodes to which the route gives keys.
func (r route) takersBesides(known []sharding.Node) []sharding.Node {
	takes := map[string]bool{}
	for partition := range r.goal.Len() {
		if id := r.goal.Leader(partition); id != r.start.Leader(partition) {
			takes[id] = true
		}
	}
	for _, node := range known {
		delete(takes, node.ID)
	}
	return slices.DeleteFunc(r.to.Layout().Nodes(), func(node sharding.Node) bool { return !takes[node.ID] })
}

// refined returns the shape that current needs before the moves, or nil if it has that.
func (r route) refined(current *keyspace.Table) (*keyspace.Table, error) {
	if _, err := r.remaining(current); err != nil || current.SameKeys(r.start) || current.SameOwners(r.to) {
		return nil, err
	}
	return current.Refine(r.to)
}

// coarsened returns the shape that current needs after the moves, or nil if it has that.
func (r route) coarsened(current *keyspace.Table) (*keyspace.Table, error) {
	switch {
	case current.SameOwners(r.to):
		return nil, nil
	case current.SameOwners(r.goal):
		return r.to, nil
	}
	return nil, errOvertaken
}

var errOvertaken = fmt.Errorf("%w: another mover has changed the layout meanwhile", ErrStalePlan)

// joined returns current with the nodes that the plan adds or edits. A node may
// have failed over since the plan was made, so it keeps its address unless the
// plan changes that, or adds the node and has yet to give it any keys.
func (r route) joined(current *keyspace.Table) (*keyspace.Table, error) {
	planned, nodes, owned := r.from.Members(), current.Layout().Nodes(), current.Owned()
	for _, node := range r.to.Layout().Nodes() {
		old, existed := planned[node.ID]
		switch i := slices.IndexFunc(nodes, func(n sharding.Node) bool { return n.ID == node.ID }); {
		case i < 0 && existed:
			return nil, fmt.Errorf("%w: node %q has left", ErrStalePlan, node.ID)
		case i < 0:
			nodes = append(nodes, node)
		case node != old:
			if existed && node.Addr == old.Addr || !existed && len(owned[node.ID]) > 0 {
				node.Addr = nodes[i].Addr
			}
			nodes[i] = node
		}
	}
	return current.WithNodes(nodes, r.to)
}

// left returns the cluster's table without the nodes that the plan removes.
func (r route) left(c *cluster) (*keyspace.Table, error) {
	if !c.table.SameOwners(r.to) || c.cut() != nil {
		return nil, errOvertaken
	}
	leaves := func(id string) bool {
		_, was := r.from.Node(id)
		_, stays := r.to.Node(id)
		return was && !stays
	}
	for _, move := range c.Moves {
		if leaves(move.From) || leaves(move.To) {
			return nil, fmt.Errorf("%w: a node that it removes is part of %s", ErrStalePlan, describe(move))
		}
	}
	nodes := slices.DeleteFunc(c.Layout.Nodes(), func(n sharding.Node) bool { return leaves(n.ID) })
	return c.table.Like(nodes, r.to)
}
