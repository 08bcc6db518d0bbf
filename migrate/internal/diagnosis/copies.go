package diagnosis

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/protocol"
)

// An Inventory is what one node has, whatever the topology says.
type Inventory struct {
	ID     string
	Fences cluster.Fences
	Keys   map[int]int // about how many each slot has
	Uncut  bool        // it is from before the last cut, and so has no fences for the newer slots
}

// A Conflict is migrate.Conflict, which describes the fields.
type Conflict struct {
	Slots   []int
	Missing bool
	Owner   string
	Others  []string
}

// A slotCopy is one node's part in one slot.
type slotCopy struct {
	node  string
	fence protocol.Fence
	keys  int
}

// Elect gives each slot to the node with its best copy, and lists the slots that have no
// whole copy, or several. Where no node has anything, the table's owner keeps the slot if it is
// among the nodes, and otherwise the first does.
func Elect(table *keyspace.Table, nodes []Inventory) (owned map[string][]int, conflicts []Conflict) {
	type group struct {
		missing bool
		nodes   string
	}
	owned, groups := map[string][]int{}, map[group]int{}
	for _, slot := range cluster.Union(table.Slots()) {
		copies := copiesOf(slot, table.Owner(slot), nodes)
		if len(copies) == 0 {
			copies = []slotCopy{{node: nodes[0].ID}}
		}
		best, ids := copies[0], []string{copies[0].node}
		owned[best.node] = append(owned[best.node], slot)
		for _, other := range copies[1:] {
			if other.keys > 0 || other.fence.Whole() {
				ids = append(ids, other.node)
			}
		}
		if best.fence.Whole() && len(ids) == 1 {
			continue
		}
		g := group{!best.fence.Whole(), strings.Join(ids, "\x00")}
		if _, seen := groups[g]; !seen {
			groups[g], conflicts = len(conflicts), append(conflicts, Conflict{Missing: g.missing, Owner: best.node, Others: ids[1:]})
		}
		conflicts[groups[g]].Slots = append(conflicts[groups[g]].Slots, slot)
	}
	return owned, conflicts
}

// copiesOf returns the best first: the latest that is whole, or else the one with the most keys.
func copiesOf(slot int, owner string, nodes []Inventory) (copies []slotCopy) {
	for _, n := range nodes {
		if c := (slotCopy{n.ID, n.Fences.At(slot), n.Keys[slot]}); c.fence.Whole() || c.keys > 0 || n.ID == owner {
			copies = append(copies, c)
		}
	}
	slices.SortStableFunc(copies, func(a, b slotCopy) int {
		better := cmp.Or(prefer(a.fence.Whole(), b.fence.Whole()), b.keys-a.keys)
		if a.fence.Whole() && b.fence.Whole() {
			better = prefer(b.fence.Before(a.fence), a.fence.Before(b.fence))
		}
		return cmp.Or(better, prefer(a.node == owner, b.node == owner))
	})
	return copies
}

func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
