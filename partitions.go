package sharding

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/table"
)

// partitions is what Slots and KeyRange share: the stored owners of each slot or range.
type partitions struct {
	table table.Table
	members
	replicas int // the fewest copies of a partition; a hot one may have more
}

// newPartitions checks the nodes and leaves the table for the caller to fill.
func newPartitions(nodes []Node, replicas int, order func([]Node) (members, error)) (partitions, error) {
	m, err := order(nodes)
	if err != nil {
		return partitions{}, err
	}
	if err := checkCount(replicas, "replicas", maxCopies); err != nil {
		return partitions{}, err
	}
	if replicas > len(nodes) {
		return partitions{}, fmt.Errorf("%w: %d copies on %d nodes", ErrTooFewNodes, replicas, len(nodes))
	}
	return partitions{members: m, replicas: replicas}, nil
}

// blank returns p with no partitions.
func (p *partitions) blank() partitions {
	return partitions{members: p.members, replicas: p.replicas}
}

// reordered returns p with its partition order[i] as partition i.
func (p *partitions) reordered(order []int) partitions {
	next := p.blank()
	for _, partition := range order {
		next.table.Append(p.table.Owners(partition)...)
	}
	return next
}

func (p *partitions) tableNodes() []table.Node {
	nodes := make([]table.Node, len(p.ids))
	for i := range nodes {
		nodes[i] = table.Node{Weight: p.weights[i], Zone: int(p.zones.of[i])}
	}
	return nodes
}

func (p *partitions) exists(partition int) bool { return partition >= 0 && partition < p.table.Len() }

func (p *partitions) checkExists(partition int) error {
	if !p.exists(partition) {
		return fmt.Errorf("%w: no partition %d among %d", ErrInvalidRange, partition, p.table.Len())
	}
	return nil
}

func (p *partitions) ownerIDs(partition int) []string {
	if !p.exists(partition) {
		return nil
	}
	return p.appendOwners(make([]string, 0, p.replicas), partition, maxCopies)
}

func (p *partitions) appendOwners(dst []string, partition, n int) []string {
	owners := p.table.Owners(partition)
	for i := range min(n, len(owners)) {
		dst = append(dst, p.ids[owners[i]])
	}
	return dst
}

// resolve checks a list of owners that was written by hand.
func (p *partitions) resolve(ids []string) ([]uint16, error) {
	if len(ids) < p.replicas {
		return nil, fmt.Errorf("%w: owners %q for %d copies", ErrTooFewNodes, ids, p.replicas)
	}
	if len(ids) > maxCopies {
		return nil, fmt.Errorf("%w: %d owners, at most %d", ErrLimit, len(ids), maxCopies)
	}
	owners := make([]uint16, len(ids))
	for i, id := range ids {
		node, err := p.find(id)
		if err != nil {
			return nil, err
		}
		if slices.Contains(ids[:i], id) {
			return nil, fmt.Errorf("%w: %q among the owners %q", ErrDuplicateNode, id, ids)
		}
		owners[i] = uint16(node)
	}
	return owners, nil
}

// promoted returns the owners of a partition with id swapped to the front.
func (p *partitions) promoted(partition int, id string) ([]string, error) {
	if err := p.checkExists(partition); err != nil {
		return nil, err
	}
	owners := p.ownerIDs(partition)
	i := slices.Index(owners, id)
	if i < 0 {
		return nil, fmt.Errorf("%w: %q holds no copy of partition %d", ErrUnknownNode, id, partition)
	}
	owners[0], owners[i] = owners[i], owners[0]
	return owners, nil
}

// renumbering maps p's node indexes to those of to, or to -1 for nodes that left.
func (p *partitions) renumbering(to *members) []int {
	renumbered := make([]int, len(p.ids))
	for i, id := range p.ids {
		renumbered[i] = -1
		if node, ok := to.indexOf[id]; ok {
			renumbered[i] = node
		}
	}
	return renumbered
}

// rebalanced deals p's partitions out evenly, with the fewest transfers. Extra
// followers are kept as far as there are nodes for them.
func (p *partitions) rebalanced(nodes []Node, replicas int, order func([]Node) (members, error)) (partitions, error) {
	to, err := newPartitions(nodes, replicas, order)
	if err != nil {
		return partitions{}, err
	}
	renumbered := p.renumbering(&to.members)
	current := make([]table.Partition, p.table.Len())
	survivors := make([]uint16, 0, len(current)*p.replicas)
	for i := range current {
		owners, start := p.table.Owners(i), len(survivors)
		for _, owner := range owners {
			if node := renumbered[owner]; node >= 0 {
				survivors = append(survivors, uint16(node))
			}
		}
		current[i] = table.Partition{
			Owners:     slices.Clip(survivors[start:]),
			LeaderLeft: renumbered[owners[0]] < 0,
			Copies:     min(replicas+len(owners)-p.replicas, len(nodes), maxCopies),
		}
	}
	to.table = *table.Rebalance(to.tableNodes(), current)
	return to, nil
}

// rehomed keeps every partition's owners under a new membership.
func (p *partitions) rehomed(nodes []Node, order func([]Node) (members, error)) (partitions, error) {
	to, err := newPartitions(nodes, p.replicas, order)
	if err != nil {
		return partitions{}, err
	}
	renumbered := p.renumbering(&to.members)
	var owners []uint16
	for i := range p.table.Len() {
		owners = owners[:0]
		for _, owner := range p.table.Owners(i) {
			if renumbered[owner] < 0 {
				return partitions{}, fmt.Errorf("%w: %q is left out but holds partition %d", ErrUnknownNode, p.ids[owner], i)
			}
			owners = append(owners, uint16(renumbered[owner]))
		}
		to.table.Append(owners...)
	}
	return to, nil
}
