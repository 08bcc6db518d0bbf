package migrate

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// A cluster is one version of the topology, as the protocol sees it.
type cluster struct {
	topology.Document
	table  *keyspace.Table
	before *keyspace.Table // during a cut, the table that it replaces
}

func clusterOf(doc topology.Document) (c *cluster, err error) {
	if doc.Fencing == nil {
		return nil, fmt.Errorf("the topology has no record of fences: %w", ErrNeedsUpgrade)
	}
	c = &cluster{Document: doc}
	c.table, err = c.fencing().Table(doc.Layout)
	if cut := c.cut(); cut != nil {
		c.before = cut.Before
	}
	if err != nil {
		return nil, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	return c, nil
}

// tableOf returns a plan's or a new cluster's layout as a table.
func tableOf(layout sharding.Rebalancer) (*keyspace.Table, error) {
	t, err := keyspace.Unnumbered(layout)
	if err == nil {
		err = t.SingleCopy()
	}
	if err != nil {
		return nil, fmt.Errorf("%w layout: %w", ErrInvalid, err)
	}
	return t, nil
}

// keyspaceOf gives stores the layout itself where that will do, which saves them a step for each key.
func keyspaceOf(t *keyspace.Table) Keyspace {
	if slots := t.Plain(); slots != nil {
		return slots
	}
	return t
}

func (c *cluster) setTable(t *keyspace.Table) {
	c.table, c.Layout, c.fencing().Numbered = t, t.Layout(), t
}

func (c *cluster) fencing() *keyspace.Fencing { return keyspace.Open((*keyspace.Sealed)(c.Fencing)) }

func (c *cluster) cut() *keyspace.Cut { return c.fencing().Cut }

// busy reports whether a move or a cut is under way.
func (c *cluster) busy() bool { return len(c.Moves) > 0 || c.cut() != nil }

// unfenced reports whether Init is known not to have finished.
func (c *cluster) unfenced() bool { return c.fencing().Epochs == nil }

// fencedAt returns the latest epoch at which a node is known to have been fenced.
func (c *cluster) fencedAt(id string) uint64 { return c.fencing().Epochs[id] }

func (c *cluster) noteFenced(id string, epoch uint64) {
	if c.fencing().Epochs != nil {
		c.fencing().Epochs[id] = max(c.fencing().Epochs[id], epoch)
	}
}

func (c *cluster) scope(slots []int) Scope {
	return Scope{Keyspace: keyspaceOf(c.table), Slots: slices.Sorted(slices.Values(slots))}
}

// A moveID tells a move from all others. A cut has only an epoch.
type moveID struct {
	epoch  uint64
	source string
}

func idOf(move topology.Move) moveID { return moveID{move.Epoch, move.From} }

func (s MoveStatus) id() moveID { return moveID{s.Epoch, s.From} }

// move returns the document's record of a move, or nil.
func (c *cluster) move(move topology.Move) *topology.Move {
	for i := range c.Moves {
		if idOf(c.Moves[i]) == idOf(move) {
			return &c.Moves[i]
		}
	}
	return nil
}

// moving returns each moving slot's move.
func (c *cluster) moving() map[int]*topology.Move {
	moving := map[int]*topology.Move{}
	for i, move := range c.Moves {
		for _, slot := range move.Slots {
			moving[slot] = &c.Moves[i]
		}
	}
	return moving
}

func (c *cluster) member(id string) (sharding.Node, error) {
	node, ok := c.table.Node(id)
	if !ok {
		return node, fmt.Errorf("%w: node %q is not in the layout", ErrStalePlan, id)
	}
	return node, nil
}

// present returns those of the nodes that are members, at their present addresses.
func (c *cluster) present(nodes []sharding.Node) (present []sharding.Node) {
	members := c.table.Members()
	for _, node := range nodes {
		if now, ok := members[node.ID]; ok {
			present = append(present, now)
		}
	}
	return present
}

func describe(move topology.Move) string {
	return fmt.Sprintf("move %d (%d slots from %q to %q)", move.Epoch, len(move.Slots), move.From, move.To)
}

// sides returns the node that keeps a move's slots and the one that does not.
func sides(move topology.Move) (owner, other string) {
	if move.Phase == topology.Committed {
		return move.To, move.From
	}
	return move.From, move.To
}

// sortedUnion returns the distinct slots of the lists, in ascending order.
func sortedUnion(lists ...[]int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
