package sharding

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// members is a checked list of nodes. Layouts refer to a node by its index here.
type members struct {
	nodes   []Node
	ids     []string
	weights []uint64 // in billionths
	indexOf map[string]int
	zones   zoning
}

// newMembers keeps the nodes in the order given.
func newMembers(nodes []Node) (members, error) {
	if len(nodes) == 0 {
		return members{}, ErrNoNodes
	}
	if len(nodes) > maxNodes {
		return members{}, fmt.Errorf("%w: %d nodes, at most %d", ErrLimit, len(nodes), maxNodes)
	}
	m := members{
		nodes:   slices.Clone(nodes),
		ids:     make([]string, len(nodes)),
		weights: make([]uint64, len(nodes)),
		indexOf: make(map[string]int, len(nodes)),
		zones:   newZoning(nodes),
	}
	for i, node := range nodes {
		if err := checkNode(node); err != nil {
			return members{}, err
		}
		if m.has(node.ID) {
			return members{}, fmt.Errorf("%w: %q", ErrDuplicateNode, node.ID)
		}
		m.ids[i], m.weights[i], m.indexOf[node.ID] = node.ID, scaledWeight(node), i
	}
	return m, nil
}

// newSortedMembers orders the nodes by ID, for strategies that ignore the order given.
func newSortedMembers(nodes []Node) (members, error) {
	if len(nodes) <= maxNodes {
		nodes = slices.Clone(nodes)
		slices.SortFunc(nodes, compareIDs)
	}
	return newMembers(nodes)
}

func compareIDs(a, b Node) int { return cmp.Compare(a.ID, b.ID) }

// newEqualMembers is newMembers for strategies that cannot honour weights.
func newEqualMembers(nodes []Node, of strategy) (members, error) {
	m, err := newMembers(nodes)
	if err != nil {
		return members{}, err
	}
	for i, weight := range m.weights {
		if weight != weightScale {
			return members{}, fmt.Errorf("%w: node %q has weight %v, but %s takes no weights",
				ErrInvalidWeight, m.ids[i], nodes[i].Weight, of)
		}
	}
	return m, nil
}

func checkNode(node Node) error {
	switch {
	case node.ID == "":
		return fmt.Errorf("%w: %+v has an empty ID", ErrInvalidNode, node)
	case !utf8.ValidString(node.ID) || !utf8.ValidString(node.Addr) || !utf8.ValidString(node.Zone):
		// JSON would save other bytes, and so another placement.
		return fmt.Errorf("%w: ID %q, Addr %q or Zone %q is not UTF-8", ErrInvalidNode, node.ID, node.Addr, node.Zone)
	case node.Weight == 0, node.Weight >= minWeight && node.Weight <= maxWeight:
		return nil
	}
	return fmt.Errorf("%w: node %q has weight %v, outside %v to %v", ErrInvalidWeight, node.ID, node.Weight, minWeight, maxWeight)
}

func scaledWeight(node Node) uint64 {
	return uint64(math.Round(cmp.Or(node.Weight, 1) * weightScale))
}

// nodesOf backs each layout's Nodes. A promoted method would panic on a nil
// pointer, and having no nodes is how every package tells a nil or zero layout.
func nodesOf[T any, P interface {
	*T
	membership() *members
}](layout P) []Node {
	if layout == nil {
		return nil
	}
	return slices.Clone(layout.membership().nodes)
}

func (m *members) membership() *members { return m }

// isBlank reports whether a layout is nil or a zero value, as no constructor's is.
func isBlank(layout Partitioner) bool { return layout == nil || len(layout.Nodes()) == 0 }

func errBlankLayout(kind error) error {
	return fmt.Errorf("%w: the layout is nil or a zero value", kind)
}

func (m *members) has(id string) bool {
	_, ok := m.indexOf[id]
	return ok
}

func (m *members) find(id string) (int, error) {
	i, ok := m.indexOf[id]
	if !ok {
		return 0, fmt.Errorf("%w: %q", ErrUnknownNode, id)
	}
	return i, nil
}

// weightOf returns 0 for a node that is not a member.
func (m *members) weightOf(id string) uint64 {
	if i, ok := m.indexOf[id]; ok {
		return m.weights[i]
	}
	return 0
}
