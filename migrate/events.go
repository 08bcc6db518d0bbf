package migrate

import (
	"context"
	"log/slog"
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

func eventOf(step Step, move topology.Move) Event {
	return Event{MoveStatus: MoveStatus{Epoch: move.Epoch, From: move.From, To: move.To, Slots: len(move.Slots), Step: step}}
}

func (m *Mover) emit(e Event) {
	level := slog.LevelDebug
	switch {
	case e.Err != nil:
		level = slog.LevelError
	case e.Step == StepMoved || e.Step == StepCutting || e.Step == StepRecovered || e.Step == StepEnded:
		level = slog.LevelInfo
	}
	if ctx := context.Background(); m.cfg.Logger.Enabled(ctx, level) {
		attrs := []slog.Attr{slog.String("step", string(e.Step)), slog.Duration("elapsed", e.Elapsed)}
		if e.Epoch != 0 {
			attrs = append(attrs, slog.Uint64("epoch", e.Epoch), slog.String("from", e.From), slog.String("to", e.To),
				slog.Int("slots", e.Slots), slog.Int64("rows", e.Rows), slog.Duration("frozen", e.Frozen))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		m.cfg.Logger.LogAttrs(ctx, level, "mover", attrs...)
	}
	if m.cfg.Events != nil {
		m.reporting.Lock()
		defer m.reporting.Unlock()
		m.cfg.Events(e)
	}
}

// A CallEvent describes one call of [Client.Do] that has returned.
type CallEvent struct {
	Node    string // the last that was asked
	Retries int    // after refusals
	// Held is the time from the first refusal, by a freeze or a stale topology,
	// to the start of the last try.
	Held    time.Duration
	Elapsed time.Duration
	Err     error
}
