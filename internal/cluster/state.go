// Package cluster is one version of a fenced topology: who owns each slot, and which
// moves are under way. Clients and movers both read it. It does no I/O.
package cluster

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// A State is one version of the topology, as the protocol sees it.
type State struct {
	topology.Document
	Table  *keyspace.Table
	Before *keyspace.Table // during a cut, the table that it replaces
}

// Of fails unless doc is in the newest format, and its layout can be fenced.
func Of(doc topology.Document) (c *State, err error) {
	if doc.Fencing == nil {
		return nil, fmt.Errorf("the topology has no record of fences: %w", protocol.ErrNeedsUpgrade)
	}
	c = &State{Document: doc}
	c.Table, err = c.Record().Table(doc.Layout)
	if cut := c.Cut(); cut != nil {
		c.Before = cut.Before
	}
	if err != nil {
		return nil, fmt.Errorf("%w layout: %w", protocol.ErrInvalid, err)
	}
	return c, nil
}

// TableOf returns a plan's or a new cluster's layout as a table.
func TableOf(layout sharding.Rebalancer) (*keyspace.Table, error) {
	t, err := keyspace.Unnumbered(layout)
	if err == nil {
		err = t.SingleCopy()
	}
	if err != nil {
		return nil, fmt.Errorf("%w layout: %w", protocol.ErrInvalid, err)
	}
	return t, nil
}

// SetTable replaces the layout.
func (c *State) SetTable(t *keyspace.Table) {
	c.Table, c.Layout, c.Record().Numbered = t, t.Layout(), t
}

// Record returns what the document records of the stores' fences, for reading or editing.
func (c *State) Record() *keyspace.Fencing { return keyspace.Open((*keyspace.Sealed)(c.Fencing)) }

// Cut returns the cut that is under way, or nil.
func (c *State) Cut() *keyspace.Cut { return c.Record().Cut }

// Busy reports whether a move or a cut is under way.
func (c *State) Busy() bool { return len(c.Moves) > 0 || c.Cut() != nil }

// Unfenced reports whether Init is known not to have finished.
func (c *State) Unfenced() bool { return c.Record().Epochs == nil }

// FencedAt returns the latest epoch at which a node is known to have been fenced.
func (c *State) FencedAt(id string) uint64 { return c.Record().Epochs[id] }

// NoteFenced records that a node has a fence of this epoch.
func (c *State) NoteFenced(id string, epoch uint64) {
	if c.Record().Epochs != nil {
		c.Record().Epochs[id] = max(c.Record().Epochs[id], epoch)
	}
}

// Scope covers the slots, which may be in any order.
func (c *State) Scope(slots []int) protocol.Scope {
	return protocol.Scope{Keyspace: c.Table, Slots: slices.Sorted(slices.Values(slots))}
}

// A MoveID tells a move from all others. A cut has only an epoch.
type MoveID struct {
	Epoch  uint64
	Source string
}

// IDOf returns a move's identity.
func IDOf(move topology.Move) MoveID { return MoveID{move.Epoch, move.From} }

// Move returns the document's record of a move, or nil.
func (c *State) Move(move topology.Move) *topology.Move {
	for i := range c.Moves {
		if IDOf(c.Moves[i]) == IDOf(move) {
			return &c.Moves[i]
		}
	}
	return nil
}

// Moving returns each moving slot's move.
func (c *State) Moving() map[int]*topology.Move {
	moving := map[int]*topology.Move{}
	for i, move := range c.Moves {
		for _, slot := range move.Slots {
			moving[slot] = &c.Moves[i]
		}
	}
	return moving
}

// Member fails with ErrStalePlan if there is no such node.
func (c *State) Member(id string) (sharding.Node, error) {
	node, ok := c.Table.Node(id)
	if !ok {
		return node, fmt.Errorf("%w: node %q is not in the layout", protocol.ErrStalePlan, id)
	}
	return node, nil
}

// Present returns those of the nodes that are members, at their present addresses.
func (c *State) Present(nodes []sharding.Node) (present []sharding.Node) {
	members := c.Table.Members()
	for _, node := range nodes {
		if now, ok := members[node.ID]; ok {
			present = append(present, now)
		}
	}
	return present
}

// Describe names a move in a message.
func Describe(move topology.Move) string {
	return fmt.Sprintf("move %d (%d slots from %q to %q)", move.Epoch, len(move.Slots), move.From, move.To)
}

// Sides returns the node that keeps a move's slots and the one that does not.
func Sides(move topology.Move) (owner, other string) {
	if move.Phase == topology.Committed {
		return move.To, move.From
	}
	return move.From, move.To
}

// Union returns the distinct slots of the lists, in ascending order.
func Union(lists ...[]int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// Commit gives the slots of one of the document's moves to its target.
func (c *State) Commit(move *topology.Move) error {
	next, err := c.Table.Assign(Union(move.Slots), move.To)
	if err == nil {
		move.Phase = topology.Committed
		c.SetTable(next)
	}
	return err
}

// MarkFenced records that every owner has fences.
func (c *State) MarkFenced() {
	c.Record().Epochs = map[string]uint64{}
	for id := range c.Table.Owned() {
		c.NoteFenced(id, FirstFence.Epoch)
	}
}

// ErrGaveWay means that a copy ended so as not to hold up DDL, which may have been another move's.
var ErrGaveWay = fmt.Errorf("%w: the copy gave way to a statement that waited for a table's metadata lock", protocol.ErrSchemaChanged)

// ErrOvertaken means that an edit was prepared for a layout that has since changed.
var ErrOvertaken = fmt.Errorf("%w: another mover has changed the layout meanwhile", protocol.ErrStalePlan)

// FirstFence is below the fence of any move, so a late Init can undo nothing.
var FirstFence = protocol.Fence{Epoch: 1, State: protocol.Serving}

// All reports whether every item passes the test.
func All[T any](items []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !ok(item) })
}
