// Package sqlview decides which of a node's rows a read across shards may see.
//
// Rows do not carry their slot, and a server cannot compute it. Mostly that does not
// matter: a read asks for just the slots that a node serves, and the node has no other
// rows, or only those of keys that a move has listed. A [Summary] shows this without
// reading the fences. In any other case the keys are read, and placed in Go.
package sqlview

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// A Slot is what a node records of one.
type Slot struct {
	Number int
	State  migrate.State
	// Rows matters only if the state admits no call.
	Rows Leftover
}

// A Leftover says what a node holds of a slot that it does not serve.
type Leftover uint8

// The kinds of leftover. Databases save the numbers.
const (
	NoRows       Leftover = iota // it never had any, or has purged them
	ListedRows                   // the key of each is in the node's table of moving keys
	UnlistedRows                 // it may have any
)

// A Summary stands for all of a node's slots. The node saves it, and changes it in
// the transaction that changes them. The zero value is that of a node with none.
type Summary struct {
	Served           int64 // the [Digest] of the live slots that admit calls
	Listed, Unlisted int   // slots with such leftovers
}

// Add counts a slot.
func (s *Summary) Add(keyspace migrate.Keyspace, slot Slot) { s.count(keyspace, slot, 1) }

// Remove undoes an Add under the same keyspace. After a cut, a summary is made anew.
func (s *Summary) Remove(keyspace migrate.Keyspace, slot Slot) { s.count(keyspace, slot, -1) }

func (s *Summary) count(keyspace migrate.Keyspace, slot Slot, sign int) {
	switch {
	case !live(keyspace, slot.Number):
	case slot.State.Admits():
		s.Served += int64(sign) * mix(slot.Number)
	case slot.Rows == ListedRows:
		s.Listed += sign
	case slot.Rows == UnlistedRows:
		s.Unlisted += sign
	}
}

// live reports whether any key can be in a slot. One that a cut has replaced keeps its fence.
func live(keyspace migrate.Keyspace, slot int) bool {
	table, knows := keyspace.(interface{ Owner(slot int) string })
	return !knows || table.Owner(slot) != ""
}

// Digest tells a set of slots from any other. Databases save it, so it must never change.
func Digest(slots []int) (sum int64) {
	for _, slot := range slots {
		sum += mix(slot)
	}
	return sum
}

// mix is the output function of SplitMix64.
func mix(slot int) int64 {
	x := (uint64(slot) + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return int64(x ^ x>>31)
}

// A Mode is a way to show a read the rows of its slots.
type Mode uint8

// The modes, from the cheapest up.
const (
	ShowAll    Mode = iota
	HideListed      // hide the listed keys whose slots admit no call
	ByKeys          // apply a [Filter]
)

// Mode returns how to serve a read. Without ok, the summary cannot tell: call [ModeOf].
func (s Summary) Mode(scope migrate.Scope) (_ Mode, ok bool) {
	return s.hiding(), s.Served == Digest(scope.Slots) && !Narrowed(scope)
}

func (s Summary) hiding() Mode {
	switch {
	case s.Unlisted > 0:
		return ByKeys
	case s.Listed > 0:
		return HideListed
	}
	return ShowAll
}

// ModeOf is [Summary.Mode] from the slots themselves: at least those in [Relevant]. It
// fails with [migrate.ErrFenced] unless all of the scope's admit calls.
func ModeOf(scope migrate.Scope, summary Summary, slots []Slot) (Mode, error) {
	admitted, others := 0, false
	for _, slot := range slots {
		switch {
		case !slot.State.Admits():
		case has(scope.Slots, slot.Number):
			admitted++
		case live(scope.Keyspace, slot.Number) && (Relevant(scope) == nil || has(Relevant(scope), slot.Number)):
			others = true
		}
	}
	switch {
	case admitted < len(scope.Slots):
		return 0, fmt.Errorf("%w: only %d of %d slots are served here", migrate.ErrFenced, admitted, len(scope.Slots))
	case others || Narrowed(scope):
		return ByKeys, nil
	}
	return summary.hiding(), nil
}

// Relevant returns the slots whose fences matter to a read, or nil for all. A read of
// some keys, or of a range of them, leaves out the rows of other slots by itself.
func Relevant(scope migrate.Scope) []int {
	if len(scope.Keys) > 0 {
		return scope.Slots
	}
	return scope.Covered
}

func has(slots []int, slot int) bool {
	_, found := slices.BinarySearch(slots, slot)
	return found
}

// A Filter is the keys that a read must not see, or else the only ones that it may.
type Filter struct {
	Only bool
	Keys []string
}

// NewFilter lists whichever of the two is likely to be shorter. held is the number of
// slots that the node has rows of. scan must yield every key in the read's own snapshot.
func NewFilter(scope migrate.Scope, held int, scan func(yield func(key string)) error) (Filter, error) {
	f, seen := Filter{Only: 2*len(scope.Slots) < held}, map[string]bool{}
	err := scan(func(key string) {
		if has(scope.Slots, scope.Keyspace.Slot(key)) == f.Only && !seen[key] {
			f.Keys, seen[key] = append(f.Keys, key), true
		}
	})
	return f, err
}
