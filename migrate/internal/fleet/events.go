package fleet

import (
	"context"
	"log/slog"

	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// EventOf returns a move's event, with no figures.
func EventOf(step protocol.Step, move topology.Move) protocol.Event {
	return protocol.Event{MoveStatus: protocol.MoveStatus{Epoch: move.Epoch, From: move.From, To: move.To, Slots: len(move.Slots), Step: step}}
}

// Emit logs an event, and passes it to the user.
func (fl *Fleet) Emit(e protocol.Event) {
	level := slog.LevelDebug
	switch {
	case e.Err != nil:
		level = slog.LevelError
	case e.Step == protocol.StepMoved || e.Step == protocol.StepCutting || e.Step == protocol.StepRecovered || e.Step == protocol.StepEnded:
		level = slog.LevelInfo
	}
	if ctx := context.Background(); fl.Config.Logger.Enabled(ctx, level) {
		attrs := []slog.Attr{slog.String("step", string(e.Step)), slog.Duration("elapsed", e.Elapsed)}
		if e.Epoch != 0 {
			attrs = append(attrs, slog.Uint64("epoch", e.Epoch), slog.String("from", e.From), slog.String("to", e.To),
				slog.Int("slots", e.Slots), slog.Int64("rows", e.Rows), slog.Duration("frozen", e.Frozen))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		fl.Config.Logger.LogAttrs(ctx, level, "mover", attrs...)
	}
	if fl.Config.Events != nil {
		fl.reporting.Lock()
		defer fl.reporting.Unlock()
		fl.Config.Events(e)
	}
}

// ReportProgress passes the user the progress, as it is once the last callback has returned.
func (fl *Fleet) ReportProgress(now func() protocol.Progress) {
	if fl.Config.Progress != nil {
		fl.reporting.Lock()
		defer fl.reporting.Unlock()
		fl.Config.Progress(now())
	}
}
