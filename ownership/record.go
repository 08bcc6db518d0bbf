package ownership

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/runs"
)

// The stored format, which docs/reference/ownership.md specifies. A change that
// an earlier release could not ignore needs a new number.
const (
	format       = 1
	tableName    = "table"
	memberPrefix = "member/"
)

// A State says whether a member takes slots.
type State string

// The states of a member.
const (
	Active    State = "active"
	Draining  State = "draining"  // it is leaving, and hands its slots over
	Unhealthy State = "unhealthy" // it has given its slots up until it recovers
	Evicted   State = "evicted"   // it can renew no more
)

// A profile is what both a member's record and the table say of it.
type profile struct {
	Node    sharding.Node `json:"node"`
	Release string        `json:"release,omitempty"`
	State   State         `json:"state"`
}

// A report is the record of one run of a member. Each swap of it is a heartbeat.
type report struct {
	Format int `json:"format"`
	profile
	TTL     time.Duration   `json:"ttl"`
	Ready   grants          `json:"ready,omitempty"`   // warmed, and waiting for the owner
	Ended   grants          `json:"ended,omitempty"`   // never to be used again
	Failing int             `json:"failing,omitempty"` // slots that did not open
	Loads   map[int]float64 `json:"loads,omitempty"`   // by slot
	Busy    slotSet         `json:"busy,omitempty"`    // they have a long call, so others should move first
	Delayed slotSet         `json:"delayed,omitempty"` // their handoff waits for a long call

	version uint64
}

// decodeReport returns nil for a record that does not exist.
func decodeReport(record Record) (*report, error) {
	if record.Version == 0 {
		return nil, nil
	}
	r := &report{version: record.Version}
	if err := decode(record, r); err != nil {
		return nil, err
	}
	if r.TTL < minTTL {
		return nil, invalidRecord(record, fmt.Errorf("a TTL of %v", r.TTL))
	}
	return r, nil
}

// readReport returns known if the record has not changed, and nil if there is none.
func readReport(ctx context.Context, store Store, name string, known *report) (*report, error) {
	var version uint64
	if known != nil {
		version = known.version
	}
	record, err := store.Get(ctx, name, version)
	if err != nil {
		return nil, err
	}
	if record.Version == version {
		return known, nil
	}
	return decodeReport(record)
}

func (r *report) swap(ctx context.Context, store Store, name string, version uint64) (uint64, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return 0, err
	}
	return store.Swap(ctx, name, version, data)
}

// ended reports whether a grant to r's run is over. A run without a record is dead.
func (r *report) ended(g Grant) bool { return r == nil || r.Ended[g] }

// A reportSet is the reports of all live runs, by run.
type reportSet map[string]*report

// readReports takes from known the reports that have not changed.
func readReports(ctx context.Context, store Store, known reportSet) (reportSet, error) {
	records, err := store.List(ctx, memberPrefix)
	if err != nil {
		return nil, err
	}
	live := make(reportSet, len(records))
	for _, record := range records {
		run := strings.TrimPrefix(record.Name, memberPrefix)
		if old := known[run]; old != nil && old.version == record.Version {
			live[run] = old
		} else if live[run], err = decodeReport(record); err != nil {
			return nil, err
		}
	}
	return live, nil
}

// decode reads the format first, so that a later one is not reported as damage.
func decode(record Record, into any) error {
	var header struct{ Format int }
	if err := json.Unmarshal(record.Data, &header); err != nil {
		return invalidRecord(record, err)
	}
	if header.Format != format {
		return invalidRecord(record, fmt.Errorf("it has format %d, and this release knows only %d", header.Format, format))
	}
	if err := json.Unmarshal(record.Data, into); err != nil {
		return invalidRecord(record, err)
	}
	return nil
}

func invalidRecord(record Record, err error) error {
	return fmt.Errorf("%w record %q: %w", ErrInvalid, record.Name, err)
}

// grants is a set, stored as a grantText.
type grants map[Grant]bool

func (set grants) MarshalJSON() ([]byte, error) {
	var lists slotLists
	for g := range set {
		lists.add(g.Slot, g.Token)
	}
	return json.Marshal(lists.text())
}

func (set *grants) UnmarshalJSON(data []byte) error {
	var text grantText
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*set = grants{}
	count := 0
	return text.each(maxSlots, func(g Grant) error {
		if count++; count > maxSlots {
			return fmt.Errorf("more than %d grants", maxSlots)
		}
		(*set)[g] = true
		return nil
	})
}

// A slotSet is stored as a list of ranges: "0-5,9".
type slotSet map[int]bool

func (set slotSet) MarshalText() ([]byte, error) {
	return []byte(runs.Of(slices.Sorted(maps.Keys(set))).String()), nil
}

func (set *slotSet) UnmarshalText(text []byte) error {
	*set = slotSet{}
	return grantText{0: string(text)}.each(maxSlots, func(g Grant) error {
		if (*set)[g.Slot] {
			return fmt.Errorf("slot %d is listed twice", g.Slot)
		}
		(*set)[g.Slot] = true
		return nil
	})
}

// A grantText lists the slots of each token: {"17": "0-5,9"}.
type grantText map[uint64]string

// slotLists is a grantText in the making.
type slotLists map[uint64][]int

func (lists *slotLists) add(slot int, token uint64) {
	if *lists == nil {
		*lists = slotLists{}
	}
	(*lists)[token] = append((*lists)[token], slot)
}

func (lists slotLists) text() grantText {
	text := make(grantText, len(lists))
	for token, list := range lists {
		slices.Sort(list)
		text[token] = runs.Of(list).String()
	}
	return text
}

func (text grantText) each(slots int, visit func(Grant) error) error {
	for token, slotsText := range text {
		list, err := runs.Parse(slotsText, slots)
		if err != nil {
			return err
		}
		for _, run := range list {
			for slot := run.First; slot <= run.Last; slot++ {
				if err := visit(Grant{Slot: slot, Token: token}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
