package sharding

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/runs"
)

// A MoveKind says what a [Move] does with the keys that it covers.
type MoveKind int

// The kinds of move. Only Transfer and Add copy data.
const (
	Transfer MoveKind = iota // To takes over From's copy, and its leadership if To leads afterwards
	Add                      // To gains a copy; From is empty
	Drop                     // From gives up its copy; To is empty
	Promote                  // To leads in place of From
)

// String returns the kind's name in lower case.
func (k MoveKind) String() string {
	if names := [...]string{"transfer", "add", "drop", "promote"}; k >= 0 && int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprintf("MoveKind(%d)", int(k))
}

// A Move is one step of a [Plan]. It covers a range of slots, tokens or keys,
// or one pinned key. For [HashMod], [Jump] and [Rendezvous], which have no
// ranges, it covers all keys that go between its two nodes.
type Move struct {
	From, To string
	Kind     MoveKind
	cover    cover
	except   *pinChange // pinned keys do not move with their range
}

type cover interface {
	fmt.Stringer
	contains(key string) bool
}

// Contains reports whether the move covers key. Give it what you give Locate:
// for a row that is placed by its tenant's ID, that ID.
func (m Move) Contains(key string) bool {
	return m.cover != nil && m.cover.contains(key) && (m.except == nil || !m.except.concerns(key))
}

// Slots returns the slots covered, both included, in a plan of [Slots]. If
// the plan changes their count, see [Diff] for how they are numbered.
func (m Move) Slots() (first, last int, ok bool) {
	c, ok := m.cover.(slotCover)
	return c.First, c.Last, ok
}

// Tokens returns the tokens covered, both included, in a plan of a [Ring].
func (m Move) Tokens() (first, last uint32, ok bool) {
	c, ok := m.cover.(tokenCover)
	return c.first, c.last, ok
}

// Keys returns the half-open range covered in a plan of a [KeyRange]. An end
// of "" means no bound.
func (m Move) Keys() (start, end string, ok bool) {
	c, ok := m.cover.(keyCover)
	return c.start, c.end, ok
}

// Pin returns the key covered, if the move is that of a pinned key.
func (m Move) Pin() (key string, ok bool) {
	c, ok := m.cover.(pinCover)
	return c.key, ok
}

// String describes the move, as in "transfer slots 0-99: a -> b".
func (m Move) String() string {
	if m.From == "" || m.To == "" {
		return fmt.Sprintf("%s %s: %s", m.Kind, m.cover, printable(m.From+m.To))
	}
	return fmt.Sprintf("%s %s: %s -> %s", m.Kind, m.cover, printable(m.From), printable(m.To))
}

// copyMoves returns the moves, as yet covering nothing, that turn one list of
// owners into another.
func copyMoves(before, after []string) []Move {
	gone := slices.DeleteFunc(slices.Clone(before), func(id string) bool { return slices.Contains(after, id) })
	come := slices.DeleteFunc(slices.Clone(after), func(id string) bool { return slices.Contains(before, id) })
	var moves []Move
	for i := range max(len(gone), len(come)) {
		switch {
		case i >= len(gone):
			moves = append(moves, Move{Kind: Add, To: come[i]})
		case i >= len(come):
			moves = append(moves, Move{Kind: Drop, From: gone[i]})
		default:
			moves = append(moves, Move{Kind: Transfer, From: gone[i], To: come[i]})
		}
	}
	handover := Move{Kind: Transfer, From: before[0], To: after[0]}
	if before[0] != after[0] && !slices.Contains(moves, handover) {
		moves = append(moves, Move{Kind: Promote, From: before[0], To: after[0]})
	}
	return moves
}

type slotCover struct {
	runs.Run
	layout *Slots
}

func (c slotCover) String() string { return "slots " + c.Run.String() }

func (c slotCover) contains(key string) bool {
	slot := c.layout.Slot(key)
	return c.First <= slot && slot <= c.Last
}

type tokenCover struct {
	first, last uint32
	layout      *Ring
}

func (c tokenCover) String() string { return fmt.Sprintf("tokens %d-%d", c.first, c.last) }

func (c tokenCover) contains(key string) bool {
	token := c.layout.Token(key)
	return c.first <= token && token <= c.last
}

type keyCover struct{ start, end string }

func (c keyCover) String() string {
	if c.end == "" {
		return fmt.Sprintf("keys from %q", c.start)
	}
	return fmt.Sprintf("keys [%q, %q)", c.start, c.end)
}

func (c keyCover) contains(key string) bool { return c.start <= key && (c.end == "" || key < c.end) }

// A pairCover is the keys of one node of from that belong to one node of to.
type pairCover struct {
	from, to         Rebalancer
	fromNode, toNode int
}

func (pairCover) String() string { return "keys" }

func (c pairCover) contains(key string) bool {
	return c.from.owner(key) == c.fromNode && c.to.owner(key) == c.toNode
}

type pinCover struct {
	key    string
	layout *Pinned
}

func (c pinCover) String() string { return fmt.Sprintf("pin %q", c.key) }

func (c pinCover) contains(key string) bool { return c.layout.pinKey(key) == c.key }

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
			fmt.Fprintf(&text, "\npin %q stays on %s", key, printable(before))
		} else {
			fmt.Fprintf(&text, "\npin %q moves from %s to %s", key, printable(before), printable(after))
		}
	}
	return text.String()
}
