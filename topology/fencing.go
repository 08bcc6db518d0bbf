package topology

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
)

// Fencing is what package migrate records of a cluster's stores: the epochs at
// which they were fenced, the numbers of the slots, and any cut under way. An edit
// of a [Document] passes it on as it is.
type Fencing keyspace.Sealed

func seal(f keyspace.Fencing) *Fencing { return (*Fencing)(keyspace.Seal(f)) }

func (f *Fencing) open() *keyspace.Fencing { return keyspace.Open((*keyspace.Sealed)(f)) }

// A Table is a layout as its stores see it. Once pins or ranges have changed, a
// slot's number is no longer its position in the layout.
type Table struct{ table *keyspace.Table }

// Table returns the migrate.Keyspace of the document's stores, as an adapter's Adopt
// takes it. It fails with [ErrInvalid] unless stores can be fenced to the layout.
func (d Document) Table() (*Table, error) {
	t, err := d.table()
	if err != nil {
		return nil, invalidDocument(err)
	}
	return &Table{t}, nil
}

// Scheme names the function from keys to slots.
func (t *Table) Scheme() string { return t.table.Scheme() }

// Len is above every slot.
func (t *Table) Len() int { return t.table.Len() }

// Slot returns the key's slot.
func (t *Table) Slot(key string) int { return t.table.Slot(key) }

// CheckKey fails with [sharding.ErrInvalidKey] if the layout's hash does not take the key.
func (t *Table) CheckKey(key string) error { return t.table.CheckKey(key) }

// Owner returns the ID of the slot's node, or "" if the slot is out of use.
func (t *Table) Owner(slot int) string { return t.table.Owner(slot) }

func (d Document) table() (*keyspace.Table, error) { return d.Fencing.open().Table(d.Layout) }

// Readdress returns the document with a node at another address, for [Update].
func (d Document) Readdress(id, addr string) (Document, error) {
	t, err := d.table()
	if err != nil {
		return d, invalidDocument(err)
	}
	nodes := d.Layout.Nodes()
	i := slices.IndexFunc(nodes, func(node sharding.Node) bool { return node.ID == id })
	if i < 0 {
		return d, fmt.Errorf("%w: %q", sharding.ErrUnknownNode, id)
	}
	nodes[i].Addr = addr
	if err = t.SingleCopy(); err == nil {
		t, err = t.WithNodes(nodes, t)
	}
	if err != nil {
		return d, invalidDocument(err)
	}
	d.Layout = t.Layout()
	return d, nil
}

func (f *Fencing) clone() *Fencing {
	if f == nil {
		return nil
	}
	return seal(f.open().Clone())
}

func (d Document) validateFencing() error {
	if d.Fencing == nil {
		return nil
	}
	t, err := d.table()
	if err != nil {
		return fmt.Errorf("a fenced layout: %w", err)
	}
	switch cut := d.Fencing.open().Cut; {
	case cut == nil:
	case cut.Before.Kind() != t.Kind():
		return fmt.Errorf("a cut cannot lead from %s to %s", cut.Before.Kind(), t.Kind())
	case cut.Epoch > d.Version || cut.Epoch != keyspace.CutEpoch(t.Scheme()):
		return fmt.Errorf("the cut's epoch, %d, is above the version or is not that of the scheme %q", cut.Epoch, t.Scheme())
	case len(d.Moves) > 0:
		return errors.New("there are moves during a cut")
	}
	return t.SingleCopy()
}

// checkEdit refuses what the fences of current would not follow.
func checkEdit(current, next Document) error {
	refuse := func(what string) error {
		return fmt.Errorf("%w edit: the stores are fenced, and would not follow a change of %s; give a plan to migrate.Mover", ErrInvalid, what)
	}
	if !slices.EqualFunc(current.Moves, next.Moves, Move.equal) || !sameFencing(current.Fencing.open(), next.Fencing.open()) {
		return refuse("the moves or the fencing")
	}
	before, err := current.table()
	if err != nil {
		return invalidDocument(err)
	}
	after, err := keyspace.Unnumbered(next.Layout)
	if err != nil || after.SingleCopy() != nil || !before.SameOwners(after) {
		return refuse("any key's slot or owner")
	}
	return nil
}

func (m Move) equal(other Move) bool {
	return m.Epoch == other.Epoch && m.Phase == other.Phase && m.From == other.From && m.To == other.To && slices.Equal(m.Slots, other.Slots)
}

func sameFencing(a, b *keyspace.Fencing) bool {
	n, m := a.Numbering(), b.Numbering()
	return (a.Cut == nil) == (b.Cut == nil) && maps.Equal(a.Epochs, b.Epochs) && n.Scheme == m.Scheme && n.Len == m.Len && slices.Equal(n.Slots, m.Slots)
}
