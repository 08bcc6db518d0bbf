package sharding

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// A pinChange is the two sides of a plan in which a key is pinned.
type pinChange struct{ from, to *Pinned }

// newPinChange returns nil if neither layout can have pins.
func newPinChange(from, to Rebalancer) *pinChange {
	if unpinned(from) == from && unpinned(to) == to {
		return nil
	}
	return &pinChange{NewPinned(from), NewPinned(to)}
}

func (c *pinChange) concerns(key string) bool {
	_, before := c.from.pins[c.from.pinKey(key)]
	_, after := c.to.pins[c.to.pinKey(key)]
	return before || after
}

func (c *pinChange) keys() []string {
	either := maps.Clone(c.from.pins)
	maps.Copy(either, c.to.pins)
	return slices.Sorted(maps.Keys(either))
}

// storedOwners lists all the owners in a table, and just the leader elsewhere.
func (p *Pinned) storedOwners(key string) []string {
	switch p.base.(type) {
	case *Slots, *KeyRange:
		return p.AppendReplicas(nil, key, maxCopies)
	}
	return []string{p.Locate(key)}
}

// withPinMoves takes the pinned keys out of moves and gives them their own.
func withPinMoves(moves iter.Seq[Move], from, to Rebalancer) iter.Seq[Move] {
	c := newPinChange(from, to)
	if c == nil {
		return moves
	}
	return func(yield func(Move) bool) {
		for _, key := range c.keys() {
			for _, m := range copyMoves(c.from.storedOwners(key), c.to.storedOwners(key)) {
				if m.cover = (pinCover{key, c.to}); !yield(m) {
					return
				}
			}
		}
		for m := range moves {
			if m.except = c; !yield(m) {
				return
			}
		}
	}
}

func describePins(from, to Rebalancer) string {
	c := newPinChange(from, to)
	if c == nil {
		return ""
	}
	var text strings.Builder
	for _, key := range c.keys() {
		if before, after := c.from.Locate(key), c.to.Locate(key); before == after {
			fmt.Fprintf(&text, "\npin %q stays on %s", key, before)
		} else {
			fmt.Fprintf(&text, "\npin %q moves from %s to %s", key, before, after)
		}
	}
	return text.String()
}
