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
	version uint64 // of its record
	epoch   uint64 // rises with each swap, and is the token of the grants made by it
	seats   []seat // the oldest member first
	lines   []line // by slot
}

// A seat is a member's entry in the table.
type seat struct {
	Run string `json:"run"`
	profile
}

// A line is the queue for one slot. The next claim may be used once the owner's has ended.
type line struct{ owner, next claim }

// A claim is a grant to a run. The zero claim is none.
type claim struct {
	seat  int
	token uint64
}

func (c claim) exists() bool { return c.token != 0 }

// last returns the claim that will remain when any handoff is over.
func (l line) last() claim {
	if l.next.exists() {
		return l.next
	}
	return l.owner
}

func (s seat) active() bool { return s.State == Active }

func (t *table) hasActive() bool { return slices.ContainsFunc(t.seats, seat.active) }

// seatOf returns the index of a run's seat, or -1.
func (t *table) seatOf(run string) int {
	return slices.IndexFunc(t.seats, func(s seat) bool { return s.Run == run })
}

// elsewhere names the holder of a claim, if there is one.
func (t *table) elsewhere(slot int, c claim) *NotOwnerError {
	if !c.exists() {
		return &NotOwnerError{Slot: slot}
	}
	return &NotOwnerError{Slot: slot, Owner: t.seats[c.seat].Node, run: t.seats[c.seat].Run, token: c.token}
}

type storedTable struct {
	Format  int          `json:"format"`
	Slots   int          `json:"slots"`
	Epoch   uint64       `json:"epoch"`
	Members []storedSeat `json:"members"`
}

type storedSeat struct {
	seat
	Owns grantText `json:"owns,omitempty"`
	Next grantText `json:"next,omitempty"`
}

func (t *table) encode() ([]byte, error) {
	owns, next := make([]slotLists, len(t.seats)), make([]slotLists, len(t.seats))
	for slot, l := range t.lines {
		if l.owner.exists() {
			owns[l.owner.seat].add(slot, l.owner.token)
		}
		if l.next.exists() {
			next[l.next.seat].add(slot, l.next.token)
		}
	}
	stored := storedTable{Format: format, Slots: len(t.lines), Epoch: t.epoch, Members: make([]storedSeat, len(t.seats))}
	for i, s := range t.seats {
		stored.Members[i] = storedSeat{seat: s, Owns: owns[i].text(), Next: next[i].text()}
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
	t := &table{epoch: stored.Epoch, lines: make([]line, stored.Slots)}
	for i, member := range stored.Members {
		t.seats = append(t.seats, member.seat)
		fill := func(c *claim, g Grant) error {
			if c.exists() || g.Token == 0 || g.Token > t.epoch {
				return fmt.Errorf("slot %d is granted twice, or its token %d is outside 1 to the epoch", g.Slot, g.Token)
			}
			*c = claim{seat: i, token: g.Token}
			return nil
		}
		if err := member.Owns.each(stored.Slots, func(g Grant) error { return fill(&t.lines[g.Slot].owner, g) }); err != nil {
			return nil, err
		}
		if err := member.Next.each(stored.Slots, func(g Grant) error { return fill(&t.lines[g.Slot].next, g) }); err != nil {
			return nil, err
		}
	}
	for slot, l := range t.lines {
		if l.next.exists() && (!l.owner.exists() || l.next.token <= l.owner.token) {
			return nil, fmt.Errorf("slot %d has a next owner, but no owner with a lower token", slot)
		}
	}
	return t, nil
}
