package keyspace

import (
	"maps"
	"slices"

	"github.com/sharding/sharding"
)

// A draft is a table taken apart, to be changed and built again.
type draft struct {
	hashed  *sharding.Slots // gives the hash and the count, unless
	starts  []string        // these give the ranges
	pins    []string
	leaders []string

	nodes     []sharding.Node
	dedicated map[string]bool // holds only for as long as the node has nothing but pins
	wrapped   bool            // a Pinned, even if there is no need
	numbering Numbering
}

func (t *Table) draft() draft {
	return draft{
		hashed: t.hashed, starts: t.starts(), pins: t.pins, leaders: slices.Clone(t.leaders),
		nodes: t.layout.Nodes(), dedicated: t.dedicated(), wrapped: t.pinned != nil, numbering: t.numbering,
	}
}

func (t *Table) dedicated() map[string]bool {
	dedicated := map[string]bool{}
	if t.pinned != nil {
		for _, node := range t.pinned.Nodes()[len(t.pinned.Base().Nodes()):] {
			dedicated[node.ID] = true
		}
	}
	return dedicated
}

func (d draft) build() (*Table, error) {
	bases := len(d.leaders) - len(d.pins)
	for _, id := range d.leaders[:bases] {
		delete(d.dedicated, id)
	}
	var shared, dedicated []sharding.Node
	for _, node := range d.nodes {
		if d.dedicated[node.ID] && (d.wrapped || len(d.pins) > 0) {
			dedicated = append(dedicated, node)
		} else {
			shared = append(shared, node)
		}
	}
	layout, err := d.base(shared, d.leaders[:bases])
	if err == nil && (d.wrapped || len(d.pins) > 0) {
		pins := make(map[string]string, len(d.pins))
		for i, key := range d.pins {
			pins[key] = d.leaders[bases+i]
		}
		layout, err = sharding.NewPinnedFrom(layout, dedicated, pins)
	}
	if err != nil {
		return nil, err
	}
	t, err := Unnumbered(layout)
	if err != nil {
		return nil, err
	}
	return t.numbered(d.numbering)
}

func (d draft) base(nodes []sharding.Node, leaders []string) (sharding.Rebalancer, error) {
	if d.hashed == nil {
		ranges := make([]sharding.Range, len(leaders))
		for i, id := range leaders {
			ranges[i] = sharding.Range{Index: i, Start: d.starts[i], Owner: id}
			if i > 0 {
				ranges[i-1].End = d.starts[i]
			}
		}
		return sharding.NewKeyRangeFrom(nodes, ranges)
	}

	var ranges []sharding.SlotRange
	for slot, id := range leaders {
		if slot > 0 && id == leaders[slot-1] {
			ranges[len(ranges)-1].Last = slot
		} else {
			ranges = append(ranges, sharding.SlotRange{First: slot, Last: slot, Owners: leaders[slot : slot+1]})
		}
	}
	// A node must be a member to be given slots, and have none to be left out.
	slots, err := d.hashed.WithNodes(union(d.hashed.Nodes(), nodes))
	if err == nil {
		slots, err = slots.Assign(ranges...)
	}
	if err != nil {
		return nil, err
	}
	return slots.WithNodes(nodes)
}

func union(nodes, more []sharding.Node) []sharding.Node {
	known := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		known[node.ID] = true
	}
	return append(nodes, slices.DeleteFunc(slices.Clone(more), func(node sharding.Node) bool { return known[node.ID] })...)
}

// Assign gives the ascending slots, of which there are some, to a member.
func (t *Table) Assign(slots []int, id string) (*Table, error) {
	var partitions []int
	for partition := range t.leaders {
		if slot := t.slotAt(partition); slot >= slots[0] && slot <= slots[len(slots)-1] {
			if _, given := slices.BinarySearch(slots, slot); given {
				partitions = append(partitions, partition)
			}
		}
	}
	if t.layout == sharding.Rebalancer(t.hashed) && t.copies == nil {
		return t.patched(partitions, id)
	}
	d := t.draft()
	for _, partition := range partitions {
		d.leaders[partition] = id
	}
	return d.build()
}

// patched is Assign for bare slots, which need not be taken apart.
func (t *Table) patched(partitions []int, id string) (_ *Table, err error) {
	next := *t
	next.leaders, next.owners = slices.Clone(t.leaders), slices.Clone(t.owners)
	ranges, owner := make([]sharding.SlotRange, len(partitions)), []string{id}
	for i, partition := range partitions {
		next.leaders[partition], next.owners[t.slotAt(partition)] = id, id
		ranges[i] = sharding.SlotRange{First: partition, Last: partition, Owners: owner}
	}
	if next.hashed, err = t.hashed.Assign(ranges...); err != nil {
		return nil, err
	}
	next.layout = next.hashed
	return &next, nil
}

// WithNodes changes the membership and moves nothing. Nodes that are dedicated
// here or in goal are dedicated, as soon as they can be.
func (t *Table) WithNodes(nodes []sharding.Node, goal *Table) (*Table, error) {
	d := t.draft()
	d.nodes = nodes
	maps.Copy(d.dedicated, goal.dedicated())
	return d.build()
}

// Like is WithNodes for a table that has reached goal. It takes goal's form too:
// its type, its order of nodes, and which of those are dedicated.
func (t *Table) Like(nodes []sharding.Node, goal *Table) (*Table, error) {
	d := t.draft()
	place := map[string]int{}
	for i, node := range goal.layout.Nodes() {
		place[node.ID] = i - MaxLen // before the nodes that goal lacks
		delete(d.dedicated, node.ID)
	}
	d.nodes = slices.SortedStableFunc(slices.Values(nodes), func(a, b sharding.Node) int { return place[a.ID] - place[b.ID] })
	maps.Copy(d.dedicated, goal.dedicated())
	d.wrapped = goal.pinned != nil
	return d.build()
}

// SameForm reports whether the layouts have one type, and dedicate the same nodes.
func (t *Table) SameForm(other *Table) bool {
	return (t.pinned == nil) == (other.pinned == nil) && maps.Equal(t.dedicated(), other.dedicated())
}
