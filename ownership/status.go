package ownership

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding"
)

// Status is a group as its store has it.
type Status struct {
	Slots   int            // 0 if nobody has ever joined
	Unowned int            // slots granted to no member
	Moving  int            // slots in a handoff
	Members []MemberStatus // the oldest first
}

// MemberStatus is one member. One that has crashed is listed until a live one has
// seen it silent for its TTL, so an ID may appear twice after a restart.
type MemberStatus struct {
	Node     sharding.Node
	Release  string
	State    State
	TTL      time.Duration
	Slots    int     // granted to it
	Arriving int     // being handed to it
	Failing  int     // of Slots, those for which Open failed
	Load     float64 // the sum of what Config.Load last returned
}

// ReadStatus reads a group's status. It needs no membership, and writes nothing.
func ReadStatus(ctx context.Context, store Store) (Status, error) {
	if store == nil {
		return Status{}, errNoStore
	}
	record, err := store.Get(ctx, tableName, 0)
	if err != nil {
		return Status{}, err
	}
	t, err := decodeTable(record)
	if err != nil {
		return Status{}, err
	}
	live, err := readReports(ctx, store, nil)
	if err != nil {
		return Status{}, err
	}
	t = t.updated(live)
	status := Status{Slots: len(t.slots), Members: make([]MemberStatus, len(t.members))}
	for i, s := range t.members {
		r := live[s.Run]
		status.Members[i] = MemberStatus{Node: s.Node, Release: s.Release, State: s.State, TTL: r.TTL, Failing: r.Failing}
	}
	for slot, l := range t.slots {
		if !l.owner.exists() {
			status.Unowned++
			continue
		}
		status.Members[l.owner.member].Slots++
		status.Members[l.owner.member].Load += live[t.members[l.owner.member].Run].Loads[slot]
		if l.next.exists() {
			status.Moving++
			status.Members[l.next.member].Arriving++
		}
	}
	return status, nil
}

// Evict ends the membership of the instance with that ID, or fails with
// [sharding.ErrUnknownNode]. It does not wait. The instance closes its slots as
// soon as it notices, and stays out; if it hangs, they are taken over after its TTL.
func Evict(ctx context.Context, store Store, id string) error {
	if store == nil {
		return errNoStore
	}
	live, err := readReports(ctx, store, nil)
	if err != nil {
		return err
	}
	found := false
	for run, r := range live {
		if r.Node.ID == id {
			found = true
			if err := evict(ctx, store, memberPrefix+run, r); err != nil {
				return err
			}
		}
	}
	if !found {
		return fmt.Errorf("ownership: %w: no member is called %q", sharding.ErrUnknownNode, id)
	}
	return nil
}

// evict marks a record. Deleting it would free slots that its run may still use.
func evict(ctx context.Context, store Store, name string, r *report) error {
	for r != nil && r.State != Evicted {
		r.State = Evicted
		if _, err := r.swap(ctx, store, name, r.version); !errors.Is(err, ErrConflict) {
			return err
		}
		var err error
		if r, err = readReport(ctx, store, name, nil); err != nil {
			return err
		}
	}
	return nil
}
