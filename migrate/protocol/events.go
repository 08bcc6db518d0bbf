package protocol

import (
	"time"

	"github.com/sharding/sharding/topology"
)

// A Step is something that a mover does. The names are stable.
type Step string

// A move takes the first five in order, and ends as StepMoved or StepFailed.
const (
	StepCopying    Step = "copying"
	StepVerifying  Step = "verifying"
	StepCatchingUp Step = "catching-up"
	StepFreezing   Step = "freezing" // requests to its slots wait
	StepPurging    Step = "purging"  // they are served again; the event has Frozen
	StepMoved      Step = "moved"
	StepFailed     Step = "failed"    // it was aborted, or left for Recover
	StepCutting    Step = "cutting"   // the stores are following a cut
	StepRecovered  Step = "recovered" // another mover's move was ended, unless there is an Err
	StepEnded      Step = "ended"     // a run has, with or without an Err
)

// An Event is a [Step] that a mover has reached.
type Event struct {
	MoveStatus               // without its Phase; a run has only a Step
	Elapsed    time.Duration // since the move, the recovery or the run began
	Err        error
}

// A CallEvent describes one call of migrate.Client.Do that has returned.
type CallEvent struct {
	Node    string // the last that was asked
	Retries int    // after refusals
	// Held is the time from the first refusal, by a freeze or a stale topology,
	// to the start of the last try.
	Held    time.Duration
	Elapsed time.Duration
	Err     error
}

// MoveStatus is one move's part of a [Status]. Its Step and what follows are as
// of its mover's last heartbeat, and zero without one.
type MoveStatus struct {
	Epoch  uint64         `json:"epoch"`
	From   string         `json:"from"` // a cut has no nodes, slots or phase
	To     string         `json:"to"`
	Slots  int            `json:"slots"`
	Phase  topology.Phase `json:"phase"`
	Step   Step           `json:"step"`
	Rows   int64          `json:"rows"` // sent so far
	Bytes  int64          `json:"bytes"`
	Lag    time.Duration  `json:"lag"`    // what the last round of catching up took
	Frozen time.Duration  `json:"frozen"` // how long requests to its slots have been waiting
}

// Progress describes one call of migrate.Mover.Run so far.
type Progress struct {
	Slots, TotalSlots int   // moved, and to move; slots that an earlier run moved are in neither
	Rows, Bytes       int64 // sent, counting a key again each time it is copied
	Elapsed           time.Duration
	Remaining         time.Duration // an estimate; zero until the first move ends
}

// Fraction returns the share of slots moved, which is 1 if there were none.
func (p Progress) Fraction() float64 {
	if p.TotalSlots == 0 {
		return 1
	}
	return float64(p.Slots) / float64(p.TotalSlots)
}
