package topology

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
)

// Fencing is what package migrate records of a cluster's stores.
type Fencing struct {
	// Epochs has, by node, the latest epoch at which it is known to have been
	// fenced. It is nil until the first layout has been.
	Epochs    map[string]uint64
	Numbering Numbering
	Cut       *Cut // under way; there are no moves meanwhile
}

// A Numbering gives each part of a layout a slot whose number lasts, although
// pins and ranges come and go. It is zero for slots that have never been cut.
type Numbering struct {
	Scheme string // names the function from keys to slots
	Len    int    // above every slot that has been used
	Slots  []int  // of the base's slots or ranges in order, and then of the pins by key
}

// A Cut is a change of which slot some keys are in. The document already has
// the result, and the stores are yet to follow.
type Cut struct {
	Epoch uint64 // the Version of the document that made it
	// Layout and Numbering are the earlier ones.
	Layout    sharding.Rebalancer
	Numbering Numbering
}

// A Table is a layout as its stores see it. It is a migrate.Keyspace.
type Table interface {
	Scheme() string
	Len() int // above every slot
	Slot(key string) int
	// Owner returns the ID of the slot's node, or "" if the slot is out of use.
	Owner(slot int) string
	// Slots returns the slots in the order of [Numbering].
	Slots() []int
}

// Table fails with [ErrInvalid] unless the layout is one that stores can be fenced to.
func (d Document) Table() (Table, error) {
	t, err := d.table()
	if err != nil {
		return nil, invalidDocument(err)
	}
	return t, nil
}

func (d Document) table() (*keyspace.Table, error) {
	var numbering Numbering
	if d.Fencing != nil {
		numbering = d.Fencing.Numbering.clone()
	}
	return keyspace.New(d.Layout, keyspace.Numbering(numbering))
}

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

func (n Numbering) clone() Numbering {
	n.Slots = slices.Clone(n.Slots)
	return n
}

func (f *Fencing) clone() *Fencing {
	if f == nil {
		return nil
	}
	next := &Fencing{Epochs: maps.Clone(f.Epochs), Numbering: f.Numbering.clone()}
	if f.Cut != nil {
		next.Cut = &Cut{f.Cut.Epoch, f.Cut.Layout, f.Cut.Numbering.clone()}
	}
	return next
}

func (d Document) validateFencing() error {
	if d.Fencing == nil {
		return nil
	}
	t, err := d.table()
	if err != nil {
		return fmt.Errorf("a fenced layout: %w", err)
	}
	cut := d.Fencing.Cut
	if cut == nil {
		return t.SingleCopy()
	}
	before, err := keyspace.New(cut.Layout, keyspace.Numbering(cut.Numbering))
	switch {
	case err != nil:
		return fmt.Errorf("the layout before the cut: %w", err)
	case before.Kind() != t.Kind():
		return fmt.Errorf("a cut cannot lead from %s to %s", before.Kind(), t.Kind())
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
	if !slices.EqualFunc(current.Moves, next.Moves, Move.equal) || !current.Fencing.equal(next.Fencing) {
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

func (f *Fencing) equal(other *Fencing) bool {
	if (f.Cut == nil) != (other.Cut == nil) || !maps.Equal(f.Epochs, other.Epochs) || !f.Numbering.equal(other.Numbering) {
		return false
	}
	return f.Cut == nil || f.Cut.Epoch == other.Cut.Epoch && f.Cut.Layout == other.Cut.Layout && f.Cut.Numbering.equal(other.Cut.Numbering)
}

func (n Numbering) equal(other Numbering) bool {
	return n.Scheme == other.Scheme && n.Len == other.Len && slices.Equal(n.Slots, other.Slots)
}
