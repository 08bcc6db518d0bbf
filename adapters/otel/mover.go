package otel

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sharding/sharding/migrate"
)

type moveInstruments struct {
	duration, freeze        metric.Float64Histogram
	rows, bytes, recoveries metric.Int64Counter

	mu    sync.Mutex
	spans map[moveID]trace.Span // of the moves under way
}

type moveID struct {
	epoch  uint64
	source string
}

func (i *moveInstruments) make(m *maker) {
	i.duration = m.duration("sharding.move.duration", "Duration of moves that have ended.", moveScale)
	i.freeze = m.duration("sharding.move.freeze.duration", "Time for which moves held up requests to their slots.", requestScale)
	i.rows = m.counter("sharding.move.rows", "{row}", "Rows sent by moves that have ended.")
	i.bytes = m.counter("sharding.move.io", "By", "Bytes sent by moves that have ended.")
	i.recoveries = m.counter("sharding.move.recoveries", "{move}", "Tries to end another mover's move.")
	i.spans = map[moveID]trace.Span{}
}

// Move records a mover's step, for [migrate.Config].Events. Each move is a span,
// with an event for each step.
func (o *Observer) Move(e migrate.Event) {
	ctx := context.Background()
	pair := []attribute.KeyValue{fromKey.String(e.From), toKey.String(e.To)}
	switch e.Step {
	case migrate.StepCopying, migrate.StepVerifying, migrate.StepCatchingUp, migrate.StepFreezing, migrate.StepPurging:
		o.spanOf(e, false).AddEvent(string(e.Step))
	case migrate.StepMoved, migrate.StepFailed:
		o.moves.duration.Record(ctx, e.Elapsed.Seconds(), o.labels(e.Err, pair...))
		o.moves.rows.Add(ctx, e.Rows, o.labels(nil, pair...))
		o.moves.bytes.Add(ctx, e.Bytes, o.labels(nil, pair...))
		if e.Frozen > 0 {
			o.moves.freeze.Record(ctx, e.Frozen.Seconds(), o.labels(nil, pair...))
		}
		span := o.spanOf(e, true)
		span.SetAttributes(attribute.Int64("sharding.move.rows", e.Rows), attribute.Float64("sharding.move.frozen", e.Frozen.Seconds()))
		markFailure(span, e.Err)
		span.End()
	case migrate.StepRecovered:
		o.moves.recoveries.Add(ctx, 1, o.labels(e.Err, pair...))
	}
}

// spanOf returns the span of an event's move, and remembers it unless this is the last.
func (o *Observer) spanOf(e migrate.Event, last bool) trace.Span {
	o.moves.mu.Lock()
	defer o.moves.mu.Unlock()
	id := moveID{e.Epoch, e.From}
	span, ok := o.moves.spans[id]
	if !ok {
		_, span = o.tracer.Start(context.Background(), "sharding.move", trace.WithTimestamp(time.Now().Add(-e.Elapsed)),
			trace.WithAttributes(o.attributes(nil, fromKey.String(e.From), toKey.String(e.To),
				attribute.Int64("sharding.move.epoch", int64(e.Epoch)), attribute.Int("sharding.move.slots", e.Slots))...))
		o.moves.spans[id] = span
	}
	if last {
		delete(o.moves.spans, id)
	}
	return span
}
