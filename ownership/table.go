package ownership

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// A table says who was granted each slot. It is immutable once shared. An empty
// store has the zero table.
type table struct {
	version uint64        // of its record
	epoch   uint64        // rises with each swap, and is the token of the grants made by it
	members []tableMember // the oldest member first
	slots   []assignment  // by slot
}

// A tableMember is a member's entry in the table.
type tableMember struct {
	Run string `json:"run"`
	profile
}

// An assignment is the queue for one slot. The next claim may be used once the owner's has ended.
type assignment struct{ owner, next claim }

// A claim is a grant to a run. The zero claim is none.
type claim struct {
	member int
	token  uint64
}

func (c claim) exists() bool { return c.token != 0 }

// last returns the claim that will remain when any handoff is over.
func (l assignment) last() claim {
	if l.next.exists() {
		return l.next
	}
	return l.owner
}

func (s tableMember) active() bool { return s.State == Active }

func (t *table) hasActive() bool { return slices.ContainsFunc(t.members, tableMember.active) }

// indexOf returns a run's index in members, or -1.
func (t *table) indexOf(run string) int {
	return slices.IndexFunc(t.members, func(s tableMember) bool { return s.Run == run })
}

// lacksAnyOf reports whether a member of old has gone. Members keep their order,
// and new ones come last.
func (t *table) lacksAnyOf(old *table) bool {
	n := len(old.members)
	return n > len(t.members) || n > 0 && t.members[n-1].Run != old.members[n-1].Run
}

// elsewhere names the holder of a claim, if there is one.
func (t *table) elsewhere(slot int, c claim) *NotOwnerError {
	if !c.exists() {
		return &NotOwnerError{Slot: slot}
	}
	return &NotOwnerError{Slot: slot, Owner: t.members[c.member].Node, run: t.members[c.member].Run, token: c.token}
}

type storedTable struct {
	Format  int            `json:"format"`
	Slots   int            `json:"slots"`
	Epoch   uint64         `json:"epoch"`
	Members []storedMember `json:"members"`
}

type storedMember struct {
	tableMember
	Owns grantText `json:"owns,omitempty"`
	Next grantText `json:"next,omitempty"`
}

func (t *table) encode() ([]byte, error) {
	owns, next := make([]slotLists, len(t.members)), make([]slotLists, len(t.members))
	for slot, l := range t.slots {
		if l.owner.exists() {
			owns[l.owner.member].add(slot, l.owner.token)
		}
		if l.next.exists() {
			next[l.next.member].add(slot, l.next.token)
		}
	}
	stored := storedTable{Format: format, Slots: len(t.slots), Epoch: t.epoch, Members: make([]storedMember, len(t.members))}
	for i, s := range t.members {
		stored.Members[i] = storedMember{tableMember: s, Owns: owns[i].text(), Next: next[i].text()}
	}
	return json.Marshal(stored)
}

func (t *table) swap(ctx context.Context, store Store, version uint64) error {
	data, err := t.encode()
	if err == nil {
		_, err = store.Swap(ctx, tableName, version, data)
	}
	return err
}

func decodeTable(record Record) (*table, error) {
	if record.Version == 0 {
		return &table{}, nil
	}
	var stored storedTable
	if err := decode(record, &stored); err != nil {
		return nil, err
	}
	t, err := stored.table()
	if err != nil {
		return nil, invalidRecord(record, err)
	}
	t.version = record.Version
	return t, nil
}

func (stored storedTable) table() (*table, error) {
	if stored.Slots < 1 || stored.Slots > maxSlots {
		return nil, fmt.Errorf("%d slots, outside 1 to %d", stored.Slots, maxSlots)
	}
	t := &table{epoch: stored.Epoch, slots: make([]assignment, stored.Slots)}
	for i, member := range stored.Members {
		t.members = append(t.members, member.tableMember)
		fill := func(c *claim, g Grant) error {
			if c.exists() || g.Token == 0 || g.Token > t.epoch {
				return fmt.Errorf("slot %d is granted twice, or its token %d is outside 1 to the epoch", g.Slot, g.Token)
			}
			*c = claim{member: i, token: g.Token}
			return nil
		}
		if err := member.Owns.each(stored.Slots, func(g Grant) error { return fill(&t.slots[g.Slot].owner, g) }); err != nil {
			return nil, err
		}
		if err := member.Next.each(stored.Slots, func(g Grant) error { return fill(&t.slots[g.Slot].next, g) }); err != nil {
			return nil, err
		}
	}
	for slot, l := range t.slots {
		if l.next.exists() && (!l.owner.exists() || l.next.token <= l.owner.token) {
			return nil, fmt.Errorf("slot %d has a next owner, but no owner with a lower token", slot)
		}
	}
	return t, nil
}
