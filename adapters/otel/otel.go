// Package otel turns the library's events and status into OpenTelemetry metrics
// and spans. No key is ever recorded, nor the text of an error, which may hold one.
//
// The methods of an [Observer] fit the callbacks of packages balance, migrate,
// topology and ownership. The file alerts.yml has Prometheus rules for the metrics.
package otel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
)

const scope = "github.com/sharding/sharding/adapters/otel"

const (
	nodeKey  = attribute.Key("sharding.node")
	fromKey  = attribute.Key("sharding.move.from")
	toKey    = attribute.Key("sharding.move.to")
	kindKey  = attribute.Key("sharding.kind")
	stateKey = attribute.Key("sharding.state")
	errorKey = attribute.Key("error.type")
)

// Config configures an [Observer]. The zero value uses the global providers.
type Config struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// Attributes go on every metric and span, to tell one cluster or group from another.
	Attributes []attribute.KeyValue
}

// An Observer records one cluster, ownership group or pool, or one of each. It is
// safe for concurrent use.
type Observer struct {
	meter  metric.Meter
	tracer trace.Tracer
	common []attribute.KeyValue

	calls    callInstruments
	moves    moveInstruments
	follower followerInstruments
	member   memberInstruments
	pool     poolInstruments
}

// New creates the instruments.
func New(cfg Config) (*Observer, error) {
	o := &Observer{
		meter:  cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope),
		tracer: cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		common: slices.Clone(cfg.Attributes),
	}
	m := &maker{meter: o.meter}
	o.calls.make(m)
	o.moves.make(m)
	o.follower.make(m)
	o.member.make(m)
	o.pool.make(m)
	if m.err != nil {
		return nil, fmt.Errorf("otel: %w", m.err)
	}
	return o, nil
}

// attributes returns the common ones, the given ones, and the type of err if there is one.
func (o *Observer) attributes(err error, given ...attribute.KeyValue) []attribute.KeyValue {
	all := slices.Concat(o.common, given)
	if err != nil {
		all = append(all, errorKey.String(errorType(err)))
	}
	return all
}

func (o *Observer) labels(err error, given ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(o.attributes(err, given...)...))
}

func markFailure(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(errorKey.String(errorType(err)))
		span.SetStatus(codes.Error, errorType(err))
	}
}

// errorTypes is in order of precedence, since one error may wrap several of them.
var errorTypes = []struct {
	err  error
	name string
}{
	{migrate.ErrUnavailable, "unavailable"},
	{migrate.ErrStopped, "stopped"},
	{migrate.ErrAborted, "aborted"},
	{migrate.ErrFreezeTimeout, "freeze_timeout"},
	{migrate.ErrLagging, "lagging"},
	{migrate.ErrMismatch, "mismatch"},
	{migrate.ErrStandby, "standby"},
	{migrate.ErrSchemaChanged, "schema_changed"},
	{migrate.ErrUnprepared, "unprepared"},
	{migrate.ErrUnreachable, "unreachable"},
	{migrate.ErrScheme, "scheme"},
	{migrate.ErrWrongSlot, "wrong_slot"},
	{sharding.ErrInvalidKey, "invalid_key"},
	{ownership.ErrLost, "lost"},
	{ownership.ErrEvicted, "evicted"},
	{ownership.ErrLeft, "left"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

func errorType(err error) string {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return "_OTHER" // as the semantic conventions spell it
}

// A maker creates instruments, and gathers the errors.
type maker struct {
	meter       metric.Meter
	observables []metric.Observable
	err         error
}

// Bucket boundaries, in seconds.
var (
	requestScale = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}
	moveScale    = []float64{.1, 1, 5, 15, 60, 300, 900, 3600, 14400}
)

func (m *maker) duration(name, description string, scale []float64) metric.Float64Histogram {
	h, err := m.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(scale...))
	m.err = errors.Join(m.err, err)
	return h
}

func (m *maker) counter(name, unit, description string) metric.Int64Counter {
	c, err := m.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.err = errors.Join(m.err, err)
	return c
}

func (m *maker) gauge(name, unit, description string) metric.Float64ObservableGauge {
	g, err := m.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.observables, m.err = append(m.observables, g), errors.Join(m.err, err)
	return g
}
