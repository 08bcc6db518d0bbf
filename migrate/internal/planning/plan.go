// Package planning works out the cuts, moves and changes of membership that are left
// between a layout and a plan's end. It does no I/O.
package planning

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// A Plan is a [sharding.Plan] in three stages: a cut that adds the boundaries of To,
// the moves, and a cut that removes the boundaries which To lacks. Most plans
// need neither cut.
type Plan struct {
	From, To    *keyspace.Table
	start, goal *keyspace.Table // From and To, each with the boundaries of both
}

// New fails with ErrInvalid unless a mover can carry out the plan.
func New(plan *sharding.Plan) (p Plan, err error) {
	if plan == nil {
		return p, fmt.Errorf("%w plan: nil", protocol.ErrInvalid)
	}
	if p.From, err = cluster.TableOf(plan.From); err != nil {
		return p, err
	}
	if p.To, err = cluster.TableOf(plan.To); err != nil {
		return p, err
	}
	if p.From.Kind() != p.To.Kind() {
		return p, fmt.Errorf("%w plan: it changes the slot scheme from %q to %q", protocol.ErrInvalid, p.From.Scheme(), p.To.Scheme())
	}
	if p.start, p.goal = p.From, p.To; p.From.SameKeys(p.To) {
		return p, nil
	}
	if p.start, err = p.From.Refine(p.To); err == nil {
		p.goal, err = p.To.Refine(p.From)
	}
	if err != nil {
		return p, fmt.Errorf("%w plan: %w", protocol.ErrInvalid, err)
	}
	return p, nil
}

// A Remainder is what is left of a plan.
type Remainder struct {
	Cuts bool
	// Pairs has one move for each pair of nodes. Its slots are those that hold
	// the keys now, which a cut may yet divide.
	Pairs []topology.Move
}

// Remaining fails with ErrStalePlan unless current is somewhere on the plan's way.
func (p Plan) Remaining(current *keyspace.Table) (rest Remainder, err error) {
	if err := current.SingleCopy(); err != nil {
		return rest, fmt.Errorf("%w layout: %w", protocol.ErrInvalid, err)
	}
	fine := current
	switch {
	case current.Kind() != p.To.Kind():
		return rest, fmt.Errorf("%w plan: its slot scheme is %q, and the topology's %q", protocol.ErrInvalid, p.To.Scheme(), current.Scheme())
	case current.SameOwners(p.To):
		return rest, nil
	case current.SameKeys(p.start):
	case current.SameKeys(p.From):
		if fine, err = current.Refine(p.To); err != nil {
			return rest, fmt.Errorf("%w plan: %w", protocol.ErrInvalid, err)
		}
	default:
		return rest, fmt.Errorf("%w: the layout has other slots, ranges or pins than the plan starts from", protocol.ErrStalePlan)
	}
	rest.Cuts = fine != current || !fine.SameKeys(p.To)

	index := map[[2]string]int{}
	for partition, slot := range fine.Origins(current) {
		pair := [2]string{fine.Leader(partition), p.goal.Leader(partition)}
		if pair[0] == pair[1] {
			continue
		}
		if planned := p.start.Leader(partition); pair[0] != planned {
			return rest, fmt.Errorf("%w: slot %d is on %q, not %q", protocol.ErrStalePlan, slot, pair[0], planned)
		}
		i, ok := index[pair]
		if !ok {
			i, index[pair] = len(rest.Pairs), len(rest.Pairs)
			rest.Pairs = append(rest.Pairs, topology.Move{From: pair[0], To: pair[1], Phase: topology.Copying})
		}
		rest.Pairs[i].Slots = append(rest.Pairs[i].Slots, slot)
	}
	for i := range rest.Pairs {
		rest.Pairs[i].Slots = cluster.Union(rest.Pairs[i].Slots)
	}
	return rest, nil
}

// OtherTargets returns the other nodes to which the plan gives keys.
func (p Plan) OtherTargets(known []sharding.Node) []sharding.Node {
	takes := map[string]bool{}
	for partition := range p.goal.Len() {
		if id := p.goal.Leader(partition); id != p.start.Leader(partition) {
			takes[id] = true
		}
	}
	for _, node := range known {
		delete(takes, node.ID)
	}
	return slices.DeleteFunc(p.To.Layout().Nodes(), func(node sharding.Node) bool { return !takes[node.ID] })
}

// Refined returns the shape that current needs before the moves, or nil if it has that.
func (p Plan) Refined(current *keyspace.Table) (*keyspace.Table, error) {
	if _, err := p.Remaining(current); err != nil || current.SameKeys(p.start) || current.SameOwners(p.To) {
		return nil, err
	}
	return current.Refine(p.To)
}

// Coarsened returns the shape that current needs after the moves, or nil if it has that.
func (p Plan) Coarsened(current *keyspace.Table) (*keyspace.Table, error) {
	switch {
	case current.SameOwners(p.To):
		return nil, nil
	case current.SameOwners(p.goal):
		return p.To, nil
	}
	return nil, cluster.ErrOvertaken
}

// Joined returns current with the nodes that the plan adds or edits. A node may
// have failed over since the plan was made, so it keeps its address unless the
// plan changes that, or adds the node and has yet to give it any keys.
func (p Plan) Joined(current *keyspace.Table) (*keyspace.Table, error) {
	planned, nodes, owned := p.From.Members(), current.Layout().Nodes(), current.Owned()
	for _, node := range p.To.Layout().Nodes() {
		old, existed := planned[node.ID]
		switch i := slices.IndexFunc(nodes, func(n sharding.Node) bool { return n.ID == node.ID }); {
		case i < 0 && existed:
			return nil, fmt.Errorf("%w: node %q has left", protocol.ErrStalePlan, node.ID)
		case i < 0:
			nodes = append(nodes, node)
		case node != old:
			if existed && node.Addr == old.Addr || !existed && len(owned[node.ID]) > 0 {
				node.Addr = nodes[i].Addr
			}
			nodes[i] = node
		}
	}
	// Both ends of the plan are saved too, so an address that it names must be safe even if it goes unused.
	if err := secret.CheckNodes(slices.Concat(p.From.Layout().Nodes(), p.To.Layout().Nodes()), current.Layout().Nodes()); err != nil {
		return nil, fmt.Errorf("%w plan: %w", protocol.ErrInvalid, err)
	}
	return current.WithNodes(nodes, p.To)
}

// WithoutLeavers returns the cluster's table without the nodes that the plan removes.
func (p Plan) WithoutLeavers(c *cluster.State) (*keyspace.Table, error) {
	if !c.Table.SameOwners(p.To) || c.Cut() != nil {
		return nil, cluster.ErrOvertaken
	}
	leaves := func(id string) bool {
		_, was := p.From.Node(id)
		_, stays := p.To.Node(id)
		return was && !stays
	}
	for _, move := range c.Moves {
		if leaves(move.From) || leaves(move.To) {
			return nil, fmt.Errorf("%w: a node that it removes is part of %s", protocol.ErrStalePlan, cluster.Describe(move))
		}
	}
	nodes := slices.DeleteFunc(c.Layout.Nodes(), func(n sharding.Node) bool { return leaves(n.ID) })
	return c.Table.Like(nodes, p.To)
}
