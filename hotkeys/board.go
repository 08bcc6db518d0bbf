package hotkeys

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

const (
	noteName    = "hotkeys"
	boardFormat = 1
	// keysPerReport keeps the note small.
	keysPerReport = 32
	// missedRounds is how long an instance may be silent before it is given up.
	missedRounds = 5
)

// A board is the note that the instances share. It lists the leader, and those
// that have hot keys.
type board struct {
	Format  int               `json:"format"`
	Leader  string            `json:"leader"`
	Members map[string]member `json:"members"`
}

type member struct {
	Beat   uint64             `json:"beat"` // rises with every round
	Report sharding.HotReport `json:"report"`
}

// A sharer is one instance's view of the board. It counts its own rounds, so no
// two clocks are compared.
type sharer struct {
	notes topology.Notes
	self  string
	round uint64
	heard map[string]sighting
}

// A sighting is a member's beat, and the round in which it was first seen.
type sighting struct{ beat, round uint64 }

// share posts this instance's report. It returns the whole fleet's, and whether
// this instance leads. Two that think so are harmless, since a table is saved by swap.
func (s *sharer) share(ctx context.Context, own sharding.HotReport) (merged sharding.HotReport, leads bool, err error) {
	own.Keys = own.Top(keysPerReport)
	s.round++
	b, err := s.post(ctx, own)
	for pause := time.Millisecond; errors.Is(err, topology.ErrConflict) && sleep(ctx, jittered(pause)) == nil; pause *= 2 {
		b, err = s.post(ctx, own)
	}
	if err != nil {
		return merged, false, fmt.Errorf("sharing a report: %w", err)
	}
	var reports []sharding.HotReport
	for _, m := range b.Members {
		reports = append(reports, m.Report)
	}
	return sharding.MergeHotReports(reports...), b.Leader == s.self, nil
}

func (s *sharer) post(ctx context.Context, own sharding.HotReport) (board, error) {
	b := board{Format: boardFormat}
	data, version, err := s.notes.Note(ctx, noteName)
	if err != nil {
		return b, err
	}
	if len(data) > 0 {
		if err := json.Unmarshal(data, &b); err != nil {
			return b, fmt.Errorf("%w note %q: %w", ErrInvalid, noteName, err)
		} else if b.Format != boardFormat {
			return b, fmt.Errorf("%w note %q: format %d is from a later release", ErrInvalid, noteName, b.Format)
		}
	}
	b.Members = s.alive(b.Members)
	if _, ok := b.Members[b.Leader]; !ok {
		b.Leader = s.self
	}
	if _, listed := b.Members[s.self]; b.Leader == s.self || len(own.Keys) > 0 {
		b.Members[s.self] = member{Beat: s.round, Report: own}
	} else if listed {
		delete(b.Members, s.self)
	} else {
		return b, nil
	}
	if data, err = json.Marshal(b); err != nil {
		return b, err
	}
	return b, s.notes.SwapNote(ctx, noteName, version, data)
}

func (s *sharer) alive(members map[string]member) map[string]member {
	alive, heard := map[string]member{}, map[string]sighting{}
	for id, m := range members {
		last, ok := s.heard[id]
		if !ok || last.beat != m.Beat {
			last = sighting{m.Beat, s.round}
		}
		if heard[id] = last; s.round-last.round < missedRounds {
			alive[id] = m
		}
	}
	s.heard = heard
	return alive
}

// jittered keeps instances that started together from swapping together.
func jittered(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2+1) }
