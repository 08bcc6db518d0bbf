package hotkeys

import (
	"context"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

const (
	reportsNote = "hotkeys"
	// keysPerReport keeps the note small.
	keysPerReport = 32
	// missedRounds is how long an instance may be silent before its report is dropped.
	missedRounds = 5
)

// reports is the note that lists the leader, and the instances that have hot keys.
type reports struct {
	versioned
	Leader  string            `json:"leader"`
	Members map[string]member `json:"members"`
}

type member struct {
	Beat   uint64             `json:"beat"` // rises with every round
	Report sharding.HotReport `json:"report"`
}

// A reporter shares one instance's hot keys. It times the others by its own rounds,
// so no two clocks are compared.
type reporter struct {
	notes topology.Notes
	self  string
	round uint64
	seen  map[string]heartbeat
}

// A heartbeat is a member's beat, and the round in which it was first seen.
type heartbeat struct{ beat, round uint64 }

// share posts this instance's report. It returns the whole fleet's, and whether
// this instance leads. Two that think so are harmless, since a table is saved by swap.
func (r *reporter) share(ctx context.Context, own sharding.HotReport) (merged sharding.HotReport, leads bool, err error) {
	own.Keys = own.Top(keysPerReport)
	r.round++
	note, err := editNote(ctx, r.notes, reportsNote, func(note *reports) bool {
		note.Members = r.alive(note.Members)
		if _, ok := note.Members[note.Leader]; !ok {
			note.Leader = r.self
		}
		if note.Leader == r.self || len(own.Keys) > 0 {
			note.Members[r.self] = member{Beat: r.round, Report: own}
			return true
		}
		_, listed := note.Members[r.self]
		delete(note.Members, r.self)
		return listed
	})
	if err != nil {
		return merged, false, fmt.Errorf("sharing a report: %w", err)
	}
	var all []sharding.HotReport
	for _, m := range note.Members {
		all = append(all, m.Report)
	}
	return sharding.MergeHotReports(all...), note.Leader == r.self, nil
}

func (r *reporter) alive(members map[string]member) map[string]member {
	alive, seen := map[string]member{}, map[string]heartbeat{}
	for id, m := range members {
		last, ok := r.seen[id]
		if !ok || last.beat != m.Beat {
			last = heartbeat{m.Beat, r.round}
		}
		if seen[id] = last; r.round-last.round < missedRounds {
			alive[id] = m
		}
	}
	r.seen = seen
	return alive
}
