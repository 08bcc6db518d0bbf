package keyspace

import (
	"maps"

	"github.com/sharding/sharding"
)

// Fencing is what package migrate records of a cluster's stores.
type Fencing struct {
	// Epochs has, by node, the latest epoch at which it is known to have been
	// fenced. It is nil until the first layout has been.
	Epochs map[string]uint64
	// Numbered has the numbering, and the layout that was last seen with it, so
	// that a table is not built again for each reading. It is nil for no numbering.
	Numbered *Table
	Cut      *Cut // under way; there are no moves meanwhile
}

// A Cut is a change of which slot some keys are in. The document already has the
// result, and the stores are yet to follow. It never changes.
type Cut struct {
	Epoch  uint64 // the version of the document that made it
	Before *Table
}

// Sealed lets a public type hold a Fencing that only this module can reach.
type Sealed struct{ fencing Fencing }

// Seal returns f in that form.
func Seal(f Fencing) *Sealed { return &Sealed{f} }

// Open returns what s holds, or nil if s is nil.
func Open(s *Sealed) *Fencing {
	if s == nil {
		return nil
	}
	return &s.fencing
}

// Clone returns a copy that shares nothing mutable with f.
func (f Fencing) Clone() Fencing {
	f.Epochs = maps.Clone(f.Epochs)
	return f
}

// Numbering is the zero one if f is nil.
func (f *Fencing) Numbering() Numbering {
	if f == nil || f.Numbered == nil {
		return Numbering{}
	}
	return f.Numbered.numbering
}

// Table returns a document's layout under its numbering. f may be nil.
func (f *Fencing) Table(layout sharding.Rebalancer) (*Table, error) {
	if f != nil && f.Numbered != nil && f.Numbered.layout == layout {
		return f.Numbered, nil
	}
	return New(layout, f.Numbering())
}
