package otel

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

type callInstruments struct {
	duration, held metric.Float64Histogram
	retries        metric.Int64Counter
	successes      sync.Map // by node, the options of a call that succeeds, which are costly to build
}

func (c *callInstruments) make(m *maker) {
	c.duration = m.duration("sharding.client.call.duration", "Duration of guarded calls, with their retries.", requestScale)
	c.held = m.duration("sharding.client.hold.duration", "Time that refused calls waited for a freeze to end or for a newer topology.", requestScale)
	c.retries = m.counter("sharding.client.retries", "{retry}", "Tries that followed a refusal.")
}

// Call records a call, for [migrate.Client.WithEvents]. It adds a span only to a
// trace that ctx is already recording.
func (o *Observer) Call(ctx context.Context, e migrate.CallEvent) {
	o.calls.duration.Record(ctx, e.Elapsed.Seconds(), o.callOptions(e)...)
	if e.Held > 0 || e.Retries > 0 {
		node := o.labels(nil, nodeKey.String(e.Node))
		o.calls.held.Record(ctx, e.Held.Seconds(), node)
		o.calls.retries.Add(ctx, int64(e.Retries), node)
	}
	if !trace.SpanFromContext(ctx).IsRecording() {
		return
	}
	end := time.Now()
	_, span := o.tracer.Start(ctx, "sharding.call", trace.WithTimestamp(end.Add(-e.Elapsed)), trace.WithAttributes(o.attributes(nil,
		nodeKey.String(e.Node), attribute.Int("sharding.call.retries", e.Retries), attribute.Float64("sharding.call.held", e.Held.Seconds()))...))
	markFailure(span, e.Err)
	span.End(trace.WithTimestamp(end))
}

func (o *Observer) callOptions(e migrate.CallEvent) []metric.RecordOption {
	if e.Err != nil {
		return []metric.RecordOption{o.labels(e.Err, nodeKey.String(e.Node))}
	}
	if options, ok := o.calls.successes.Load(e.Node); ok {
		return options.([]metric.RecordOption)
	}
	options := []metric.RecordOption{o.labels(nil, nodeKey.String(e.Node))}
	o.calls.successes.Store(e.Node, options)
	return options
}

type followerInstruments struct {
	version metric.Int64Gauge
	errors  metric.Int64Counter
}

func (f *followerInstruments) make(m *maker) {
	var err error
	f.version, err = m.meter.Int64Gauge("sharding.follower.version", metric.WithUnit("{version}"), metric.WithDescription("Version of the topology by which this instance routes."))
	m.err = errors.Join(m.err, err)
	f.errors = m.counter("sharding.follower.errors", "{error}", "Failures to follow the topology.")
}

// TopologyChange records a document, for [topology.FollowerConfig].OnChange.
func (o *Observer) TopologyChange(doc topology.Document) {
	o.follower.version.Record(context.Background(), int64(doc.Version), o.labels(nil))
	o.follower.errors.Add(context.Background(), 0, o.labels(nil)) // a rate misses the increment that creates a series
}

// TopologyError counts a failure, for [topology.FollowerConfig].OnError.
func (o *Observer) TopologyError(error) {
	o.follower.errors.Add(context.Background(), 1, o.labels(nil))
}
