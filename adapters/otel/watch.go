package otel

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sharding/sharding/migrate"
)

// readTimeout ends a reading of a store that hangs.
const readTimeout = 10 * time.Second

// A report gives a gauge's value to one collection.
type report func(gauge metric.Float64ObservableGauge, value float64, given ...attribute.KeyValue)

// collecting has observe called for each collection of the maker's gauges, while job runs.
func (o *Observer) collecting(m *maker, observe func(report), job func()) error {
	if m.err != nil {
		return fmt.Errorf("otel: %w", m.err)
	}
	registration, err := o.meter.RegisterCallback(func(_ context.Context, to metric.Observer) error {
		observe(func(gauge metric.Float64ObservableGauge, value float64, given ...attribute.KeyValue) {
			to.ObserveFloat64(gauge, value, o.labels(nil, given...))
		})
		return nil
	}, m.observables...)
	if err != nil {
		return fmt.Errorf("otel: %w", err)
	}
	job()
	return registration.Unregister()
}

// poll reads a status in the background, so that a node that hangs delays no
// collection. After a failed reading only up is reported, since the rest would be stale.
func poll[S any](ctx context.Context, o *Observer, m *maker, up metric.Float64ObservableGauge, interval time.Duration,
	read func(context.Context) (S, error), observe func(report, S),
) error {
	if interval <= 0 {
		return errors.New("otel: the interval must be positive")
	}
	type reading struct {
		status S
		err    error
	}
	var latest atomic.Pointer[reading]
	return o.collecting(m, func(report report) {
		if r := latest.Load(); r != nil {
			if report(up, number(r.err == nil)); r.err == nil {
				observe(report, r.status)
			}
		}
	}, func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			limited, cancel := context.WithTimeout(ctx, readTimeout)
			status, err := read(limited)
			cancel()
			if err != nil && ctx.Err() == nil {
				otel.Handle(err)
			}
			latest.Store(&reading{status, err})
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// WatchCluster reports [migrate.Mover.Status] as gauges, read once every interval,
// until ctx ends. Each reading asks every node, so one or two instances are enough.
// One that fails goes to OpenTelemetry's error handler.
func (o *Observer) WatchCluster(ctx context.Context, mover *migrate.Mover, interval time.Duration) error {
	m := &maker{meter: o.meter}
	var (
		up         = m.gauge("sharding.cluster.up", "", "Whether the cluster's status could be read.")
		version    = m.gauge("sharding.cluster.version", "{version}", "Version of the stored topology.")
		problems   = m.gauge("sharding.cluster.problems", "{problem}", "Problems that need a person.")
		moves      = m.gauge("sharding.cluster.moves", "{move}", "Moves under way.")
		frozen     = m.gauge("sharding.cluster.freeze.age", "s", "Time for which the oldest freeze has held up requests.")
		unfinished = m.gauge("sharding.plan.unfinished", "", "Whether the saved plan has more to do.")
		progress   = m.gauge("sharding.plan.progress", "1", "Share of its slots that a live mover has moved.")
		nodeUp     = m.gauge("sharding.node.up", "", "Whether a node answers.")
		slots      = m.gauge("sharding.node.slots", "{slot}", "Slots that a node owns.")
		rows       = m.gauge("sharding.node.rows", "{row}", "Estimate of a node's rows.")
		size       = m.gauge("sharding.node.size", "By", "Estimate of a node's data.")
	)
	return poll(ctx, o, m, up, interval, mover.Status, func(report report, s migrate.Status) {
		report(version, float64(s.Version))
		report(moves, float64(len(s.Moves)))
		report(unfinished, number(s.Unfinished))
		if s.Mover != nil && s.Mover.Alive {
			report(progress, s.Mover.Progress.Fraction())
		}
		var oldest time.Duration
		for _, move := range s.Moves {
			if move.Step == migrate.StepFreezing {
				oldest = max(oldest, move.Frozen)
			}
		}
		report(frozen, oldest.Seconds())
		for _, node := range s.Nodes {
			id := nodeKey.String(node.ID)
			report(nodeUp, number(node.Reachable), id)
			report(slots, float64(node.Slots), id)
			if node.Measured {
				report(rows, float64(node.Rows), id)
				report(size, float64(node.Bytes), id)
			}
		}
		counts := map[[2]attribute.KeyValue]float64{}
		for _, p := range s.Problems {
			if !p.Warning {
				counts[[2]attribute.KeyValue{kindKey.String(string(p.Kind)), nodeKey.String(p.Node)}]++
			}
		}
		for labels, count := range counts {
			report(problems, count, labels[:]...)
		}
	})
}
